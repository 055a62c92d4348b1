"""Index tensors that are grids."""

import math
from collections.abc import Sequence

import numpy as np

from graphlathe.ir import Array, Dim, Node, Shape, Value, dtypes
from graphlathe.ir.dim import product
from graphlathe.ops.parameters import axis_of, static_shape, vector
from graphlathe.ops.traits import VIEW

_DEEPEST = 8
_MOST_INDICES = 1 << 24

Strides = list[Dim]
"""Describes an index tensor: each element is the sum of its coordinates times these. Axes of size 1 have 0."""


def strides_of(value: Value, depth: int = 0) -> Strides | None:
    node, shape = value.producer, value.shape
    if value.const and value.dtype in dtypes.INTEGERS and value.const.size <= _MOST_INDICES:
        return _constant_strides(value.const.array())
    if node is None or shape is None or depth > _DEEPEST:
        return None
    if node.op == "Range":
        step = vector(node.inputs[2])
        return step if vector(node.inputs[0]) == [0] else None
    if node.op in VIEW and (inner := strides_of(node.inputs[0], depth + 1)) is not None:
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
    strides, own = strides_of(value, depth + 1), value.shape
    if strides is None or own is None:
        return None
    # A dim that is not proven equal may be a 1 that is stretched.
    if any(dim != 1 and dim != wanted for dim, wanted in zip(own[::-1], shape[::-1], strict=False)):
        return None
    return [0] * (len(shape) - len(own)) + [0 if dim == 1 else stride for dim, stride in zip(own, strides, strict=True)]


def counts_up(strides: Strides | None, shape: Shape) -> bool:
    """Whether the elements are 0, 1, 2, … in order."""
    wanted = [product(shape[axis + 1 :]) for axis in range(len(shape))]
    return strides is not None and all(a == b or dim == 1 for a, b, dim in zip(strides, wanted, shape, strict=True))


def reads_in_order(node: Node) -> bool:
    """Whether a Gather or a GatherND puts out each element of its data once, and in order."""
    x, indices = node.inputs
    if x.shape is None or indices.shape is None:
        return False
    if node.op == "Gather":
        axis = axis_of(node)
        return (
            axis is not None
            and product(indices.shape) == x.shape[axis]
            and counts_up(strides_of(indices), indices.shape)
        )
    grid, planes = indices.shape[:-1], _coordinate_strides(indices)
    axes = [axis for axis, dim in enumerate(grid) if dim != 1]
    if node.attr("batch_dims") or not planes or [grid[axis] for axis in axes] != list(x.shape[: len(planes)]):
        return False
    return planes == [[int(axis == own) for axis in range(len(grid) + 1)] for own in axes]


def _coordinate_strides(indices: Value) -> list[Strides | None]:
    """Those of each coordinate in the indices of a GatherND."""
    if indices.const and 0 < indices.const.size <= _MOST_INDICES:
        array = indices.const.array()
        return [_constant_strides(plane) for plane in np.split(array, array.shape[-1], -1)]
    stack = indices.made_by("Concat")
    is_stack = stack and axis_of(stack) == len(indices.dims) - 1 and len(stack.inputs) == indices.dims[-1]
    return list(map(strides_of, stack.inputs)) if stack and is_stack else []


def range_in(value: Value, length: Dim) -> Value | None:
    """A Range of 0, 1, 2, … with this length, among what an index tensor is made of."""
    values = [value]
    for _ in range(_DEEPEST):
        if found := [v for v in values if v.shape == (length,) and v.made_by("Range") and strides_of(v) == [1]]:
            return found[0]
        values = [x for v in values if (node := v.made_by("Add", "Concat", "Expand", *VIEW)) for x in node.inputs]
    return None


def _constant_strides(array: Array) -> Strides | None:
    if not array.size:
        return None
    steps = [int(np.take(array, 1, axis).flat[0]) if size > 1 else 0 for axis, size in enumerate(array.shape)]
    places: Sequence[Array] = np.indices(array.shape, sparse=True)
    grid = sum(step * line for step, line in zip(steps, places, strict=True))
    return list(steps) if np.array_equal(array, grid) else None


def _lazy_constant(value: Value, depth: int = 0) -> Array | None:
    """The content of a constant whose broadcast was too large to be folded."""
    if value.const:
        return value.const.array()
    node, shape = value.made_by("Expand", *VIEW), static_shape(value)
    if not (node and shape and math.prod(shape) <= _MOST_INDICES and depth < _DEEPEST):
        return None
    inner = _lazy_constant(node.inputs[0], depth + 1)
    return None if inner is None else np.broadcast_to(inner, shape) if node.op == "Expand" else inner.reshape(shape)


def grid_lines(indices: Value) -> list[list[int]] | None:
    """For the constant indices of a ScatterND that are a grid: the places that it has on each axis."""
    stack = indices.made_by("Concat")
    if indices.const:
        planes: list[Array | None] = list(np.moveaxis(indices.const.array(), -1, 0))
    elif stack and axis_of(stack) == len(indices.dims) - 1 and len(stack.inputs) == indices.dims[-1]:
        planes = [None if (part := _lazy_constant(value)) is None else part[..., 0] for value in stack.inputs]
    else:
        return None
    lines = []
    for axis, plane in enumerate(planes):
        if plane is None or plane.ndim != len(planes) or not plane.size:
            return None
        line = plane[tuple(slice(None) if other == axis else slice(1) for other in range(plane.ndim))]
        if not (plane == line).all():
            return None
        lines.append(line.ravel().tolist())
    return lines
