"""Normalizations that exporters spell out, as the one op that the model's opset has for them."""

import math
from typing import NamedTuple

import numpy as np

from graphlathe.analysis.parameters import reduced_axes, static_shape
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.patterns import as_clamp, as_linear, number_in, orders, same_shape

rule = Family("composites")
_TINY_NORM = 1.01e-12


class Normalization(NamedTuple):
    op: str
    x: Value
    axis: int
    epsilon: float


def _mean_of(value: Value) -> tuple[Value, int] | None:
    """The tensor and the first axis of a mean over the last axes, which must be of known, nonzero size."""
    node = value.made_by("ReduceMean", "GlobalAveragePool")
    if node is None or not (shape := node.inputs[0].shape) or node.attr("keepdims") == 0:
        return None
    axes = reduced_axes(node) if node.op == "ReduceMean" else list(range(2, len(shape)))
    if (
        not axes
        or axes != list(range(axes[0], len(shape)))
        or not all(isinstance(d, int) and d for d in shape[axes[0] :])
    ):
        return None
    return node.inputs[0], axes[0] - len(shape)


def _root_of_square(value: Value) -> Value | None:
    node = value.made_for_one_by("Mul", "Pow")
    if node is None:
        return None
    x, other = node.inputs
    return x if (x is other if node.op == "Mul" else number_in(other, x) == 2) else None


def _spread(divisor: Value) -> Normalization | None:
    """Matches Sqrt(mean(x²) + ε), in which nothing has a second reader."""
    root = divisor.made_for_one_by("Sqrt")
    padded = root and as_linear(root.inputs[0].made_for_one_by("Add"))
    mean = _mean_of(padded.x) if padded and len(padded.x.users) == 1 and padded.shift >= 0 else None
    x = mean and _root_of_square(mean[0])
    if not (padded and mean and x and x.dtype in (dtypes.FLOAT, dtypes.FLOAT16)):  # the ops compute in float32
        return None
    return Normalization("RMSNormalization", x, mean[1], float(padded.shift))


def _centred(spread: Normalization) -> Normalization | None:
    difference = spread.x.made_by("Sub")
    if difference is None or _mean_of(difference.inputs[1]) != (difference.inputs[0], spread.axis):
        return None
    return spread._replace(op="LayerNormalization", x=difference.inputs[0])


def match_normalization(node: Node) -> Normalization | None:
    """At the Div of x / Sqrt(mean(x²) + ε), where x may be a difference from its own mean."""
    spread = _spread(node.inputs[1]) if node.op == "Div" else None
    if spread is None or spread.x is not node.inputs[0]:
        return None
    centred, difference = _centred(spread), spread.x.producer
    is_private = difference is not None and len(spread.x.users) == 2 and len(difference.inputs[-1].users) == 1
    return centred if centred and is_private else spread


def _sizes(found: Normalization) -> tuple[int, ...]:
    return tuple(dim for dim in (found.x.shape or ())[found.axis :] if isinstance(dim, int))


def _is_parameter(value: Value, found: Normalization) -> bool:
    shape, sizes = static_shape(value), _sizes(found)
    fits = shape is not None and len(shape) <= (found.x.rank or 0) and shape[found.axis :] == sizes
    return (
        fits
        and math.prod(shape or ()) == math.prod(sizes)
        and value.producer is None
        and (value.const is not None or shape == sizes)
    )


def _next_step(value: Value, op: str, found: Normalization) -> tuple[Value, Value]:
    """The result and the parameter of a scaling or shifting that follows, or the value itself and none."""
    user = value.only_user(op)
    for own, other in orders(user) if user else ():
        if user and own is value and _is_parameter(other, found):
            return user.output, other
    return value, ABSENT


def _emit(found: Normalization, scale: Value, bias: Value, build: Builder) -> Value:
    sizes = _sizes(found)
    scale = scale or build.const(np.ones(sizes, dtypes.to_numpy(found.x.dtype)))
    parameters = [build.const(value.const.reshaped(sizes)) if value.const else value for value in (scale, bias)]
    return build.op(found.op, found.x, *parameters, axis=found.axis, epsilon=found.epsilon)


