"""Normalizations."""

import math

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import same_shape
from graphlathe.matching.spellings import clamped, filled_with, mean, square
from graphlathe.matching.views import reshaped
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import Pattern, any_of, number, op, var, weight
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
x, axes, scale, bias = var("x"), var("axes"), var("scale"), var("bias")
_TINY_NORM = 1.01e-12


def _deviation(value: Pattern) -> Pattern:
    return op.Sqrt(mean(square(value), axes) + number("epsilon"))


def _normalization(build: Builder, op: str, x: Value, axes: list[int], epsilon: float, *parameters: Value) -> Value:
    """The conditions that both ops share, and the node."""
    sizes = tuple(dim for dim in x.dims[axes[0] :] if isinstance(dim, int) and dim)
    require(axes == list(range(axes[0], len(x.dims))), "it normalizes over other axes than the last")
    require(len(sizes) == len(axes), "the normalized axes have no fixed size")
    require(x.dtype in (dtypes.FLOAT, dtypes.FLOAT16), "the op would compute in float32")
    require(epsilon >= 0, "its epsilon is negative")
    for value in filter(None, parameters):
        ones = (1,) * (len(value.dims) - len(sizes))
        require(value.shape == (*ones, *sizes) and len(value.dims) <= len(x.dims), "a scale or bias has another shape")
    first, *rest = (value and (reshaped(build, value, sizes) or value) for value in parameters)
    first = first or build.const(np.ones(sizes, dtypes.to_numpy(x.dtype)))
    return build.op(op, x, first, *rest, axis=-len(axes), epsilon=float(epsilon))


_MEAN = mean(x, axes)
_CENTRED = x - _MEAN
_NORMED = _CENTRED / _deviation(_CENTRED)


@rule(_NORMED * scale + bias | _NORMED * scale | _NORMED + bias | _NORMED, emits="LayerNormalization", exact=False)
def fuse_layer_normalization(
    build: Builder, x: Value, axes: list[int], epsilon: float, scale: Value = ABSENT, bias: Value = ABSENT
) -> Value:
    """(x - mean(x)) / Sqrt(variance(x) + ε) · g + b = LayerNormalization(x, g, b)"""
    return _normalization(build, "LayerNormalization", x, axes, epsilon, scale, bias)


_GAIN = scale / _deviation(_CENTRED)


@rule(x * _GAIN + (bias - _MEAN * _GAIN), emits="LayerNormalization", exact=False)
def fuse_keras_layer_normalization(
    build: Builder, x: Value, axes: list[int], epsilon: float, scale: Value, bias: Value
) -> Value:
    """x·k + (b - mean(x)·k) = LayerNormalization(x, g, b), for k = g / Sqrt(variance(x) + ε)"""
    return _normalization(build, "LayerNormalization", x, axes, epsilon, scale, bias)


_RMS_NORMED = x / _deviation(x)


@rule(_RMS_NORMED * scale | _RMS_NORMED, emits="RMSNormalization", exact=False)
def fuse_rms_normalization(build: Builder, x: Value, axes: list[int], epsilon: float, scale: Value = ABSENT) -> Value:
    """x / Sqrt(mean(x²) + ε) · g = RMSNormalization(x, g)"""
    return _normalization(build, "RMSNormalization", x, axes, epsilon, scale)


_IN_FLOAT = op.RMSNormalization(op.Cast(x), filled_with(1), axis=var("axis")).named("normed")


@rule(op.Cast(_IN_FLOAT, to=dtypes.FLOAT16) * scale, emits="RMSNormalization", exact=False)
def normalize_without_casts(build: Builder, x: Value, normed: Value, axis: int, scale: Value) -> Value:
    """Cast(RMSNormalization(Cast(x), 1)) · g = RMSNormalization(x, g), which computes float16 in float32 by itself"""
    require(
        (x.dtype, normed.dtype) == (dtypes.FLOAT16, dtypes.FLOAT), "it does not go from float16 to float32 and back"
    )
    require(x.shape and scale.shape == x.dims[axis:], "the scale has another shape")
    return build.like(normed.maker, x, scale)


_NORM = any_of(["ReduceL1", "ReduceL2"], x, axes=axes, keepdims=1).named("norm")


@rule(
    x / (_NORM | clamped(_NORM, low=var("floor"), high=var("ceiling"))),
    emits="LpNormalization",
    exact=False,
    default=False,
    assumes="a vector that is normalized is all zeros, which stay zeros, or has a finite norm above 1e-12",
)
def fuse_lp_normalization(
    build: Builder, x: Value, axes: list[int], norm: Value, floor: float = 0, ceiling: float = math.inf
) -> Value:
    """x / ReduceL2(x) = LpNormalization(x), also for L1 and with the norm clipped at up to 10⁻¹². Zeros stay zeros"""
    require(len(axes) == 1 and x.dtype in dtypes.FLOATS, "it is not over one axis of floats")
    require(0 <= floor <= _TINY_NORM and ceiling > 1e38, "the norm is clipped")
    return build.op("LpNormalization", x, axis=axes[0], p=int(norm.maker.op[-1]))


_GROUPS = op.Reshape(x, ...).named("grouped")


@rule(
    op.Reshape(op.InstanceNormalization(_GROUPS, weight("scale"), weight("bias"), epsilon=var("epsilon")), ...),
    exact=False,
    default=False,
)
def fuse_group_normalization(
    build: Builder, node: Node, x: Value, grouped: Value, scale: Value, bias: Value, epsilon: float
) -> Value:
    """Reshape(InstanceNormalization(Reshape(x, [N, groups, -1]))) = GroupNormalization(x)

    Opt-in: onnxruntime has no CPU kernel for it, and its stand-in runs at about half the speed.
    """
    require(build.opset >= 21, "it needs opset 21")
    require(x.dtype in (dtypes.FLOAT, dtypes.FLOAT16), "the op would compute in float32")
    is_per_sample = len(x.dims) > 2 and len(grouped.dims) > 2 and grouped.dims[0] == x.dims[0]
    require(is_per_sample and same_shape(x, node.output), "it does not group the channels of each sample")
    groups, channels = grouped.dims[1], x.dims[1]
    if not (isinstance(groups, int) and isinstance(channels, int) and groups and channels % groups == 0):
        raise Mismatch("the groups do not divide a fixed number of channels")
    parameters = [value.tensor.array().repeat(channels // groups) for value in (scale, bias)]
    return build.op("GroupNormalization", x, *parameters, num_groups=groups, epsilon=epsilon)
