"""OpenVINO, as the host process calls it."""

import sys
from collections.abc import Callable
from typing import Any

# Importing openvino reports to Intel unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def version(_: str) -> str:
    import openvino

    return str(openvino.__version__).partition("-")[0]


def load(path: str, inputs: list[str], outputs: list[str], threads: int) -> Callable[[dict[str, Any]], list[Any]]:
    import openvino

    # A CPU that has bfloat16 would otherwise compute in that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    core = openvino.Core()
    request = core.compile_model(core.read_model(path), "CPU", settings).create_infer_request()
    return lambda feed: list(map(request.infer(feed).__getitem__, outputs))
