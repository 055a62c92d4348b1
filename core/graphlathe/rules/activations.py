"""Activations that exporters spell out, as the one op that the model's opset has for them."""

import math

import numpy as np
from numpy.polynomial import polynomial

from graphlathe.analysis.parameters import reduced_axes
from graphlathe.ir import Array, Node, Value, dtypes
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.patterns import as_clamp, as_linear, factors, is_near, number_in, orders, same_shape
from graphlathe.rules.weights import is_modest

rule = Family("composites")
_GELUS = {
    "Erf": ("none", [0, math.sqrt(0.5)]),
    "Tanh": ("tanh", [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]),
}
"""For each curve: Gelu's `approximate`, and the coefficients of the polynomial that the curve is applied to."""


@rule("Clip", "Div", "Max", "Min", "Mul", exact=False)
def fuse_hard_sigmoid(node: Node, build: Builder) -> Value | None:
    """Clip(x + b, 0, c) / c = HardSigmoid(x), also with x multiplied in before the division"""
    scale, clamped, factor = 1.0, node.output, None
    if node.op in ("Div", "Mul"):
        linear = as_linear(node)
        if linear is None or linear.shift or len(linear.x.users) != 1:
            return None
        clamped, scale = linear.x, linear.scale
        if product := clamped.made_by("Mul"):
            pairs = ((a, b) for a, b in orders(product) if as_clamp(a.producer) and len(a.users) == 1)
            clamped, factor = next(pairs, (clamped, None))
    clamp = as_clamp(clamped.producer)
    if (
        clamp is None
        or clamp.low != 0
        or abs(clamp.high * scale - 1) > 1e-6
        or not build.can("HardSigmoid", clamped.dtype)
    ):
        return None
    x, alpha, beta = clamp.x, scale, 0.0
    while len(x.users) == 1 and (inner := as_linear(x.producer)) and is_modest(np.asarray(inner.shift), x.dtype):
        x, alpha, beta = inner.x, alpha * inner.scale, beta + alpha * inner.shift
    if x is clamp.x or not (1e-6 < abs(alpha) < 1e6 and abs(beta) < 16):
        return None
    gate = build.op("HardSigmoid", x, alpha=float(alpha), beta=float(beta))
    return build.op("Mul", factor, gate) if factor else gate


@rule("Mul", exact=False)
def fuse_hard_swish(node: Node, build: Builder) -> Value | None:
    """x · HardSigmoid(x, 1/6, 1/2) = HardSwish(x)"""
    for x, other in orders(node):
        gate = other.made_for_one_by("HardSigmoid")
        if gate and gate.inputs[0] is x and abs(gate.attr("alpha") * 6 - 1) < 1e-6 and gate.attr("beta") == 0.5:
            return build.op("HardSwish", x) if build.opset >= 14 else None
    return None


def _polynomial(value: Value, x: Value, reach: int = 8) -> Array | None:
    """The value as a polynomial in x, if all that lies between them has no other reader."""
    if value is x:
        return np.array([0.0, 1.0])
    node = value.made_for_one_by("Add", "Div", "Mul", "Pow", "Sub") if reach else None
    if linear := as_linear(node):
        inner = _polynomial(linear.x, x, reach - 1)
        return None if inner is None else polynomial.polyadd(inner * linear.scale, [linear.shift])
    if node is None or (first := _polynomial(node.inputs[0], x, reach - 1)) is None:
        return None
    if node.op == "Pow":
        exponent = number_in(node.inputs[1], x)
        return polynomial.polypow(first, int(exponent)) if exponent in (2, 3) and exponent else None
    second = _polynomial(node.inputs[1], x, reach - 1) if node.op in ("Add", "Mul") else None
    return None if second is None else (polynomial.polyadd if node.op == "Add" else polynomial.polymul)(first, second)


def match_gelu(node: Node) -> tuple[Value, str] | None:
    """At the last step of x · (1 + f(x)) / 2: x, and how it is approximated."""
    half, parts = factors(node.output) if node.op in ("Div", "Mul") else (0, [])
    for x, gate in (parts, parts[::-1]) if len(parts) == 2 and is_near(half, 0.5, node.output.dtype) else ():
        plus_one = as_linear(gate.made_for_one_by("Add"))
        curve = plus_one.x.made_for_one_by(*_GELUS) if plus_one and plus_one.shift == 1 else None
        if curve and (found := _polynomial(curve.inputs[0], x)) is not None:
            approximation, wanted = _GELUS[curve.op]
            if len(found) == len(wanted) and all(is_near(a, b, x.dtype) for a, b in zip(found, wanted, strict=True)):
                return x, approximation
    return None


@rule("Div", "Mul", exact=False)
def fuse_gelu(node: Node, build: Builder) -> Value | None:
    """x · (1 + Erf(x / √2)) / 2 = Gelu(x), and likewise for the approximation with Tanh"""
    found = match_gelu(node) if build.opset >= 20 and build.can("Gelu", node.output.dtype) else None
    return found and build.op("Gelu", found[0], approximate=found[1])


@rule("Mul", exact=False)
def fuse_mish(node: Node, build: Builder) -> Value | None:
    """x · Tanh(Softplus(x)) = Mish(x)"""
    for x, other in orders(node) if build.opset >= 18 else ():
        tanh = other.made_for_one_by("Tanh")
        softplus = tanh and tanh.inputs[0].made_for_one_by("Softplus")
        if softplus and softplus.inputs[0] is x and x.dtype in dtypes.FLOATS:
            return build.op("Mish", x)
    return None


@rule("Div", exact=False)
def fuse_softmax(node: Node, build: Builder) -> Value | None:
    """e / ReduceSum(e) = Softmax(x), for e = Exp(x - ReduceMax(x))"""
    powers, total = node.inputs
    exp, add_up = powers.made_by("Exp"), total.made_for_one_by("ReduceSum")
    shifted = exp and exp.inputs[0].made_for_one_by("Sub")
    peak = shifted and shifted.inputs[1].made_for_one_by("ReduceMax")
    if not (add_up and shifted and peak and add_up.inputs[0] is powers and len(powers.users) == 2):
        return None
    x, axes = shifted.inputs[0], reduced_axes(add_up)
    if (
        peak.inputs[0] is not x
        or not axes
        or len(axes) != 1
        or axes != reduced_axes(peak)
        or not same_shape(x, node.output)
    ):
        return None
    flattens = build.opset < 13 and axes[0] + 1 != x.rank
    keeps_dims = peak.attr("keepdims") and add_up.attr("keepdims")
    return (
        build.op("Softmax", x, axis=axes[0]) if keeps_dims and not flattens and build.can("Softmax", x.dtype) else None
    )
