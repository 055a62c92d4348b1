"""The target that may also use onnxruntime's own fused ops. Its rules start from the standard ops of opset 23."""

from graphlathe.ops.microsoft.schemas import MICROSOFT
from graphlathe.targets.onnxruntime import attention, layers
from graphlathe.targets.portable import Portable


class OnnxRuntime(Portable):
    domains = frozenset({"", MICROSOFT})
    fusions = (attention.rule + layers.rule).as_family("onnxruntime")


TARGET = OnnxRuntime("onnxruntime")
