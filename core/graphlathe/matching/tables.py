"""Tables of sines and cosines that hold each angle twice."""

from collections.abc import Callable

import numpy as np

from graphlathe.ir import Node, Value
from graphlathe.matching.arithmetic import as_linear
from graphlathe.ops.parameters import axis_of, cuts_of
from graphlathe.ops.traits import UNARY
from graphlathe.rewrite.builder import Builder

Maker = Callable[[Builder], Value]
_FURTHEST = 12


def half_of(table: Value, reach: int = _FURTHEST) -> Maker | None:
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
    if not (x.shape and x.shape[-1] == table.shape[-1] and (inner := half_of(x, reach - 1))):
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
