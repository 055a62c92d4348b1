"""Comparing two results."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphlathe.ir import Array, Model, dtypes
from graphlathe.options import Options
from graphlathe.report import OutputComparison

_RELATIVE = {dtypes.DOUBLE: 1e-9, dtypes.FLOAT: 2e-4, dtypes.FLOAT16: 1e-2, dtypes.BFLOAT16: 5e-2}
_SCALE_SAMPLE = 4096
_SMALLEST_MASK = 5e3


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None
    atol: float | None
    coarsest: float
    """The relative tolerance of the least precise type that the model computes in."""
    slack: float = 1

    @classmethod
    def of(cls, model: Model, options: Options, also: Iterable[int] = ()) -> "Tolerance":
        computed = {v.dtype for graph in model.graphs() for v in graph.values() if v.producer and not v.const}
        computed.update(also)
        return cls(options.rtol, options.atol, max((_RELATIVE.get(dtype, 0) for dtype in computed), default=0))

    def widened(self, slack: float) -> "Tolerance":
        return replace(self, slack=slack)

    def bounds(self, want: Array) -> tuple[float, float]:
        """rtol and atol. An element may be off by rtol times the sum of its own size and the output's typical size."""
        rtol = max(_RELATIVE[dtypes.from_numpy(want.dtype)], self.coarsest) if self.rtol is None else self.rtol
        return rtol * self.slack, (rtol * _typical_size(want) if self.atol is None else self.atol) * self.slack


def _typical_size(array: Array) -> float:
    """Errors follow the larger elements, but neither a mask nor a few huge columns may hide everything else."""
    flat = array.reshape(-1)
    if flat.size > _SCALE_SAMPLE:  # at random, since a stride could meet one column only
        flat = flat[np.random.default_rng(0).integers(0, flat.size, _SCALE_SAMPLE)]
    sizes = np.abs(flat.astype(np.float64))
    sizes = np.sort(sizes[(sizes > 0) & (sizes < np.finfo(array.dtype).max / 4)])
    gaps = np.flatnonzero((sizes[1:] >= _SMALLEST_MASK) & (sizes[1:] > 100 * sizes[:-1]))
    sizes = sizes[: gaps[0] + 1] if gaps.size else sizes
    if not (count := len(sizes)):
        return 0.0
    return float(min(sizes[count * 99 // 100], 20 * sizes[count // 2], 100 * sizes[count // 4]))


def leaves(result: Any) -> list[Array]:
    """The tensors in an output, which may be a sequence, a map or an empty optional."""
    if isinstance(result, dict):
        return [np.array(list(result)), np.array(list(result.values()), np.float32)]
    if isinstance(result, list):
        return [leaf for item in result for leaf in leaves(item)]
    return [] if result is None else [np.asarray(result)]


def is_informative(results: list[Any]) -> bool:
    """A run whose outputs are all NaN or empty proves nothing."""
    return any(leaf.size and (leaf.dtype.kind != "f" or not np.isnan(leaf).all()) for leaf in leaves(results))


def compare(name: str, want: Any, got: Any, tolerance: Tolerance) -> OutputComparison:
    result = OutputComparison(name=name, max_abs_error=0, max_rel_error=0, rtol=0, atol=0)
    wanted, gotten = leaves(want), leaves(got)
    if len(wanted) != len(gotten):
        result.mismatch = f"it has {len(gotten)} tensors instead of {len(wanted)}"
    for a, b in zip(wanted, gotten, strict=False):
        result.mismatch = result.mismatch or _compare_tensors(a, b, tolerance, result)
    return result


def _compare_tensors(want: Array, got: Array, tolerance: Tolerance, result: OutputComparison) -> str | None:
    if want.shape != got.shape:
        return f"its shape is {list(got.shape)} instead of {list(want.shape)}"
    if want.dtype.kind != got.dtype.kind or (want.dtype != got.dtype and want.dtype.kind != "U"):
        return f"its type is {got.dtype} instead of {want.dtype}"
    if want.dtype.kind != "f":
        wrong = np.count_nonzero(want != got)
        return f"{wrong} of {want.size} elements differ" if wrong else None
    result.rtol, result.atol = tolerance.bounds(want)
    if np.array_equal(want, got):
        return None
    finite = np.isfinite(want) & np.isfinite(got)
    if not finite.all():
        if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
            return "NaN or infinity is in other places"
        want, got = want[finite], got[finite]
    with np.errstate(all="ignore"):
        wide = np.promote_types(want.dtype, np.float32)
        error, size = np.abs(np.subtract(want, got, dtype=wide)), np.abs(want, dtype=wide)
        wrong = np.count_nonzero(error > result.atol + result.rtol * size)
        relative = error / np.maximum(size, max(result.atol, float(np.finfo(wide).tiny)))
    result.max_abs_error = max(result.max_abs_error, _largest(error))
    result.max_rel_error = max(result.max_rel_error, _largest(relative))
    return f"{wrong} of {want.size} elements differ, by up to {result.max_abs_error:.3g}" if wrong else None


def _largest(errors: Array) -> float:
    largest = float(errors.max(initial=0))
    return largest if math.isfinite(largest) else float(np.finfo(errors.dtype).max)  # JSON has no infinity
