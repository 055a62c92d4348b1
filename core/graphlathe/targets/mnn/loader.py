"""MNN, as the host process calls it. A model is first converted to MNN's own format."""

import os
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np


def version(_: str) -> str:
    return metadata.version("MNN")


def _converted(path: str) -> Path:
    import _tools  # the `mnnconvert` command wraps this, and also reports its use to the makers

    target = Path("converted.mnn").absolute()
    target.unlink(missing_ok=True)
    if not (child := os.fork()):  # the converter keeps state, and may exit
        try:
            _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", str(target)])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    if not target.exists():
        raise RuntimeError  # without a message, so that what the converter has printed is reported
    return target


def load(path: str, inputs: list[str], outputs: list[str], threads: int) -> Callable[[dict[str, Any]], list[Any]]:
    import MNN

    manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": threads, "precision": "high"},))
    module = MNN.nn.load_module_from_file(str(_converted(path)), inputs, outputs, runtime_manager=manager)
    expr = MNN.expr

    def variable(array: Any) -> Any:
        """It has no other types than these three."""
        if array.dtype == np.uint8:
            return expr.const(array, list(array.shape), expr.NCHW, expr.uint8)
        own, kind = (np.float32, expr.float) if array.dtype.kind == "f" else (np.int32, expr.int)
        return expr.const(np.array(array, own), list(array.shape), expr.NCHW, kind)

    def run(feed: dict[str, Any]) -> list[Any]:
        if not (results := module.forward([variable(feed[name]) for name in inputs])):
            raise RuntimeError
        return [np.array(expr.convert(result, expr.NCHW).read()) for result in results]

    return run
