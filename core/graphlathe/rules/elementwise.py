"""Neighbouring elementwise ops that one can do."""

import math

import numpy as np

from graphlathe.analysis.numpy_ops import fill_value
from graphlathe.analysis.op_kinds import BROADCASTING, ELEMENTWISE
from graphlathe.analysis.parameters import reduced_axes
from graphlathe.analysis.shapes.table import broadcast_shapes
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import product
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.patterns import as_clamp, as_linear, may_bypass_where, may_flip_zero, number_in, orders

rule = Family("elementwise")
movement = Family("movement")


@rule("Clip", "Max", "Min", "Relu", exact=False)
def merge_clamps(node: Node, build: Builder) -> Value | None:
    """A chain of Relu, Clip, Min and Max with constant bounds = one Clip"""
    outer = as_clamp(node)
    if outer is None or not may_flip_zero(node):
        return None
    if node.op != "Clip" and (outer.low, outer.high) == (-math.inf, math.inf):
        return outer.x
    inner = as_clamp(outer.x.producer)
    if inner is None:
        return None
    low, high = (min(max(bound, outer.low), outer.high) for bound in (inner.low, inner.high))
    # Clip turns an infinity into the largest number where it has no bound, so no side may be left open.
    has_clip = node.op == "Clip" or bool(outer.x.made_by("Clip"))
    if (low, high) == (inner.low, inner.high) and (node.op != "Clip" or math.isfinite(high - low)):
        return outer.x
    x = inner.x
    if len(outer.x.users) > 1:
        return None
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


@rule("Where")
def swap_where_of_not(node: Node, build: Builder) -> Value | None:
    """Where(Not(c), x, y) = Where(c, y, x)"""
    condition, x, y = node.inputs
    negation = condition.made_by("Not")
    return build.like(node, negation.inputs[0], y, x) if negation and may_bypass_where(node) else None


@rule("Log", exact=False)
def fuse_log_softmax(node: Node, build: Builder) -> Value | None:
    """Log(Softmax(x)) = LogSoftmax(x)"""
    softmax = node.inputs[0].made_for_one_by("Softmax")
    if softmax is None or not build.can("LogSoftmax", node.output.dtype):
        return None
    return build.op("LogSoftmax", softmax.inputs[0], **softmax.attrs)


@rule("Mul", exact=False)
def divide_instead_of_reciprocal(node: Node, build: Builder) -> Value | None:
    """x · (1/y) = x / y"""
    for x, other in orders(node):
        inverse = other.made_for_one_by("Div", "Reciprocal")
        if inverse and x is not other and other.dtype in dtypes.FLOATS:
            y = inverse.inputs[-1]
            if inverse.op == "Reciprocal" or number_in(inverse.inputs[0], y) == 1:
                return build.op("Div", x, y)
    return None


@rule("Add", "Sub")
def absorb_negation(node: Node, build: Builder) -> Value | None:
    """x + Neg(y) = x - y, and x - Neg(y) = x + y"""
    for x, other in orders(node):
        if negation := other.made_for_one_by("Neg"):
            return build.op("Sub" if node.op == "Add" else "Add", x, negation.inputs[0])
    return None


@rule("Div", "Mul", exact=False)
def fuse_mean(node: Node, build: Builder) -> Value | None:
    """ReduceSum(x) / n = ReduceMean(x)"""
    linear = as_linear(node)
    total = linear and linear.x.made_for_one_by("ReduceSum")
    if not (linear and total and (axes := reduced_axes(total)) and (shape := total.inputs[0].shape)):
        return None
    count = product(shape[axis] for axis in axes)
    dtype = linear.x.dtype
    tolerance = 1e-15 if dtype == dtypes.DOUBLE else 1e-7
    if not (isinstance(count, int) and abs(linear.scale * count - 1) <= tolerance and build.can("ReduceMean", dtype)):
        return None
    return build.op("ReduceMean", total.inputs[0], axes=axes, keepdims=total.attr("keepdims"))


def _unexpanded(node: Node, value: Value, build: Builder) -> Value | None:
    """What an operand is a broadcast of, if the node does the same with that."""
    maker = value.made_by("Expand", "ConstantOfShape")
    # A zero that is expanded to nothing does not fail as a divisor, and a single exponent is rounded in another way.
    is_delicate = node.op == "Pow" or (node.op in ("Div", "Mod") and value.dtype not in dtypes.FLOATS)
    if maker is None or (is_delicate and value is node.inputs[1]):
        return None
    return maker.inputs[0] if maker.op == "Expand" else build.const(np.asarray(fill_value(maker)))


@movement(*BROADCASTING)
def remove_expand_before_broadcast(node: Node, build: Builder) -> Value | None:
    """f(Expand(x), y) = f(x, y), if f broadcasts to the same shape anyway"""
    if node.output.shape is None or (node.op in ("Max", "Mean", "Min", "Sum") and build.opset < 8):
        return None
    for index, value in enumerate(node.inputs):
        if small := _unexpanded(node, value, build):
            operands = [*node.inputs[:index], small, *node.inputs[index + 1 :]]
            if broadcast_shapes([operand.shape for operand in operands]) == node.output.shape:
                return build.like(node, *operands)
    return None


@movement(*ELEMENTWISE - {"Cast"})
def expand_later(node: Node, build: Builder) -> Value | None:
    """f(Expand(x), c) = Expand(f(x, c)), for elementwise f and constant c"""
    varying = [value for value in node.inputs if value and not value.const]
    maker = varying[0].made_for_one_by("Expand", "ConstantOfShape") if len(set(varying)) == 1 else None
    if maker is None or any(value.const.size > 1 for value in node.inputs if value.const):
        return None
    if not build.can("Expand", node.output.dtype) or not (small := _unexpanded(node, maker.output, build)):
        return None
    result = build.like(node, *(small if value is maker.output else value for value in node.inputs))
    return build.op("Expand", result, maker.inputs[-1])
