"""onnxruntime's CUDA provider."""

from graphlathe.targets.gpu import GpuProvider
from graphlathe.targets.onnxruntime import OnnxRuntime


class Cuda(GpuProvider):
    title = "onnxruntime-gpu"
    opsets = range(7, 25)
    """It has no kernel for the Attention of opset 25."""
    fusions = OnnxRuntime.fusions


TARGET = Cuda("cuda")
