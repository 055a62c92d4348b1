"""Finding the parts of an output that have scales of their own, so that a loud part cannot hide a quiet one.

The graph shows some, as the operands of a Concat. The original's numbers show others: channels that are far louder than
the rest, and the fills of a mask.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphlathe.ir import Array, Node, Value
from graphlathe.ir.dim import product
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.ops.traits import UNARY, VIEW

_MOST_OPERANDS = 16
"""A Concat of more is a stack of like things, such as time steps."""
_GAP = 8
_LEAST_SHARE = 0.05
"""Fewer quiet channels than this are dead ones."""
_ROUNDING_NOISE = 1e-7
_SMALLEST_FILL, _FILL_GAP = 6, 4
"""As powers of two: a fill is at least 32, and at least 16 times as large as all ordinary elements."""
_MOST_NAMED_RANGES = 3


@dataclass(frozen=True)
class Part:
    cuts: tuple[tuple[int, slice | Array], ...] = ()
    """Axes, and what is taken of each in turn."""
    fills_from: float = math.inf
    """The size from which on an element is a mask's fill."""
    is_fills: bool = False

    def of(self, array: Array) -> Array:
        for axis, taken in self.cuts:
            array = array[(*[slice(None)] * axis, taken)]
        return array

    def pick(self, want: Array, got: Array) -> tuple[Array, Array]:
        want, got = self.of(want), self.of(got)
        if self.fills_from == math.inf:
            return want, got
        chosen = (np.abs(want, dtype=np.float64) >= self.fills_from) == self.is_fills
        return want[chosen], got[chosen]

    @property
    def label(self) -> str:
        indices = "".join(f"[{':, ' * axis}{_spelled(taken)}]" for axis, taken in self.cuts)
        return f"{indices} mask fills".lstrip() if self.is_fills else indices


def _spelled(taken: slice | Array) -> str:
    if isinstance(taken, slice):
        return f"{taken.start}:{taken.stop or ''}"
    runs = np.split(taken, np.flatnonzero(np.diff(taken) > 1) + 1)
    named = " and ".join(f"{run[0]}:{run[-1] + 1}" for run in runs[:_MOST_NAMED_RANGES])
    return f"{named} and more" if len(runs) > _MOST_NAMED_RANGES else named


def parts_of(value: Value | None, arrays: Sequence[Array]) -> list[Part]:
    """`arrays` are what the original gave for the value in all runs."""
    has_its_rank = value is not None and all(array.ndim == value.rank for array in arrays)
    parts = []
    for joined in (value and has_its_rank and _joined_parts(value)) or [Part()]:
        for part in _by_loudness(joined, list(map(joined.of, arrays))):
            threshold = fill_threshold(list(map(part.of, arrays)))
            parts.append(replace(part, fills_from=threshold))
            parts += [replace(part, fills_from=threshold, is_fills=True)] * (threshold < math.inf)
    return parts


def _joined_parts(value: Value) -> list[Part]:
    """The operands of the Concat that makes the value, wherever later views have put its axis."""
    later: list[Node] = []
    while (node := value.producer) and (node.op in UNARY | VIEW or node.op in ("Cast", "Transpose")):
        later.append(node)
        value = node.inputs[0]
    if not (concat := value.made_by("Concat")) or len(concat.inputs) > _MOST_OPERANDS:
        return []
    if (axis := axis_of(concat)) is None or any(operand.shape is None for operand in concat.inputs):
        return []
    sizes = [operand.dims[axis] for operand in concat.inputs]
    for node in reversed(later):
        if (axis := _axis_after(node, axis)) is None:
            return []
    # Parts behind one of a dynamic size are counted from the end.
    front = list(itertools.takewhile(lambda size: isinstance(size, int), sizes))
    back = sizes[len(front) + 1 :]
    if not all(isinstance(size, int) for size in back):
        return []
    borders = [0, *itertools.accumulate(front)]
    if len(front) < len(sizes):
        borders += [-sum(back[n:]) or None for n in range(len(back) + 1)]  # type: ignore[misc]
    return [Part(((axis, slice(*ends)),)) for ends in itertools.pairwise(borders) if ends[0] is not None]


def _axis_after(node: Node, axis: int) -> int | None:
    if node.op == "Transpose":
        return perm.index(axis) if (perm := perm_of(node)) else None
    old, new = node.inputs[0].dims, node.output.dims
    places = (n for n, dim in enumerate(new) if old and dim == old[axis] and product(new[:n]) == product(old[:axis]))
    return next(places, None)


def _by_loudness(whole: Part, arrays: Sequence[Array]) -> Iterator[Part]:
    """Splits along the axis whose slices fall into the most distant groups. Probabilities share one scale."""
    arrays = [array for array in arrays if array.size]
    ranks = {array.ndim for array in arrays}
    best: tuple[float, int, list[Array]] = (0, 0, [])
    if len(ranks) == 1 and not all(array.min() >= 0 and array.max() <= 1 for array in arrays):
        axes = [n for n in range(min(ranks)) if {array.shape[n] for array in arrays} == {arrays[0].shape[n]} - {1}]
        for axis, energies in zip(axes, _energies(arrays, axes), strict=True):
            count = sum(array.size for array in arrays) // len(energies)
            gap, groups = _groups(np.sqrt(energies), _GAP ** (1 + 1 / count))  # few numbers differ much by chance
            best = max(best, (gap, axis, groups), key=lambda found: found[0])
    _, axis, groups = best
    yield from [Part((*whole.cuts, (axis, group))) for group in groups] or [whole]


def _energies(arrays: Sequence[Array], axes: list[int]) -> list[Array]:
    """For each axis, the sum of the squares in each slice along it."""
    totals = [np.zeros(arrays[0].shape[axis]) for axis in axes]
    for array in arrays if axes else ():
        squares = np.square(array, dtype=np.float64)
        squares[~np.isfinite(squares)] = 0
        for axis, total in zip(axes, totals, strict=True):
            total += squares.sum(tuple(n for n in range(array.ndim) if n != axis))
    return totals


def _groups(loudness: Array, least_gap: float) -> tuple[float, list[Array]]:
    """The widest gap, and the indices between any two gaps. Silent slices stay with the quietest group."""
    order = np.argsort(loudness, kind="stable")
    ranked = loudness[order]
    first = int(np.searchsorted(ranked, ranked[-1] * _ROUNDING_NOISE, "right"))
    gaps = ranked[first + 1 :] / ranked[first:-1]
    borders = [n + 1 for n in np.flatnonzero(gaps >= least_gap) if n + 1 >= _LEAST_SHARE * len(ranked)]
    if not borders:
        return 0, []
    groups = map(np.sort, np.split(order, [first + n for n in borders]))
    return float(max(gaps[n - 1] for n in borders)), sorted(groups, key=lambda group: group[0])


def fill_threshold(arrays: Sequence[Array]) -> float:
    """The size from which on elements stand far above all ordinary ones, or infinity if none do."""
    exponents: set[int] = set()
    if any(not np.abs(array).max(initial=0) < 2 ** (_SMALLEST_FILL - 1) for array in arrays):
        for array in arrays:
            sizes = array[np.isfinite(array) & (array != 0)].astype(np.float64)
            exponents.update(np.unique(np.frexp(sizes)[1]).tolist())
    for below, above in itertools.pairwise(sorted(exponents)):
        if above >= _SMALLEST_FILL and above - below > _FILL_GAP:
            return 2.0 ** (above - 1)
    return math.inf
