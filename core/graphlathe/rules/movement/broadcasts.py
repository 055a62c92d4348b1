"""Broadcasts that can wait, or that their reader does anyway."""

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.matching.arithmetic import FLIPS_ZERO, may_bypass, orders, uniform
from graphlathe.matching.indices import strides_of
from graphlathe.ops.parameters import fill_value
from graphlathe.ops.shapes import broadcast_shapes
from graphlathe.ops.traits import BROADCASTING, ELEMENTWISE
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_MOST_OPERANDS = 64
"""Each firing copies the node, so a wider one would take quadratic time."""


def _unexpanded(node: Node, value: Value, build: Builder) -> Value | None:
    """What an operand is a broadcast of, if the node does the same with that."""
    maker = value.made_by("Expand", "ConstantOfShape")
    # A zero that is expanded to nothing does not fail as a divisor, and a single exponent is rounded in another way.
    is_delicate = node.op == "Pow" or (node.op in ("Div", "Mod") and value.dtype not in dtypes.FLOATS)
    if maker is None or (is_delicate and value is node.inputs[1]):
        return None
    return maker.inputs[0] if maker.op == "Expand" else build.const(np.asarray(fill_value(maker)))


@rule(*BROADCASTING)
def remove_expand_before_broadcast(node: Node, build: Builder) -> Value | None:
    """f(Expand(x), y) = f(x, y), if f broadcasts to the same shape anyway"""
    if node.output.shape is None or (node.op in ("Max", "Mean", "Min", "Sum") and build.opset < 8):
        return None
    if len(node.inputs) > _MOST_OPERANDS or not any(v.made_by("Expand", "ConstantOfShape") for v in node.inputs):
        return None
    require(may_bypass(node, build), FLIPS_ZERO)
    for index, value in enumerate(node.inputs):
        if small := _unexpanded(node, value, build):
            operands = [*node.inputs[:index], small, *node.inputs[index + 1 :]]
            if broadcast_shapes([operand.shape for operand in operands]) == node.output.shape:
                return build.like(node, *operands)
    raise Mismatch("the broadcast decides the shape, or is that of an exponent or an integer divisor")


@rule(*ELEMENTWISE - {"Cast"})
def expand_later(node: Node, build: Builder) -> Value | None:
    """f(Expand(x), c) = Expand(f(x, c)), for elementwise f and constant c"""
    varying = [value for value in node.inputs if value and not value.const]
    maker = varying[0].made_for_one_by("Expand", "ConstantOfShape") if len(set(varying)) == 1 else None
    if maker is None:
        return None
    require(all(value.const.size <= 1 for value in node.inputs if value.const), "a constant has several numbers")
    require(build.can("Expand", node.output.dtype), "there is no Expand for its result")
    require(may_bypass(node, build), FLIPS_ZERO)
    small = require(_unexpanded(node, maker.output, build), "the broadcast is an exponent or an integer divisor")
    result = build.like(node, *(small if value is maker.output else value for value in node.inputs))
    return build.op("Expand", result, maker.inputs[-1])


@rule("And")
def remove_test_of_positions(node: Node, build: Builder) -> Value | None:
    """x and (positions >= 0) = Expand(x), which is how an encoder's mask gets a row for each query"""
    for x, other in orders(node):
        test = other.made_for_one_by("GreaterOrEqual")
        if not (test and uniform(test.inputs[1]) == 0 and other.shape == test.inputs[0].shape):
            continue
        strides = strides_of(test.inputs[0]) if test.inputs[0].dtype == dtypes.INT64 else None
        if strides is not None and all(stride in (0, 1) for stride in strides):
            return build.op("Expand", x, build.op("Shape", test.inputs[0]))
    raise Mismatch("no operand tests positions that count up from 0 against 0")
