"""Comparing two results element by element."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphlathe.ir import Array, Graph, Model, Value, dtypes
from graphlathe.ops.traits import SELECTS, SHAPE_ONLY
from graphlathe.report import INFINITE, OutputComparison

_RELATIVE = {dtypes.DOUBLE: 1e-9, dtypes.FLOAT: 2e-4, dtypes.FLOAT16: 1e-2, dtypes.BFLOAT16: 5e-2}
_SCALE_SAMPLE = 4096
_SMALLEST_MASK = 5e3
_LARGEST_LOGIT = 5
_SMALLEST_HALF = float(np.finfo(np.float16).tiny)


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None
    atol: float | None
    coarsest: float
    """The relative tolerance of the least precise type that computes the value."""
    slack: float = 1
    is_exponential: bool = False
    """If so, the absolute error of a logit has become the value's relative one."""
    least_atol: float = 0

    def with_types(self, types: Iterable[int]) -> "Tolerance":
        return replace(self, coarsest=max([self.coarsest, *(_RELATIVE.get(dtype, 0) for dtype in types)]))

    def widened(self, slack: float) -> "Tolerance":
        return replace(self, slack=slack)

    def bounds(self, want: Array) -> tuple[float, float]:
        """rtol and atol. An element may be off by rtol times the sum of its own size and the output's typical size."""
        rtol, size = max(_RELATIVE[dtypes.from_numpy(want.dtype)], self.coarsest), _typical_size(want)
        if self.is_exponential and size and rtol <= _RELATIVE[dtypes.FLOAT]:
            rtol *= min(max(1, abs(math.log(size))), _LARGEST_LOGIT)
        elif self.is_exponential and rtol > _RELATIVE[dtypes.FLOAT]:  # beside a 1, float16 has no digits for less
            size = max(size, _SMALLEST_HALF * min(1.0, float(np.nanmax(want, initial=0))))
        rtol = rtol if self.rtol is None else self.rtol
        return rtol * self.slack, (max(rtol * size, self.least_atol) if self.atol is None else self.atol) * self.slack


def is_exponential(value: Value) -> bool:
    """Whether it holds probabilities or other powers of e, also where a Softmax is spelled out."""
    while (node := value.producer) and (node.op in SELECTS or node.op in ("Div", "Identity")):
        value = node.inputs[0]
    operands = node.inputs if node and node.op == "Mul" else [value]
    return any(operand.made_by("Exp", "Sigmoid", "Softmax") for operand in operands) and (
        len(operands) == 1 or any(operand.made_by("Reciprocal") for operand in operands)
    )


def coarsest_types(model: Model, rounded: Mapping[str, int] | None = None) -> dict[Value, int]:
    """For each value of the main graph, the least precise float type that has a share in it.

    `rounded` gives a type for each input whose numbers were rounded to it.
    """
    found: dict[Value, int] = {}
    inner: dict[Graph, int] = {}

    def coarsest(types: Iterable[int]) -> int:
        return max(types, key=lambda dtype: _RELATIVE.get(dtype, 0), default=0)

    def walk(graph: Graph) -> int:
        if graph not in inner:
            for node in graph.nodes:
                within = map(walk, filter(None, (*node.bodies, model.callee(node))))
                read = () if node.op in SHAPE_ONLY else (found.get(value, 0) for value in node.inputs)
                earlier = coarsest([*within, *read])
                found.update((v, coarsest([earlier, 0 if v.const else v.dtype])) for v in node.outputs if v)
            inner[graph] = coarsest(found.get(endpoint.value, 0) for endpoint in graph.outputs)
        return inner[graph]

    found.update((value, (rounded or {}).get(value.name, 0)) for value in model.graph.inputs)
    walk(model.graph)
    return found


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
        if result and all(isinstance(row, dict) and list(row) == list(result[0]) for row in result):
            return [np.array(list(result[0])), np.array([list(row.values()) for row in result], np.float32)]
        return [leaf for item in result for leaf in leaves(item)]
    return [] if result is None else [np.asarray(result)]


def is_informative(results: list[Any]) -> bool:
    """A run whose outputs are all NaN or empty proves nothing."""
    return any(leaf.size and (leaf.dtype.kind != "f" or not np.isnan(leaf).all()) for leaf in leaves(results))


def misfit(want: Any, got: Any) -> str | None:
    """Why two outputs cannot be close by any measure."""
    wanted, gotten = leaves(want), leaves(got)
    if len(wanted) != len(gotten):
        return f"it has {len(gotten)} tensors instead of {len(wanted)}"
    return next(filter(None, map(_misfit_of_tensors, wanted, gotten)), None)


def _misfit_of_tensors(want: Array, got: Array) -> str | None:
    if want.shape != got.shape:
        return f"its shape is {list(got.shape)} instead of {list(want.shape)}"
    if want.dtype.kind != got.dtype.kind or (want.dtype != got.dtype and want.dtype.kind != "U"):
        return f"its type is {got.dtype} instead of {want.dtype}"
    if want.dtype.kind == "f":
        is_odd = ~(np.isfinite(want) & np.isfinite(got))
        if is_odd.any() and not np.array_equal(want[is_odd], got[is_odd], equal_nan=True):
            return "NaN or infinity is in other places"
    return None


def compare(name: str, want: Any, got: Any, tolerance: Tolerance) -> OutputComparison:
    result = OutputComparison(name=name, max_abs_error=0, max_rel_error=0, rtol=0, atol=0, mismatch=misfit(want, got))
    if result.mismatch:
        result.max_abs_error = result.max_rel_error = INFINITE
        return result
    wanted = leaves(want)
    if wrong := sum(_count_wrong(a, b, tolerance, result) for a, b in zip(wanted, leaves(got), strict=True)):
        size = f", by up to {result.max_abs_error:.3g}" if wanted[-1].dtype.kind in "fiu" else ""
        result.mismatch = f"{wrong} of {sum(array.size for array in wanted)} elements differ{size}"
    return result


def _count_wrong(want: Array, got: Array, tolerance: Tolerance, result: OutputComparison) -> int:
    """Also notes the largest errors in the result."""
    is_float = want.dtype.kind == "f"
    if is_float:
        result.rtol, result.atol = tolerance.bounds(want)
    if np.array_equal(want, got):
        return 0
    wrong = np.count_nonzero(want != got)
    if want.dtype.kind not in "fiu":
        result.max_abs_error = result.max_rel_error = 1
        return int(wrong)
    if is_float and not (finite := np.isfinite(want)).all():
        want, got = want[finite], got[finite]
    with np.errstate(all="ignore"):
        wide = np.promote_types(want.dtype, np.float32)
        error, size = np.abs(np.subtract(want, got, dtype=wide)), np.abs(want, dtype=wide)
        relative = error / np.maximum(size, max(result.atol, float(np.finfo(wide).tiny)) if is_float else 1)
        wrong = np.count_nonzero(error > result.atol + result.rtol * size) if is_float else wrong
    result.max_abs_error = max(result.max_abs_error, _largest(error), 0 if is_float else 1)
    result.max_rel_error = max(result.max_rel_error, _largest(relative))
    return int(wrong)


def _largest(errors: Array) -> float:
    largest = float(errors.max(initial=0))
    return largest if math.isfinite(largest) else INFINITE
