"""What a node does to the axes of its inputs: keeps them, moves them or mixes them.

`ops/routes.py` says what it takes for an axis to be kept. Sizes that a node names in a parameter, such as the target
of a Reshape, are left to the caller who changes them.
"""

from collections.abc import Container
from typing import NamedTuple

from graphlathe.ir import Node, Shape
from graphlathe.ir.dim import product
from graphlathe.ops import facts
from graphlathe.ops.parameters import cuts_of
from graphlathe.ops.routes import Route, Routes, broadcasting
from graphlathe.ops.traits import BROADCAST, ELEMENTWISE, VIEW


class Group(NamedTuple):
    """Neighbouring axes of a view's input, and those of its result that hold the same elements."""

    before: range
    after: range


def routes_of(node: Node) -> Routes | None:
    """None if nothing is known of the op, or of the rank of one of its values."""
    if any(value and value.shape is None for value in (*node.inputs, node.output)):
        return None
    if (rule := facts(node).routes) and (routes := rule(node)):
        return routes
    if node.op in VIEW:
        groups = view_groups(node.inputs[0].dims, node.output.dims)
        kept = {before[0]: after[0] for before, after in groups if len(before) == len(after) == 1}
        return Routes([[kept.get(axis) for axis in range(len(node.inputs[0].dims))]])
    return broadcasting(node) if node.op in ELEMENTWISE else None


def destination(node: Node, operand: int, axis: int, output: int = 0) -> int | None:
    """The axis of an output that an axis of an input becomes, or None if it is mixed."""
    routes = routes_of(node)
    if routes is None or operand >= len(routes.operands):
        return None
    return in_output(routes, output, _follow(routes.operands[operand], axis))


def sources(node: Node, axis: int, output: int = 0) -> dict[int, int]:
    """Which axis of which inputs to cut, to compute only some slices of an output. Empty if that cannot be done.

    An input whose one slice is broadcast is not among them.
    """
    if (routes := routes_of(node)) is None:
        return {}
    is_single = node.outputs[output].dims[axis : axis + 1] == (1,)
    return {
        index: source
        for index, (value, route) in enumerate(zip(node.inputs, routes.operands, strict=False))
        for source, (dim, to) in enumerate(zip(value.dims, route, strict=False))
        if in_output(routes, output, to) == axis and (dim != 1 or is_single)
    }


def names_sizes(node: Node, axes: Container[int]) -> bool:
    """Whether a parameter of a node that is no view ties it to the present size of one of these axes."""
    if node.op == "Slice":
        return (cuts := cuts_of(node)) is None or any(axis in axes for axis in cuts)
    return node.op in BROADCAST or node.has("sizes") or node.has("output_shape")


def in_output(routes: Routes, output: int, axis: int | None) -> int | None:
    """Where an output has a kept axis of the first one, or None if it mixes that axis."""
    if output == 0 or routes.later_outputs is None:
        return axis
    return _follow(routes.later_outputs[output - 1], axis) if output <= len(routes.later_outputs) else None


def view_groups(before: Shape, after: Shape) -> list[Group]:
    """The smallest groups that the dims prove, in order. They tell which axes a view merges or splits.

    An axis of size 1 that comes or goes is a group by itself, with no axis on the other side.
    """
    groups, start, first = [], 0, 0
    while start < len(before) or first < len(after):
        left, right = _next_group(before[start:], after[first:])
        groups.append(Group(range(start, start + left), range(first, first + right)))
        start, first = start + left, first + right
    return groups


def _next_group(before: Shape, after: Shape) -> tuple[int, int]:
    """How many leading axes of each shape belong together."""
    if before[:1] != after[:1] and (1,) in (before[:1], after[:1]):
        return (1, 0) if before[:1] == (1,) else (0, 1)
    counts = ((left, right) for left in range(1, len(before) + 1) for right in range(1, len(after) + 1))
    equal = (count for count in counts if 0 != product(before[: count[0]]) == product(after[: count[1]]))
    return next(equal, (len(before), len(after)))


def _follow(route: Route, axis: int | None) -> int | None:
    return route[axis] if axis is not None and axis < len(route) else None
