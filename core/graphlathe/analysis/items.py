"""Shape values: following the elements of small integer tensors, as dims."""

import math
from collections.abc import Callable

import numpy as np

from graphlathe.analysis.evaluate import run_kernel
from graphlathe.ir import Array, Dim, Node, Tensor, Value, dtypes
from graphlathe.ir.dim import (
    differ,
    is_size_arithmetic,
    product,
    unknown_number,
    weight,
)
from graphlathe.ops import facts
from graphlathe.ops.parameters import MOST_ITEMS, items_of, reduced_axes, shape_window, static_shape
from graphlathe.ops.traits import REDUCTION, SHAPE_ARITHMETIC, SHAPE_ONLY

HEAVIEST_DIM = 32
_MOST_UNKNOWN_ITEMS = 8
_LARGEST_INT32_FACTOR = 1 << 12


def follow_items(node: Node) -> bool:
    """Give integer and bool outputs their items where they can have any. Returns whether that told us something new."""
    shapes = [static_shape(value) for value in node.outputs]
    if any(shape is None or math.prod(shape) > MOST_ITEMS for shape in shapes):
        return False
    results = _compute(node) if node.op in SHAPE_ARITHMETIC else None
    changed = False
    for index, value in enumerate(node.outputs):
        if results is not None and all(_fits(item, value.dtype) for item in results[index].flat):
            changed |= assign_items(value, results[index].reshape(shapes[index]))
        else:
            invent_items(value)
    return changed


def assign_items(value: Value, items: Array) -> bool:
    old = items_of(value)
    if old is not None and old.tolist() == items.tolist():
        return False
    value.items = items
    if all(isinstance(item, int) for item in items.flat):
        value.const = Tensor.of(items.astype(dtypes.to_numpy(value.dtype)))
    return True


def invent_items(value: Value) -> None:
    """Name the elements of a short integer vector, so that a Concat with it is known in its other places."""
    shape = static_shape(value)
    is_short = shape is not None and len(shape) <= 1 and 0 < math.prod(shape) <= _MOST_UNKNOWN_ITEMS
    if shape is not None and is_short and value.dtype == dtypes.INT64 and items_of(value) is None:
        value.items = np.array([unknown_number() for _ in range(math.prod(shape))], object).reshape(shape)


def _fits(item: Dim | None, dtype: int) -> bool:
    if isinstance(item, int):
        return dtype == dtypes.BOOL or -(2 ** (dtypes.bits(dtype) - 1)) <= item < 2 ** (dtypes.bits(dtype) - 1)
    if item is None or weight(item) > HEAVIEST_DIM:
        return False
    return dtype == dtypes.INT64 or is_size_arithmetic(item, _LARGEST_INT32_FACTOR)


def _compute(node: Node) -> list[Array] | None:
    op, first = node.op, node.inputs[0]
    if op in SHAPE_ONLY:
        if first.shape is None:
            return None
        return [np.array(shape_window(node, first.shape) if op == "Shape" else product(first.shape), object)]
    arrays = [items_of(value) for value in node.inputs[: 1 if op == "CastLike" else None]]
    given = [array for array in arrays if array is not None]
    if len(given) != sum(map(bool, node.inputs[: len(arrays)])):
        return None
    if move := facts(node).move:
        results = run_kernel(move, node, arrays)
        return results and [result.astype(object) for result in results]
    if op == "Range":
        count = (static_shape(node.output) or (0,))[0]
        return [np.array([given[0].item() + given[2].item() * index for index in range(count)], object)]
    if not all(is_size_arithmetic(item) for array in given for item in array.flat):
        return None  # data may overflow
    function: Callable[..., Dim | None] = facts(node).on_dims or (
        _to_bool if node.output.dtype == dtypes.BOOL else _to_integer
    )
    if op in REDUCTION:
        is_whole = reduced_axes(node) == list(range(given[0].ndim))
        return [np.array(function(given[0].flat), object)] if is_whole else None
    computed = [function(*items) for items in zip(*(array.flat for array in np.broadcast_arrays(*given)), strict=True)]
    return [np.array([item if item is None or is_size_arithmetic(item) else None for item in computed], object)]


def _to_bool(item: Dim) -> bool | None:
    return True if differ(item, 0) else False if item == 0 else None


def _to_integer(item: Dim) -> Dim:
    return item + 0
