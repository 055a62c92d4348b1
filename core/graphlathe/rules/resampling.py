"""What treats each pixel by itself moves to the side of a resampling that has fewer pixels."""

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import at_least
from graphlathe.matching.resampling import upsampling_of
from graphlathe.ops.traits import UNARY
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
_MANY_FILTERS = 64
"""With so many, the products that a pixel saves outweigh pooling more channels."""


def _is_pointwise(conv: Node) -> bool:
    weight = conv.inputs[1].const
    if weight is None or weight.dtype != dtypes.FLOAT or any(conv.attr("pads") or ()):
        return False
    return {*weight.shape[2:], *(conv.attr("strides") or ())} == {1}


def _channels(conv: Node) -> tuple[int, int]:
    """Before it and after it."""
    filters, per_group, *_ = conv.inputs[1].tensor.shape
    return per_group * conv.attr("group"), filters


@rule("Conv", exact=False)
def conv_before_upsampling(node: Node, build: Builder) -> Value | None:
    """Conv(Resize(x)) = Resize(Conv(x)), for a 1×1 Conv and a nearest or linear upsampling"""
    if not (resize := upsampling_of(node.inputs[0])):
        return None
    require(_is_pointwise(node) and len(resize.output.users) == 1, "it is no pointwise Conv, or shares the large image")
    (channels, filters), mode = _channels(node), resize.attr("mode")
    require(mode == "nearest" or (mode == "linear" and filters <= channels), "interpolating would take longer")
    changes = {}
    if resize.operand("sizes") and filters != channels:
        axes = [axis % len(node.output.dims) for axis in resize.attr("axes") or range(len(node.output.dims))]
        if 1 in axes:
            sizes = require(resize.ints("sizes"), "the sizes are computed, and name the channels")
            changes["sizes"] = [filters if axis == 1 else size for axis, size in zip(axes, sizes, strict=True)]
    return build.like(resize, build.like(node, resize.inputs[0]), **changes)


@rule(*UNARY, "Clip")
def activate_before_upsampling(node: Node, build: Builder) -> Value | None:
    """f(Resize(x)) = Resize(f(x)), for a unary f and a nearest upsampling"""
    if not (resize := upsampling_of(node.inputs[0])) or node.output.dtype != resize.output.dtype:
        return None
    require(resize.attr("mode") == "nearest" and len(resize.output.users) == 1, "it interpolates, or has other readers")
    return build.like(resize, build.like(node, resize.inputs[0]))


@rule("AveragePool", "GlobalAveragePool", exact=False)
def pool_before_conv(node: Node, build: Builder) -> Value | None:
    """AveragePool(Conv(x)) = Conv(AveragePool(x)), for a 1×1 Conv and a pool that shrinks the image"""
    conv = node.inputs[0].made_for_one_by("Conv")
    if not (conv and _is_pointwise(conv)):
        return None
    shrinks = node.op == "GlobalAveragePool" or max(node.attr("strides") or [1]) > 1
    channels, filters = _channels(conv)
    require(shrinks and (filters >= channels or filters >= _MANY_FILTERS * conv.attr("group")), "it would save little")
    sticks_out = any(node.attr("pads") or ()) or node.attr("ceil_mode") or "SAME" in (node.attr("auto_pad") or "")
    require(not (sticks_out and node.attr("count_include_pad")), "the padding counts, and has no bias")
    require(node.output.shape and all(at_least(dim, 1) for dim in node.output.dims[2:]), "the result may be empty")
    return build.like(conv, build.like(node, conv.inputs[0]))
