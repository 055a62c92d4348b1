"""Score `--precision int8` beside onnxruntime's quantizer, on the cases that make_samples.py gave real inputs.

    python benchmarks/int8.py CORPUS [NAME ...] [--max-error 0.05] [--json FILE]

Error is |result - original| / |original| over all unseen inputs, for the worst output. Speed is against the
original, on one thread with the runtime's optimizer on. The peer quantizes the model as exported, after onnxruntime's
basic level: statically if it is mostly Convs, else dynamically, with a scale for each channel.
"""

import argparse
import json
import logging
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from judge import count_ops, session, speedups
from onnxruntime import quantization


def feeds(case, role):
    return [dict(np.load(file)) for file in sorted(case.glob(f"{role}_*.npz"))]


def outputs(path, inputs):
    runner = session(path, "ORT_ENABLE_ALL")
    runs = [runner.run(None, feed) for feed in inputs]
    return [np.concatenate([value.ravel() for value in output]).astype(float) for output in zip(*runs, strict=True)]


def ours(case, target, max_error):
    samples = [word for file in sorted(case.glob("samples_*.npz")) for word in ("--samples", file)]
    command = ["graphlathe", "optimize", case / "model.onnx", target, "--precision", "int8", "--max-error", max_error]
    return subprocess.run([*command, *samples]).returncode == 0


def peer(case, target, _):
    class Reader(quantization.CalibrationDataReader):
        rest = iter(feeds(case, "samples"))

        def get_next(self):
            return next(self.rest, None)

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    ort.InferenceSession(case / "model.onnx", options)
    ops = count_ops(onnx.load(target))
    if ops["Conv"] > ops["MatMul"]:
        quantization.quantize_static(
            target, target, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    else:
        untyped = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(target, target, ["MatMul"], per_channel=True, extra_options=untyped)
    return True


def measure(case, tool, max_error):
    with tempfile.TemporaryDirectory() as folder:
        source, target, unseen = case / "model.onnx", Path(folder) / "model.onnx", feeds(case, "unseen")
        if not tool(case, target, max_error):
            return None
        pairs = zip(outputs(source, unseen), outputs(target, unseen), strict=True)
        return {
            "error": round(max(float(np.linalg.norm(got - want) / np.linalg.norm(want)) for want, got in pairs), 4),
            "speed": round(speedups(source, [target], unseen[0], "ORT_ENABLE_ALL")[0], 2),
            "size": round(target.stat().st_size / source.stat().st_size, 2),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--max-error", default="0.05")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    scores = {}
    for name in args.names or sorted(path.parent.name for path in args.cases.glob("*/unseen_0.npz")):
        scores[name] = {tool.__name__: measure(args.cases / name, tool, args.max_error) for tool in (ours, peer)}
        print(name, scores[name], flush=True)
    if args.json:
        args.json.write_text(json.dumps(scores, indent=1))


if __name__ == "__main__":
    main()
