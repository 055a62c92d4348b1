"""onnxruntime's CUDA provider."""

from dataclasses import replace

from graphlathe.rewrite.integers import WEIGHTS_ONLY
from graphlathe.targets.gpu import GpuProvider
from graphlathe.targets.onnxruntime import OnnxRuntime


class Cuda(GpuProvider):
    title = "onnxruntime-gpu"
    int8 = replace(WEIGHTS_ONLY, lacks=("dynamic",))
    opsets = range(7, 25)
    """It has no kernel for the Attention of opset 25."""
    fusions, enables = OnnxRuntime.fusions, frozenset({"name_inner_dims"})
    suits_plain_runtimes = False


TARGET = Cuda("cuda")
