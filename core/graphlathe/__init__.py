"""Graphlathe makes ONNX models smaller and checks that they still compute the same.

The names exported here are the public Python API; every submodule is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from graphlathe.version import __version__ as __version__

if TYPE_CHECKING:
    from graphlathe.api import Result, SplitResult, check, compare, inspect, join, optimize, split
    from graphlathe.errors import (
        CannotConvert,
        GraphlatheError,
        InvalidModel,
        InvalidOption,
        OutOfOrder,
        ValidationFailed,
    )
    from graphlathe.options import Options
    from graphlathe.report import Check, Inspection, Report
    from graphlathe.runtime.parts import PartRunner

# Importing onnxruntime otherwise starts an uploader that reports to Microsoft, and whose threads no fork survives.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "CannotConvert",
    "Check",
    "GraphlatheError",
    "Inspection",
    "InvalidModel",
    "InvalidOption",
    "Options",
    "OutOfOrder",
    "PartRunner",
    "Report",
    "Result",
    "SplitResult",
    "ValidationFailed",
    "check",
    "compare",
    "inspect",
    "join",
    "optimize",
    "split",
]


def __getattr__(name: str) -> object:
    # Lazy, and lightest module first, so that the HTTP process never loads onnx or onnxruntime.
    if name in __all__:
        for module in ("errors", "report", "options", "runtime.parts", "api"):
            if found := getattr(import_module(f"graphlathe.{module}"), name, None):
                return found
    raise AttributeError(f"module 'graphlathe' has no attribute {name!r}")
