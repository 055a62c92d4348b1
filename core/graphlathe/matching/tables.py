"""Tables of sines and cosines that hold each angle twice."""

from collections.abc import Callable

import numpy as np

from graphlathe.ir import Node, Value
from graphlathe.ir.dim import floordiv
from graphlathe.matching.arithmetic import as_linear
from graphlathe.ops.parameters import axis_of, cuts_of
from graphlathe.ops.traits import UNARY, VIEW
from graphlathe.rewrite.builder import Builder

Maker = Callable[[Builder], Value]
_FURTHEST = 12


def half_of(table: Value, in_pairs: bool, reach: int = _FURTHEST) -> Maker | None:
    """How to build a table with each angle once, if its last axis is proven to hold two equal halves, or pairs."""
    node, last = table.producer, (table.rank or 0) - 1
    if table.const and last >= 0 and table.const.shape[-1] % 2 == 0:
        array = table.const.array()
        first, second = (array[..., ::2], array[..., 1::2]) if in_pairs else np.split(array, 2, -1)
        return (lambda build: build.const(first)) if np.array_equal(first, second) else None
    if node is None or reach == 0 or not table.shape:
        return None
    if in_pairs and (single := _before_repeating(node)):
        return lambda build: single if single.rank == table.rank else build.op("Squeeze", single, axes=[last + 1])
    if node.op == "Concat" and not in_pairs:
        is_doubled = axis_of(node) == last and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        return (lambda build: node.inputs[0]) if is_doubled else None
    linear = as_linear(node)
    x = linear.x if linear else node.inputs[0] if node.inputs else table
    if not (x.shape and x.shape[-1] == table.shape[-1] and (inner := half_of(x, in_pairs, reach - 1))):
        return None
    if not (linear or node.op in UNARY or _spares_last_axis(node)):
        return None
    return lambda build: build.like(node, *(inner(build) if value is x else value for value in node.inputs))


def _before_repeating(node: Node) -> Value | None:
    """The x of repeat_interleave(x, 2) on the last axis, perhaps with one more axis of size 1."""
    *leading, size = node.output.dims
    if node.op == "Gather" and axis_of(node) == len(leading) and (indices := node.inputs[1].const):
        x = node.inputs[0]
        return x if x.dims[-1] * 2 == size and np.array_equal(indices.array(), np.arange(indices.size) // 2) else None
    doubled = node.inputs[0].made_by("Concat", "Expand", "Tile") if node.op in VIEW else None
    if doubled is None or (doubled.op == "Concat" and len(set(doubled.inputs)) > 1) or doubled.output.dims[-1:] != (2,):
        return None
    column = doubled.inputs[0]
    return column if column.dims[:-2] == tuple(leading) and column.dims[-2:] == (floordiv(size, 2), 1) else None


def _spares_last_axis(node: Node) -> bool:
    last = (node.inputs[0].rank or 0) - 1
    if node.op == "Slice":
        return last not in (cuts_of(node) or [last])
    if node.op == "Squeeze":  # without axes, it would also drop a half of size 1
        return bool(node.input(1))
    return node.op == "Unsqueeze" or (node.op == "Gather" and axis_of(node) != last)
