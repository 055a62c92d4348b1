"""Graphlathe makes ONNX models smaller and checks that they still compute the same.

The names exported here are the public Python API; every submodule is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphlathe.api import Result, optimize
    from graphlathe.errors import GraphlatheError, InvalidModel, InvalidOption, ValidationFailed
    from graphlathe.options import Options
    from graphlathe.report import Report

# Importing onnxruntime otherwise starts an uploader that reports to Microsoft, and whose threads no fork survives.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "GraphlatheError",
    "InvalidModel",
    "InvalidOption",
    "Options",
    "Report",
    "Result",
    "ValidationFailed",
    "optimize",
]


def __getattr__(name: str) -> object:
    # Lazy, and lightest module first, so that the HTTP process never loads onnx or onnxruntime.
    if name in __all__:
        for module in ("errors", "report", "options", "api"):
            if found := getattr(import_module(f"graphlathe.{module}"), name, None):
                return found
    raise AttributeError(f"module 'graphlathe' has no attribute {name!r}")
