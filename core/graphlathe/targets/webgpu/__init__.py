"""The WebGPU backend of onnxruntime-web."""

from dataclasses import replace

from graphlathe.ir import Node
from graphlathe.rewrite.integers import WEIGHTS_ONLY
from graphlathe.targets.conditions import Conditions
from graphlathe.targets.gpu import GpuProvider
from graphlathe.targets.listed import Quirk
from graphlathe.targets.onnxruntime import OnnxRuntime

_TITLE = "onnxruntime-web's WebGPU backend"
_NEEDS = Conditions(_TITLE)
_FUSIONS = {"fuse_bias_gelu", "fuse_quick_gelu", "fuse_skip_normalization", "use_runtime_rotary_embedding"}
"""It has no EmbedLayerNormalization, and its attention ops ignore or refuse most masks."""


def _broadcasts_bias(node: Node) -> str | None:
    bias = node.operand("attention_bias")
    wanted = (*node.inputs[0].dims[:1], node.attr("num_heads"))
    return f"{_TITLE} does not broadcast its attention_bias" if bias and bias.dims[:2] != wanted else None


def _broadcasts_skip(node: Node) -> str | None:
    x, skip = node.inputs[:2]
    is_known = x.shape is not None and skip.shape is not None
    return f"{_TITLE} does not broadcast its skip" if is_known and x.shape != skip.shape else None


def _shrinks_by_corners(node: Node) -> str | None:
    sides = zip(node.inputs[0].dims, node.output.dims, strict=False)
    shrinks = any(isinstance(old, int) and isinstance(new, int) and new < old for old, new in sides)
    shrinks |= bool((scales := node.operand("scales").const) and (scales.array() < 1).any())
    is_aligned = node.attr("coordinate_transformation_mode") == "align_corners"
    return f"{_TITLE} does not downsample with align_corners" if shrinks and is_aligned else None


_BOTH_WAYS = _NEEDS.setting("unidirectional", 0)
_QUIRKS: dict[str, list[Quirk]] = {
    "AveragePool": [_NEEDS.setting("ceil_mode", 0)],
    "MaxPool": [_NEEDS.setting("ceil_mode", 0), _NEEDS.setting("storage_order", 0)],
    "Resize": [_NEEDS.setting("antialias", 0), _shrinks_by_corners],
    "com.microsoft::Attention": [_BOTH_WAYS, _NEEDS.without("mask_index", "past"), _broadcasts_bias],
    "com.microsoft::MultiHeadAttention": [_BOTH_WAYS, _NEEDS.without("key_padding_mask"), _broadcasts_bias],
    "com.microsoft::GroupQueryAttention": [_NEEDS.setting("causal", 1), _NEEDS.without("attention_bias")],
    "com.microsoft::SkipLayerNormalization": [_broadcasts_skip],
    "com.microsoft::SkipSimplifiedLayerNormalization": [_broadcasts_skip],
}


class WebGpu(GpuProvider):
    title = "WebGPU"
    int8 = replace(WEIGHTS_ONLY, lacks=("dynamic", "static"))
    opsets = range(7, 22)
    """Opset 22 has new versions of Conv and the pools, for which it has no kernels."""
    quirks = _QUIRKS
    fusions = OnnxRuntime.fusions.where(lambda rule: rule.name in _FUSIONS)


TARGET = WebGpu("webgpu")
