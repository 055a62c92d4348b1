"""Constant scales and shifts, folded into the weights next to them."""

import numpy as np

from graphlathe.ir import Array, Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.weights import AFFINE_OPS, as_affine, may_rewrite, narrowed, scaled, wide

rule = Family("affine")


def _by_output_channel(conv: Node, weight: Array, scale: Array) -> tuple[Array, Array]:
    """The weight and a per-channel scale, shaped so that they broadcast."""
    if conv.op == "Conv":
        return weight.reshape(len(weight), -1), scale.reshape(-1, 1)
    groups = conv.attr("group")  # ConvTranspose keeps output channels on axis 1, group by group
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return grouped, scale.reshape(groups, 1, -1, 1) if scale.size > 1 else scale


@rule(*AFFINE_OPS, exact=False)
def fold_into_conv(node: Node, build: Builder) -> Value | None:
    """Conv(x, w, b)·s + t = Conv(x, w·s, b·s + t), also for BatchNormalization and ConvTranspose"""
    conv = next(filter(None, (value.made_for_one_by("Conv", "ConvTranspose") for value in node.inputs[:2])), None)
    if conv is None or not (affine := as_affine(node)) or not (vectors := affine.along(1)):
        return None
    (scale, shift), (x, weight), bias = vectors, conv.inputs[:2], conv.input(2)
    channels = conv.output.shape[1] if conv.output.shape else None
    if (bias and not bias.const) or not isinstance(channels, int):
        return None
    new_bias = narrowed(np.broadcast_to((wide(bias) if bias else 0) * scale + shift, channels), node.output.dtype)
    if new_bias is None:
        return None
    if affine.scales:
        if not (weight.const and may_rewrite(build, weight, [conv])):
            return None
        new_weight = scaled(*_by_output_channel(conv, weight.const.array(), scale), weight.dtype)
        if new_weight is None:
            return None
        weight = build.const(new_weight.reshape(weight.const.shape))
    return build.like(conv, x, weight, new_bias if bias or affine.shifts else ABSENT)
