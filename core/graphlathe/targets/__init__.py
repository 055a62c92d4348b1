"""The runtimes that a result can be made for. Each has a folder, whose `TARGET` says what is legal there and why not,
and has the runtime's quirks and fusions. This module imports none of them, since the options need it."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from graphlathe.targets.portable import Portable

TargetName = Literal[
    "portable", "onnxruntime", "openvino", "opencv", "opencv4", "web", "tract", "mnn", "tensorrt", "cuda", "webgpu"
]
"""The list of all targets."""
TARGET_NAMES: tuple[str, ...] = get_args(TargetName)


def target_named(name: str) -> "Portable":
    target: Portable = import_module(f"{__name__}.{name}").TARGET
    return target
