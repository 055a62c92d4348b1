"""Graphlathe beside other optimizers, on a folder of models. `make bench` sets it up and runs it.

    python benchmarks/compare.py CORPUS RESULTS.json [NAME ...] [--tools graphlathe,onnxsim] [--no-inference]

A model is CORPUS/NAME/model.onnx with inputs_K.npz beside it. `summary.py` turns the results into tables.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import tools

OURS = ("graphlathe", "validated", "http")
"""A wrong result from one of these fails the run."""
SAME_MODEL = ("validated", "http", "copy")
"""Their inference is not timed: they give what `graphlathe` gives, or the original."""


def costs_of(name, source, target, port):
    try:
        if name == "http":
            return tools.round_trip(port, source, target)
        warm = {} if name == "opset-23" else tools.warm(tools.TOOLS[name], source, target)
        return warm | tools.as_process(tools.TOOLS[name], source, target)
    except tools.Failed as failure:
        return {"verdict": "failed", "why": str(failure)}


def verdicts(case, targets, timed):
    import judge  # in a process of its own, so that this one stays small

    return judge.verdicts(case, targets, timed)


def measure(case, names, port, times_inference):
    with TemporaryDirectory() as folder:
        targets = {name: Path(folder, f"{name}.onnx") for name in names}
        rows = {name: costs_of(name, case / "model.onnx", target, port) for name, target in targets.items()}
        targets = {name: target for name, target in targets.items() if "verdict" not in rows[name]}
        timed = [name for name in targets if times_inference and name not in SAME_MODEL]
        with ProcessPoolExecutor(1) as pool:
            judged = pool.submit(verdicts, case, targets, timed).result()
    return {name: row | judged.get(name, {}) for name, row in rows.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tools", default=",".join([*tools.TOOLS, "http"]), help="default: %(default)s")
    parser.add_argument("--no-inference", action="store_true", help="do not time the optimized models")
    args = parser.parse_intermixed_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    results = {}
    with TemporaryDirectory() as folder, tools.server(Path(folder)) as port:
        for name in args.names or sorted(path.parent.name for path in args.corpus.glob("*/model.onnx")):
            results[name] = measure(args.corpus / name, args.tools.split(","), port, not args.no_inference)
            args.results.write_text(json.dumps(results, indent=1))
            for tool, row in results[name].items():
                figures = (f"{key} {value:.4g}" for key, value in row.items() if isinstance(value, int | float))
                print(f"{name:15} {tool:11} {row['verdict']:8}", *figures, row.get("why", ""), sep="  ", flush=True)
    ours = [row for rows in results.values() for tool, row in rows.items() if tool in OURS]
    return not results or any(row["verdict"] != "ok" or row.get("openvino") == "differs" for row in ours)


if __name__ == "__main__":
    sys.exit(main())
