"""Neighbouring elementwise ops that one can do."""

import math

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import product
from graphlathe.matching.arithmetic import FLIPS_ZERO, as_clamp, may_bypass, may_flip_zero
from graphlathe.matching.spellings import scaled_by
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
x, y = var("x"), var("y")


@rule("Clip", "Max", "Min", "Relu", exact=False)
def merge_clamps(node: Node, build: Builder) -> Value | None:
    """A chain of Relu, Clip, Min and Max with constant bounds = one Clip"""
    outer = as_clamp(node)
    if outer is None:
        raise Mismatch("its bounds are not single constants in order")
    require(may_flip_zero(node), FLIPS_ZERO)
    if node.op != "Clip" and (outer.low, outer.high) == (-math.inf, math.inf):
        return outer.x
    inner = as_clamp(outer.x.producer)
    if inner is None:
        raise Mismatch("no clamp to single constants in order precedes it")
    low, high = (min(max(bound, outer.low), outer.high) for bound in (inner.low, inner.high))
    # Clip turns an infinity into the largest number where it has no bound, so no side may be left open.
    has_clip = node.op == "Clip" or bool(outer.x.made_by("Clip"))
    if (low, high) == (inner.low, inner.high) and (node.op != "Clip" or math.isfinite(high - low)):
        return outer.x
    x = inner.x
    if len(outer.x.users) > 1:
        raise Mismatch("the first clamp has other readers")
    if math.isfinite(high - low) and build.can("Clip", x.dtype):
        as_type = float if x.dtype in dtypes.FLOATS else int
        return (
            build.op("Clip", x, min=as_type(low), max=as_type(high))
            if build.opset >= 11 or x.dtype != dtypes.DOUBLE
            else None
        )
    if not has_clip and math.isinf(low) != math.isinf(high) and build.opset >= 8:
        op, bound = ("Max", low) if math.isinf(high) else ("Min", high)
        return build.op(op, x, bound) if build.can(op, x.dtype) else None
    return None


@rule(op.Where(op.Not(var("condition")), x, y), shared=True)
def swap_where_of_not(build: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    """Where(Not(c), x, y) = Where(c, y, x)"""
    require(may_bypass(node, build), FLIPS_ZERO)
    return build.like(node, condition, y, x)


@rule(
    op.Log(op.Softmax(x).named("softmax")),
    emits="LogSoftmax",
    exact=False,
    assumes="no probability is so small that it rounds to zero, where LogSoftmax stays finite",
)
def fuse_log_softmax(build: Builder, x: Value, softmax: Value) -> Value:
    """Log(Softmax(x)) = LogSoftmax(x)"""
    return build.op("LogSoftmax", x, **softmax.maker.attrs)


@rule(
    x * (op.Reciprocal(y) | 1 / y).named("inverse"),
    exact=False,
    assumes="no divisor is so near zero that its reciprocal overflows, where a Div can stay finite",
)
def divide_instead_of_reciprocal(build: Builder, x: Value, y: Value, inverse: Value) -> Value:
    """x · (1/y) = x / y"""
    require(y.dtype in dtypes.FLOATS and x is not inverse, "these are integers, or it squares the reciprocal")
    return build.op("Div", x, y)


@rule(x + -y | x - -y)
def absorb_negation(build: Builder, node: Node, x: Value, y: Value) -> Value:
    """x + Neg(y) = x - y, and x - Neg(y) = x + y"""
    return build.op("Sub" if node.op == "Add" else "Add", x, y)


@rule(
    scaled_by(op.ReduceSum(x, axes=var("axes"), keepdims=var("keeps")), var("scale")), emits="ReduceMean", exact=False
)
def fuse_mean(build: Builder, x: Value, axes: list[int], keeps: int, scale: float) -> Value:
    """ReduceSum(x) / n = ReduceMean(x)"""
    count = product((x.shape or ())[axis] for axis in axes)
    tolerance = 1e-15 if x.dtype == dtypes.DOUBLE else 1e-7
    require(axes and isinstance(count, int) and abs(scale * count - 1) <= tolerance, "n is not the number of terms")
    return build.op("ReduceMean", x, axes=axes, keepdims=keeps)
