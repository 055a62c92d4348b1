"""The target that may also use onnxruntime's own fused ops. Its rules start from the standard ops of opset 23."""

from graphlathe.ops.microsoft.schemas import MICROSOFT
from graphlathe.targets.onnxruntime import attention, layers
from graphlathe.targets.portable import Portable


class OnnxRuntime(Portable):
    title, is_the_reference = "onnxruntime", True
    enables = frozenset({"fuse_lp_normalization", "name_inner_dims", "spell_residual_dims_apart"})
    suits_plain_runtimes = False
    domains = frozenset({"", MICROSOFT})
    has_packed_blocks = True
    fusions = (attention.rule + layers.rule).as_family("onnxruntime")


TARGET = OnnxRuntime("onnxruntime")
