"""The runtimes that a result can be made for: which ops and types each has, its quirks, and its own fusions."""

from graphlathe.targets.onnxruntime import OnnxRuntime
from graphlathe.targets.portable import Portable

TARGETS = {"portable": Portable(), "onnxruntime": OnnxRuntime()}
