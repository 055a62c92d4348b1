"""Activations that exporters spell out, as the one op that the model's opset has for them."""

import math

import numpy as np

from graphlathe.analysis.parameters import reduced_axes
from graphlathe.ir import Node, Value
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.patterns import as_clamp, as_linear, factors, is_near, orders, same_shape
from graphlathe.rules.weights import is_modest

rule = Family("composites")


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


@rule("Div", "Mul", exact=False)
def fuse_gelu(node: Node, build: Builder) -> Value | None:
    """x · (1 + Erf(x / √2)) / 2 = Gelu(x)"""
    half, parts = factors(node.output) if build.opset >= 20 else (0, [])
    for x, gate in (parts, parts[::-1]) if len(parts) == 2 and is_near(half, 0.5, node.output.dtype) else ():
        plus_one = as_linear(gate.made_for_one_by("Add"))
        erf = plus_one.x.made_for_one_by("Erf") if plus_one and plus_one.shift == 1 else None
        inner = as_linear(erf.inputs[0].made_for_one_by("Div", "Mul")) if erf else None
        if inner and inner.x is x and is_near(inner.scale, math.sqrt(0.5), x.dtype) and build.can("Gelu", x.dtype):
            return build.op("Gelu", x)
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
