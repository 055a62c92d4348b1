"""Time the default result and that of `--tune` against the original, on the cases of make_corpus.py.

    python benchmarks/tuning.py CORPUS [NAME ...] [--json FILE]

Tuning gets the inputs on which the results are then timed, on one thread with the runtime's optimizer on.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from judge import speedups


def measure(case):
    source, inputs = case / "model.onnx", case / "inputs_0.npz"
    with tempfile.TemporaryDirectory() as folder:
        plain, tuned = Path(folder) / "plain.onnx", Path(folder) / "tuned.onnx"
        subprocess.run(["graphlathe", "optimize", source, plain], check=True)
        start = time.monotonic()
        subprocess.run(["graphlathe", "optimize", source, tuned, "--tune", "--samples", inputs], check=True)
        seconds = time.monotonic() - start
        defaults, tune = speedups(source, [plain, tuned], dict(np.load(inputs)), "ORT_ENABLE_ALL")
    return {"defaults": defaults, "tune": tune, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    names = args.names or sorted(path.parent.name for path in args.cases.glob("*/inputs_0.npz"))
    scores = {name: measure(args.cases / name) for name in names}
    print("| Model | Defaults | `--tune` | Seconds to tune |\n|---|--:|--:|--:|")
    for name, row in scores.items():
        print(f"| {name} | {row['defaults']:.2f} | {row['tune']:.2f} | {row['seconds']:.0f} |")
    means = (statistics.geometric_mean(row[column] for row in scores.values()) for column in ("defaults", "tune"))
    print("| **Geometric mean** | {:.2f} | {:.2f} | |".format(*means))
    if args.json:
        args.json.write_text(json.dumps(scores, indent=1))


if __name__ == "__main__":
    main()