def _fuse(node: Node, op: str, build: Builder) -> Value | None:
    found = match_normalization(node)
    if found is None or found.op != op or not build.can(op, found.x.dtype):
        return None
    last, scale = _next_step(node.output, "Mul", found)
    last, bias = _next_step(last, "Add", found) if op == "LayerNormalization" else (last, ABSENT)
    build.further[last] = _emit(found, scale, bias, build)
    return build.further[last]


@rule("Div", exact=False)
def fuse_layer_normalization(node: Node, build: Builder) -> Value | None:
    """(x - mean(x)) / Sqrt(variance(x) + ε) · g + b = LayerNormalization(x, g, b)"""
    return _fuse(node, "LayerNormalization", build) if build.opset >= 17 else None


@rule("Add", exact=False)
def fuse_keras_layer_normalization(node: Node, build: Builder) -> Value | None:
    """x·k + (b - mean(x)·k) = LayerNormalization(x, g, b), for k = g / Sqrt(variance(x) + ε)"""
    for left, right in orders(node) if build.opset >= 17 else ():
        scaling, offset = left.made_for_one_by("Mul"), right.made_for_one_by("Sub")
        moving = offset and offset.inputs[1].made_for_one_by("Mul")
        for x, k in orders(scaling) if scaling and moving else ():
            quotient = k.made_by("Div")
            spread = quotient and _spread(quotient.inputs[1])
            found = spread and _centred(spread)
            if not (quotient and offset and moving and spread and found and (difference := spread.x.producer)):
                continue
            mean, scale, bias = difference.inputs[1], quotient.inputs[0], offset.inputs[0]
            is_private = (len(k.users), len(mean.users), len(spread.x.users)) == (2, 2, 1)
            is_spelled = found.x is x and set(moving.inputs) == {mean, k}
            if is_private and is_spelled and _is_parameter(scale, found) and _is_parameter(bias, found):
                return _emit(found, scale, bias, build)
    return None


@rule("Div", exact=False)
def fuse_rms_normalization(node: Node, build: Builder) -> Value | None:
    """x / Sqrt(mean(x²) + ε) · g = RMSNormalization(x, g)"""
    return _fuse(node, "RMSNormalization", build) if build.opset >= 23 else None


@rule("Div", exact=False)
def fuse_lp_normalization(node: Node, build: Builder) -> Value | None:
    """x / ReduceL2(x) = LpNormalization(x), also for L1 and with the norm clipped at up to 10⁻¹². Zeros stay zeros"""
    x, divisor = node.inputs
    if (
        (floor := as_clamp(divisor.made_for_one_by("Clip", "Max")))
        and 0 <= floor.low <= _TINY_NORM
        and floor.high > 1e38
    ):
        divisor = floor.x
    norm = divisor.made_for_one_by("ReduceL1", "ReduceL2")
    axes = reduced_axes(norm) if norm and norm.inputs[0] is x and norm.attr("keepdims") else None
    if not (norm and axes and len(axes) == 1 and x.dtype in dtypes.FLOATS and build.can("LpNormalization", x.dtype)):
        return None
    return build.op("LpNormalization", x, axis=axes[0], p=int(norm.op[-1]))


@rule("Reshape", exact=False, default=False)
def fuse_group_normalization(node: Node, build: Builder) -> Value | None:
    """Reshape(InstanceNormalization(Reshape(x, [N, groups, -1]))) = GroupNormalization(x)

    Opt-in: onnxruntime has no CPU kernel for it, and its stand-in runs at about half the speed.
    """
    norm = node.inputs[0].made_for_one_by("InstanceNormalization") if build.opset >= 21 else None
    grouping = norm and norm.inputs[0].made_for_one_by("Reshape")
    if not (norm and grouping and same_shape(x := grouping.inputs[0], node.output) and x.shape and len(x.shape) > 2):
        return None
    grouped, channels = grouping.output.shape or (), x.shape[1]
    if len(grouped) < 3 or grouped[0] != x.shape[0] or x.dtype not in (dtypes.FLOAT, dtypes.FLOAT16):
        return None
    if not (isinstance(groups := grouped[1], int) and isinstance(channels, int) and groups and channels % groups == 0):
        return None
    parameters = [value.const.array().repeat(channels // groups) for value in norm.inputs[1:] if value.const]
    return (
        build.op("GroupNormalization", x, *parameters, num_groups=groups, epsilon=norm.attr("epsilon"))
        if len(parameters) == 2
        else None
    )
