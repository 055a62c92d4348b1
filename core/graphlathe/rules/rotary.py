"""Rotary position embeddings."""

from collections.abc import Callable

import numpy as np

from graphlathe.analysis.op_kinds import UNARY
from graphlathe.analysis.parameters import axis_of, cuts_of
from graphlathe.ir import Node, Value
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.patterns import as_linear, orders, same_shape
from graphlathe.rules.views import can_reshape, reshaped

rule = Family("composites")
Maker = Callable[[Builder], Value]
_FURTHEST = 12


def _half(table: Value, reach: int = _FURTHEST) -> Maker | None:
    """How to build one half of a table's last axis, if the other is proven equal to it."""
    node, last = table.producer, (table.rank or 0) - 1
    if table.const and last >= 0 and table.const.shape[-1] % 2 == 0:
        first, second = np.split(table.const.array(), 2, -1)
        return (lambda build: build.const(first)) if np.array_equal(first, second) else None
    if node is None or reach == 0 or not table.shape:
        return None
    if node.op == "Concat":
        is_doubled = axis_of(node) == last and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        return (lambda build: node.inputs[0]) if is_doubled else None
    linear = as_linear(node)
    x = linear.x if linear else node.inputs[0] if node.inputs else table
    if not (x.shape and x.shape[-1] == table.shape[-1] and (inner := _half(x, reach - 1))):
        return None
    if not (linear or node.op in UNARY or _spares_last_axis(node)):
        return None
    return lambda build: build.like(node, *(inner(build) if value is x else value for value in node.inputs))


def _spares_last_axis(node: Node) -> bool:
    last = (node.inputs[0].rank or 0) - 1
    if node.op == "Slice":
        return last not in (cuts_of(node) or [last])
    if node.op == "Squeeze":  # without axes, it would also drop a half of size 1
        return bool(node.input(1))
    return node.op == "Unsqueeze" or (node.op == "Gather" and axis_of(node) != last)


def _is_rotated(value: Value, x: Value) -> bool:
    """Whether the value is Concat(-second half of x, first half of x)."""
    join = value.made_for_one_by("Concat")
    negation = join.inputs[0].made_for_one_by("Neg") if join and len(join.inputs) == 2 and axis_of(join) == 3 else None
    split = negation and negation.inputs[0].made_for_one_by("Split")
    if not (join and negation and split and split.inputs[0] is x and axis_of(split) == 3):
        return False
    return (
        split.outputs == [join.inputs[1], negation.inputs[0]]
        and same_shape(*split.outputs)
        and len(join.inputs[1].users) == 1
    )


def match_rotation(node: Node) -> tuple[Value, list[Maker]] | None:
    """At the Add of x·cos + rotated(x)·sin: x, and how to halve the two tables."""
    for left, right in orders(node) if node.op == "Add" and node.output.rank == 4 else ():
        straight, crossed = left.made_for_one_by("Mul"), right.made_for_one_by("Mul")
        pairs = ((a, b) for a in orders(straight) for b in orders(crossed)) if straight and crossed else ()
        for (x, cos), (rotated, sin) in pairs:
            if not (
                _is_rotated(rotated, x)
                and same_shape(x, node.output)
                and same_shape(cos, sin)
                and x.shape
                and cos.shape
            ):
                continue
            batch, heads, length, size = (1,) * (4 - len(cos.shape)) + cos.shape
            fits = batch in (1, x.shape[0]) and (heads, length, size) == (1, *x.shape[2:]) and isinstance(size, int)
            halves = [half for table in (cos, sin) if (half := _half(table))]
            if fits and len(halves) == 2 and can_reshape(cos.shape, (batch, length, size)):
                return x, halves
    return None


@rule("Add", exact=False)
def fuse_rotary_embedding(node: Node, build: Builder) -> Value | None:
    """x·cos + Concat(-x₂, x₁)·sin = RotaryEmbedding(x, cos, sin), for the halves of x, and tables with equal halves"""
    found = match_rotation(node) if build.opset >= 23 else None
    if found is None or not build.can("RotaryEmbedding", node.output.dtype):
        return None
    x, halves = found
    tables = []
    for half in halves:
        table = half(build)
        batch, _, length, size = (1,) * (4 - (table.rank or 0)) + (table.shape or ())
        if not (flat := reshaped(build, table, (batch, length, size))):
            return None
        if batch != (x.shape or ())[0]:  # onnxruntime does not broadcast them
            flat = build.op("Expand", flat, build.op("Concat", build.op("Shape", x, end=1), [1, 1], axis=0))
        tables.append(flat)
    return build.op("RotaryEmbedding", x, *tables)
