"""Computing new weights under the laws: in float64, without overflow or flushing, and without growing the file."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphlathe.analysis.purity import may_be_training
from graphlathe.ir import Array, Node, Value, dtypes
from graphlathe.matching.arithmetic import leaves_shape, orders
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.insertion import freed_bytes

AFFINE_OPS = ("Add", "BatchNormalization", "Div", "Mul", "Sub")
NO_PLAIN_BIAS = "the bias is computed, or so large that it rounds"
"""The reason to give where `is_plain_bias` says no."""
_ONE, _ZERO = np.ones(()), np.zeros(())
_MOST_COEFFICIENTS = 1 << 20
_MANY = 1 << 14
_EXTREME = 2.0**60
_LARGEST_SHIFT = {dtypes.FLOAT16: 8, dtypes.FLOAT: 256, dtypes.DOUBLE: 1 << 16}


class Affine(NamedTuple):
    """x·scale + shift, with float64 arrays that broadcast against x without changing its shape."""

    x: Value
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def is_extreme(self) -> bool:
        """Whether the scale may well overflow, or flush to zero, what it is applied to."""
        size = np.abs(self.scale)
        return bool(((size > _EXTREME) | ((size > 0) & (size < 1 / _EXTREME))).any())

    def then(self, outer: "Affine") -> "Affine | None":
        """Both in turn as one, unless that needs larger constants or loses digits that the two steps keep."""
        carried = self.shift * outer.scale
        scale, shift = np.asarray(self.scale * outer.scale), np.asarray(carried + outer.shift)
        if max(scale.size, shift.size) > max(array.size for array in (*self[1:], *outer[1:])):
            return None
        size, growth = np.abs(self.scale), np.abs(outer.scale)
        # The first step may overflow or flush to zero, and the second would not bring that back.
        undoes_extreme = ((size > _EXTREME) & (growth < 1)) | ((size > 0) & (size < 1 / _EXTREME) & (growth > 1))
        return Affine(self.x, scale, shift) if is_modest(carried, self.x.dtype) and not undoes_extreme.any() else None

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """Scale and shift as vectors or single numbers, if they vary along this axis alone."""
        rank = self.x.rank
        if axis >= 0 and (rank is None or axis >= rank):
            return None
        from_end = axis if axis < 0 else axis - (rank or 0)
        for array in (self.scale, self.shift):
            if array.size != (array.shape[from_end] if array.ndim >= -from_end else 1):
                return None
        return self.scale.reshape(-1), self.shift.reshape(-1)


def is_modest(shift: Array, dtype: int) -> bool:
    """Whether a shift may be moved. A large one may be there to cancel, as in (x - 10⁶)·2, or to round."""
    return bool(np.abs(shift).max(initial=0) <= _LARGEST_SHIFT[dtype])


def swallows_digits(shift: Array, dtype: int) -> bool:
    """Whether adding a shift rounds away much of an ordinary number, so that the order of additions shows."""
    sizes = np.abs(shift)
    return bool(((sizes > _LARGEST_SHIFT[dtype] ** 2) & (sizes < np.inf)).any())


def is_plain_bias(bias: Value) -> bool:
    """Whether a bias is absent, or a constant that other shifts may join."""
    return not bias or (bias.const is not None and not swallows_digits(bias.const.array(), bias.dtype))


def wide(value: Value) -> Array:
    assert value.const is not None
    return value.const.array().astype(np.float64)


def as_affine(node: Node | None) -> Affine | None:
    if node is None or node.op not in AFFINE_OPS or node.output.dtype not in dtypes.FLOATS:
        return None
    affine = _batch_norm(node) if node.op == "BatchNormalization" else _arithmetic(node)
    if affine is None or not (np.isfinite(affine.scale).all() and np.isfinite(affine.shift).all()):
        return None
    return None if swallows_digits(affine.shift, node.output.dtype) else affine


def _arithmetic(node: Node) -> Affine | None:
    a, b = node.inputs
    for x, other in [(a, b), (b, a)] if node.op == "Sub" else orders(node):
        if other.const and 0 < other.const.size <= _MOST_COEFFICIENTS and leaves_shape(x, other, node.output):
            c = wide(other)
            if node.op in ("Mul", "Div"):
                return Affine(x, c if node.op == "Mul" else np.asarray(1 / c), _ZERO)
            if node.op == "Add":
                return Affine(x, _ONE, c)
            return Affine(x, _ONE, np.asarray(-c)) if x is a else Affine(x, np.asarray(-_ONE), c)
    return None


def _batch_norm(node: Node) -> Affine | None:
    x, *parameters = node.inputs
    if may_be_training(node) or node.attr("spatial") == 0 or x.shape is None or len(x.shape) < 2:
        return None
    if not all(value.const and value.rank == 1 and value.shape == parameters[0].shape for value in parameters):
        return None
    gamma, beta, mean, variance = (wide(value).reshape(-1, *[1] * (len(x.shape) - 2)) for value in parameters)
    scale = gamma / np.sqrt(variance + node.attr("epsilon"))
    return Affine(x, scale, beta - mean * scale)


def scaled(weight: Array, scale: Array, dtype: int) -> Array | None:
    """weight·scale, rounded once. None if it overflows, flushes to zero, or keeps few digits in its type."""
    result = np.empty(np.broadcast_shapes(weight.shape, scale.shape), dtypes.to_numpy(dtype))
    is_large_float = weight.size > _MANY and weight.dtype == result.dtype == np.float32
    try:
        with np.errstate(over="raise", under="raise", invalid="ignore"):
            if is_large_float and ((narrow := scale.astype(np.float32)) == scale).all():
                np.multiply(weight, narrow, out=result)  # the same bits, several times faster
            else:
                np.multiply(weight, scale, out=result, dtype=np.float64, casting="same_kind")
    except FloatingPointError:
        with np.errstate(all="ignore"):
            np.multiply(weight, scale, out=result, dtype=np.float64, casting="same_kind")
        is_flushed = ((result == 0) & (weight != 0) & (scale != 0)).any()
        if is_flushed or not np.finfo(result.dtype).tiny <= np.abs(result).max() < np.inf:
            return None
    return result


def narrowed(array: Array, dtype: int) -> Array | None:
    """Computed numbers in their type. None if one is not finite, since (x + t)·∞ is not x·∞ + t·∞."""
    return scaled(np.asarray(array), _ONE, dtype) if np.isfinite(array).all() else None


def may_rewrite(build: Builder, weight: Value, readers: Iterable[Node]) -> bool:
    """Whether a float weight can be changed for these readers without storing it twice."""
    tensor = weight.const
    if tensor is None or tensor.dtype not in dtypes.FLOATS or not tensor.size:
        return False
    return tensor.size < build.fold_limit or freed_bytes([weight], readers) > 0
