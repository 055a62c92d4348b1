"""Shape values: following the elements of small integer tensors, as dims."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphlathe.analysis.evaluate import run_kernel
from graphlathe.analysis.numpy_ops import MOVEMENT
from graphlathe.analysis.parameters import MOST_ITEMS, items_of, reduced_axes, shape_window, static_shape
from graphlathe.ir import Array, Dim, Node, Tensor, Value, dtypes
from graphlathe.ir.dim import (
    at_least,
    differ,
    divide_exactly,
    floordiv,
    is_size_arithmetic,
    maximum,
    minimum,
    product,
    unknown_number,
    weight,
)

HEAVIEST_DIM = 32
_MOST_UNKNOWN_ITEMS = 8
_LARGEST_INT32_FACTOR = 1 << 12


def _decide(holds: bool, fails: bool) -> bool | None:
    return True if holds else False if fails else None


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Integer Div truncates, which is floor division only for sizes and for exact quotients."""
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    return floordiv(a, b) if b != 0 and at_least(a, 0) and at_least(b, 0) else None


def _modulo(a: Dim, b: Dim) -> Dim | None:
    return a - floordiv(a, b) * b if isinstance(b, int) and b > 0 and at_least(a, 0) else None


_ON_EACH: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: maximum(a, -a),
    "Add": operator.add,
    "And": operator.and_,
    "Div": _divide,
    "Equal": lambda a, b: _decide(a == b, differ(a, b)),
    "Greater": lambda a, b: _decide(at_least(a, b + 1), at_least(b, a)),
    "GreaterOrEqual": lambda a, b: _decide(at_least(a, b), at_least(b, a + 1)),
    "Less": lambda a, b: _decide(at_least(b, a + 1), at_least(a, b)),
    "LessOrEqual": lambda a, b: _decide(at_least(b, a), at_least(a, b + 1)),
    "Max": lambda *dims: reduce(maximum, dims),
    "Min": lambda *dims: reduce(minimum, dims),
    "Mod": _modulo,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.not_,
    "Or": operator.or_,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition else b,
}
_REDUCERS: dict[str, Callable[[Any], Dim]] = {"ReduceProd": product, "ReduceSum": sum}

SHAPE_ARITHMETIC = frozenset({*MOVEMENT, *_ON_EACH, *_REDUCERS, "Cast", "CastLike", "Range", "Shape", "Size"})
"""The ops through which dims are followed."""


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
    if op in ("Shape", "Size"):
        if first.shape is None:
            return None
        return [np.array(shape_window(node, first.shape) if op == "Shape" else product(first.shape), object)]
    arrays = [items_of(value) for value in node.inputs[: 1 if op == "CastLike" else None]]
    given = [array for array in arrays if array is not None]
    if len(given) != sum(map(bool, node.inputs[: len(arrays)])):
        return None
    if op in MOVEMENT:
        results = run_kernel(MOVEMENT[op], node, arrays)
        return results and [result.astype(object) for result in results]
    if op == "Range":
        count = (static_shape(node.output) or (0,))[0]
        return [np.array([given[0].item() + given[2].item() * index for index in range(count)], object)]
    if not all(is_size_arithmetic(item) for array in given for item in array.flat):
        return None  # data may overflow
    if op in _REDUCERS:
        is_whole = reduced_axes(node) == list(range(given[0].ndim))
        return [np.array(_REDUCERS[op](given[0].flat), object)] if is_whole else None
    function = _ON_EACH.get(op) or (_to_bool if node.output.dtype == dtypes.BOOL else _to_integer)
    computed = [function(*items) for items in zip(*(array.flat for array in np.broadcast_arrays(*given)), strict=True)]
    return [np.array([item if item is None or is_size_arithmetic(item) else None for item in computed], object)]


def _to_bool(item: Dim) -> bool | None:
    return _decide(differ(item, 0), item == 0)


def _to_integer(item: Dim) -> Dim:
    return item + 0
