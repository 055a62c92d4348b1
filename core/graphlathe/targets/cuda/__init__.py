"""onnxruntime's CUDA provider."""

from graphlathe.targets.gpu import GpuProvider
from graphlathe.targets.onnxruntime import OnnxRuntime


class Cuda(GpuProvider):
    title = "onnxruntime-gpu"
    opsets = range(7, 25)
    """It has no kernel for the Attention of opset 25."""
    fusions, enables = OnnxRuntime.fusions, frozenset({"name_inner_dims", "remove_zero_state"})


TARGET = Cuda("cuda")
