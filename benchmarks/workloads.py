"""Time Graphlathe's results on the cases of make_workloads.py.

    python benchmarks/workloads.py CASES [NAME ...] [--flags='--precision int8'] [--json FILE]

A text model gets `--unpad attention_mask`, and an image model `--tune`. Speed is against the original, on one thread
with the runtime's optimizer on: the geometric mean over the unseen inputs. Error is |result - original| / |original|
over real tokens, for the worst input.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from int8 import feeds
from judge import session, speedups

LEVEL = "ORT_ENABLE_ALL"


def real_tokens(output, feed):
    mask = feed.get("attention_mask")
    return output[mask == 1] if mask is not None and output.ndim > 2 and output.shape[:2] == mask.shape else output


def errors(source, target, inputs):
    runners = [session(path, LEVEL) for path in (source, target)]
    for feed in inputs:
        for pair in zip(*(runner.run(None, feed) for runner in runners), strict=True):
            want, got = (real_tokens(output, feed) for output in pair)
            yield float(np.linalg.norm(got - want) / np.linalg.norm(want))


def judge(case, target):
    source, unseen, full = case / "model.onnx", feeds(case, "unseen"), feeds(case, "full")

    def speed(inputs):
        return round(statistics.geometric_mean(speedups(source, [target], feed, LEVEL)[0] for feed in inputs), 2)

    size = round(target.stat().st_size / source.stat().st_size, 2)
    row = {"speed": speed(unseen), "error": max(errors(source, target, unseen + full)), "size": size}
    if full:
        row["real_tokens"] = round(statistics.mean(float(feed["attention_mask"].mean()) for feed in unseen), 2)
        row["speed_without_padding"] = speed(full)
    return row


def measure(case, more_flags):
    flags = ["--unpad", "attention_mask"] if feeds(case, "full") else ["--tune"]
    flags += [f"--samples={file}" for file in sorted(case.glob("samples_*.npz"))]
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder) / "model.onnx"
        done = subprocess.run(["graphlathe", "optimize", case / "model.onnx", target, *flags, *more_flags])
        return None if done.returncode else judge(case, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for graphlathe")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    scores = {}
    for case in [args.cases / name for name in args.names] or sorted(args.cases.iterdir()):
        scores[case.name] = measure(case, args.flags)
        print(case.name, scores[case.name], flush=True)
    if args.json:
        args.json.write_text(json.dumps(scores, indent=1))


if __name__ == "__main__":
    main()
