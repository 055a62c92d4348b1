"""Gathers that spell out a view, and views that spell out a Gather."""

import math

import numpy as np

from graphlathe.ir import Dim, Node, Shape, Value
from graphlathe.ir.dim import product
from graphlathe.matching.views import reshaped
from graphlathe.ops.parameters import axis_of, vector
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import RuleSet

rule = RuleSet()
_DEEPEST = 8
_SHORTEST_ROW = 16

Strides = list[Dim]
"""Describes an index tensor: each element is the sum of its coordinates times these. Axes of size 1 have 0."""


def _strides(value: Value, depth: int = 0) -> Strides | None:
    node, shape = value.producer, value.shape
    if node is None or shape is None or depth > _DEEPEST:
        return None
    if node.op == "Range":
        step = vector(node.inputs[2])
        return step if vector(node.inputs[0]) == [0] else None
    if node.op in VIEW and (inner := _strides(node.inputs[0], depth + 1)) is not None:
        before = [(dim, stride) for dim, stride in zip(node.inputs[0].shape or (), inner, strict=True) if dim != 1]
        if [dim for dim, _ in before] != [dim for dim in shape if dim != 1]:
            return None
        return [0 if dim == 1 else before.pop(0)[1] for dim in shape]
    if node.op == "Expand":
        return _broadcast(node.inputs[0], shape, depth)
    if node.op == "Add":
        a, b = (_broadcast(operand, shape, depth) for operand in node.inputs)
        return None if a is None or b is None else [x + y for x, y in zip(a, b, strict=True)]
    for x, other in (node.inputs, node.inputs[::-1]) if node.op == "Mul" else ():
        if len(factor := vector(other) or []) == 1 and (inner := _broadcast(x, shape, depth)) is not None:
            return [stride * factor[0] for stride in inner]
    return None


def _broadcast(value: Value, shape: Shape, depth: int) -> Strides | None:
    strides, own = _strides(value, depth + 1), value.shape
    if strides is None or own is None:
        return None
    # A dim that is not proven equal may be a 1 that is stretched.
    if any(dim != 1 and dim != wanted for dim, wanted in zip(own[::-1], shape[::-1], strict=False)):
        return None
    return [0] * (len(shape) - len(own)) + [0 if dim == 1 else stride for dim, stride in zip(own, strides, strict=True)]


def _counts_up(strides: Strides | None, shape: Shape) -> bool:
    """Whether the elements are 0, 1, 2, … in order."""
    wanted = [product(shape[axis + 1 :]) for axis in range(len(shape))]
    return strides is not None and all(a == b or dim == 1 for a, b, dim in zip(strides, wanted, shape, strict=True))


@rule("Gather")
def gather_in_order_as_reshape(node: Node, build: Builder) -> Value | None:
    """Gather(x, indices) = Reshape(x), if Ranges make the indices count through the whole axis"""
    x, indices, axis = *node.inputs, axis_of(node)
    if x.shape is None or indices.shape is None or axis is None or product(indices.shape) != x.shape[axis]:
        return None
    if not _counts_up(_strides(indices), indices.shape):
        return None
    view = x.made_by(*VIEW)
    return reshaped(build, x, node.output.shape) or reshaped(build, view.inputs[0] if view else x, node.output.shape)


@rule("GatherND")
def gather_grid_as_reshape(node: Node, build: Builder) -> Value | None:
    """GatherND(x, Concat(grids)) = Reshape(x), if each grid is a Range over one whole axis of x, in order"""
    x, stack = node.inputs[0], node.inputs[1].made_by("Concat")
    if (
        not (stack and x.shape and (grid := stack.output.shape))
        or node.attr("batch_dims")
        or axis_of(stack) != len(grid) - 1
    ):
        return None
    axes = [axis for axis, dim in enumerate(grid[:-1]) if dim != 1]
    if [grid[axis] for axis in axes] != list(x.shape[: len(stack.inputs)]) or len(stack.inputs) != grid[-1]:
        return None
    for part, own in zip(stack.inputs, axes, strict=False):
        if _strides(part) != [int(axis == own) for axis in range(len(grid))]:
            return None
    return reshaped(build, x, node.output.shape)


@rule("Reshape")
def repeat_as_gather(node: Node, build: Builder) -> Value | None:
    """Reshape(Expand(Unsqueeze(x))) = Gather(x, [0, 0, 1, 1, …]), which is how grouped heads are repeated"""
    expand = node.inputs[0].made_for_one_by("Expand")
    spread = expand and expand.inputs[0].made_for_one_by(*VIEW)
    if not (expand and spread and (shape := (x := spread.inputs[0]).shape) and (wide := expand.output.shape)):
        return None
    for axis, count in enumerate(shape[:-1]) if len(wide) == len(shape) + 1 else ():
        before, times, after = shape[:axis], wide[axis + 1], shape[axis + 1 :]
        is_spelled = (spread.output.shape, wide) == ((*before, count, 1, *after), (*before, count, times, *after))
        if is_spelled and isinstance(count, int) and isinstance(times, int) and 0 < count * times <= 1024:
            # Gather copies row by row, which is slow for short rows.
            has_long_rows = math.prod(dim for dim in after if isinstance(dim, int)) >= _SHORTEST_ROW
            if has_long_rows and node.output.shape == (*before, count * times, *after):
                return build.op("Gather", x, np.arange(count).repeat(times), axis=axis)
    return None
