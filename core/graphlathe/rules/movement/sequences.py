"""Sequences and optionals whose elements are in plain sight."""

import numpy as np

from graphlathe.ir import Node, Value
from graphlathe.ops.parameters import scalar, splits_unlike_the_specification
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_MOST_ELEMENTS = 1024


def _elements(sequence: Value) -> list[Value] | None:
    maker = sequence.made_by("SequenceConstruct", "SequenceEmpty")
    return None if maker is None or len(maker.inputs) >= _MOST_ELEMENTS else list(maker.inputs)


def _position(value: Value, default: int, length: int, last: int) -> int | None:
    position = scalar(value) if value else default
    return int(position + length * (position < 0)) if position is not None and -length <= position <= last else None


@rule("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength")
def resolve_sequence_op(node: Node, build: Builder) -> Value | None:
    """SequenceAt, SequenceInsert, SequenceErase and SequenceLength of a constructed sequence are done ahead"""
    elements = _elements(node.inputs[0])
    if elements is None:
        return None
    count = len(elements)
    if node.op == "SequenceLength":
        return build.const(count)
    last = count if node.op == "SequenceInsert" else count - 1
    position = _position(node.operand("position"), last, count, last)
    if position is None or position < 0:
        raise Mismatch("the position is computed, or out of range")
    if node.op == "SequenceAt":
        return elements[position]
    elements[position : position + (node.op == "SequenceErase")] = (
        node.inputs[1:2] if node.op == "SequenceInsert" else []
    )
    return build.op("SequenceConstruct", *elements) if elements else None


@rule("ConcatFromSequence")
def concat_constructed_sequence(node: Node, build: Builder) -> Value | None:
    """ConcatFromSequence(SequenceConstruct(a, b)) = Concat(a, b)"""
    elements = _elements(node.inputs[0])
    if not elements:
        return None
    require(not node.attr("new_axis") or len(elements) == 1, "stacking would take an Unsqueeze for each element")
    axis = node.attr("axis")
    return (
        build.op("Unsqueeze", *elements, axes=[axis])
        if node.attr("new_axis")
        else build.op("Concat", *elements, axis=axis)
    )


@rule("SplitToSequence")
def split_to_constructed_sequence(node: Node, build: Builder) -> Value | None:
    """SplitToSequence(x) = SequenceConstruct(Split(x)), if the parts are known and only read one by one"""
    x, axis, split = node.inputs[0], node.attr("axis"), node.input(1)
    size = x.shape[axis] if x.shape else None
    if splits_unlike_the_specification(node):
        raise Mismatch("runtimes disagree about whether its axis stays")
    if (split and not (split.const and split.rank in (0, 1))) or not build.can("Split", x.dtype):
        raise Mismatch("its sizes are no constant number or list, or there is no Split for its type")
    if not all(user.op == "SequenceAt" and user.inputs[1].const for user in node.output.users):
        raise Mismatch("its parts are not only read one by one")
    sizes = split.const.array().tolist() if split.const else 1
    if isinstance(sizes, int):
        if not (isinstance(size, int) and 0 < size <= sizes * _MOST_ELEMENTS):
            raise Mismatch("the number of its parts is unknown, or large")
        sizes = [min(sizes, size - start) for start in range(0, size, sizes)]
    if not sizes:
        return None
    parts = build.multi("Split", len(sizes), x, axis=axis, split=sizes)
    if not split and not node.attr("keepdims"):
        parts = [build.op("Squeeze", part, axes=[axis]) for part in parts]
    return build.op("SequenceConstruct", *parts)


@rule("OptionalGetElement", "OptionalHasElement")
def resolve_optional(node: Node, build: Builder) -> Value | None:
    """OptionalGetElement(Optional(x)) = x, and OptionalHasElement of it is known"""
    given = node.input(0)
    maker = given.made_by("Optional")
    if maker is None and not given.dtype:
        raise Mismatch("the optional comes from elsewhere")
    element = maker.input(0) if maker else given
    return build.const(np.array(bool(element))) if node.op == "OptionalHasElement" else element or None
