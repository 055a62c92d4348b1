"""The error of a result as one number: ‖result - original‖ / ‖original‖ over some runs, for the worst output."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphlathe.validation.compare import leaves

Values = Mapping[str, Any]


def relative_error(wanted: Sequence[Values], gotten: Sequence[Values], outputs: Sequence[str]) -> float:
    """For an output that is no float, the share of its elements that differ."""
    return max(_of_output([run[name] for run in wanted], [run[name] for run in gotten]) for name in outputs)


def _of_output(wanted: list[Any], gotten: list[Any]) -> float:
    old, new = leaves(wanted), leaves(gotten)
    if [array.shape for array in old] != [array.shape for array in new]:
        return math.inf
    if not all(array.dtype.kind == "f" for array in old):
        return sum(np.count_nonzero(a != b) for a, b in zip(old, new, strict=True)) / max(1, sum(a.size for a in old))
    error = size = 0.0
    for want, got in zip(old, new, strict=True):
        is_number = np.abs(want) < np.finfo(want.dtype).max / 4  # a mask's fill would hide all else
        if not is_number.all():
            if not np.allclose(want[~is_number], got[~is_number], rtol=0.01, equal_nan=True):
                return math.inf
            want, got = want[is_number], got[is_number]
        error += float(np.square(np.subtract(got, want, dtype=np.float64)).sum())
        size += float(np.square(want, dtype=np.float64).sum())
    return 0.0 if error == 0 else math.sqrt(error / size) if size and math.isfinite(error) else math.inf
