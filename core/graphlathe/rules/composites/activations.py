"""Activations."""

import math

import numpy as np

from graphlathe.ir import Value
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import as_linear, is_near
from graphlathe.matching.spellings import clamped, polynomial_in, product_of, scaled_by
from graphlathe.matching.weights import is_modest
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, op, var
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
x, axes = var("x"), var("axes")
_GELUS = {
    "Erf": ("none", [0, math.sqrt(0.5)]),
    "Tanh": ("tanh", [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]),
}
"""For each curve: Gelu's `approximate`, and the coefficients of the polynomial that the curve is applied to."""

_RAMP = clamped(var("ramp"), low=0, high=var("high"))


@rule(scaled_by(_RAMP * var("factor") | _RAMP, var("scale")) | _RAMP, emits="HardSigmoid", exact=False)
def fuse_hard_sigmoid(build: Builder, ramp: Value, high: float, scale: float = 1, factor: Value = ABSENT) -> Value:
    """Clip(x + b, 0, c) / c = HardSigmoid(x), also with x multiplied in before the division"""
    require(abs(high * scale - 1) <= 1e-6, "its values do not end at 1")
    x, alpha, beta = ramp, scale, 0.0
    while len(x.users) == 1 and (inner := as_linear(x.producer)) and is_modest(np.asarray(inner.shift), x.dtype):
        x, alpha, beta = inner.x, alpha * inner.scale, beta + alpha * inner.shift
    require(x is not ramp and 1e-6 < abs(alpha) < 1e6 and abs(beta) < 16, "no modest scale or shift precedes it")
    gate = build.op("HardSigmoid", x, alpha=float(alpha), beta=float(beta))
    return build.op("Mul", factor, gate) if factor else gate


@rule(x * op.HardSigmoid(x, alpha=var("alpha"), beta=0.5), emits="HardSwish", exact=False)
def fuse_hard_swish(build: Builder, x: Value, alpha: float) -> Value:
    """x · HardSigmoid(x, 1/6, 1/2) = HardSwish(x)"""
    require(abs(alpha * 6 - 1) < 1e-6, "its slope is not 1/6")
    return build.op("HardSwish", x)


_CURVE = any_of(_GELUS, polynomial_in("x", var("coefficients"))).named("curve")


@rule(product_of(x, _CURVE + 1, scale=var("half")), emits="Gelu", exact=False)
def fuse_gelu(build: Builder, x: Value, curve: Value, coefficients: list[float], half: float) -> Value:
    """x · (1 + Erf(x / √2)) / 2 = Gelu(x), and likewise for the approximation with Tanh"""
    approximation, wanted = _GELUS[curve.maker.op]
    pairs = zip((half, *coefficients), (0.5, *wanted), strict=False)
    is_gelu = len(coefficients) == len(wanted) and all(is_near(a, b, x.dtype) for a, b in pairs)
    require(is_gelu, "its constants are not those of Gelu")
    return build.op("Gelu", x, approximate=approximation)


@rule(x * op.Tanh(op.Softplus(x)), emits="Mish", exact=False)
def fuse_mish(build: Builder, x: Value) -> Value:
    """x · Tanh(Softplus(x)) = Mish(x)"""
    return build.op("Mish", x)


_POWERS = op.Exp(x - op.ReduceMax(x, axes=axes, keepdims=1))


@rule(_POWERS / op.ReduceSum(_POWERS, axes=axes, keepdims=1), emits="Softmax", exact=False)
def fuse_softmax(build: Builder, x: Value, axes: list[int]) -> Value:
    """e / ReduceSum(e) = Softmax(x), for e = Exp(x - ReduceMax(x))"""
    require(len(axes) == 1, "it sums over several axes")
    require(build.opset >= 13 or axes[0] + 1 == x.rank, "before opset 13, Softmax also takes in the axes that follow")
    return build.op("Softmax", x, axis=axes[0])
