"""How far an output is from the original's, as one number. Each measure is 0 for equal outputs.

A measure takes the pairs of tensors that all runs gave. They have equal shapes, and NaN and infinity in equal places.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphlathe.ir import Array
from graphlathe.validation.parts import fill_threshold

Pairs = Sequence[tuple[Array, Array]]
Measure = Callable[[Pairs], float]

_ELEMENTS_AT_ONCE = 1 << 16
"""Logits can have hundreds of megabytes, and float64 copies of them far more."""


def _rows(pairs: Pairs, *, keeps_infinity: bool = False) -> Iterator[tuple[Array, Array]]:
    """Blocks of rows along the last axis, in float64. What is not finite becomes 0 in both."""
    for pair in pairs:
        if pair[0].size:
            want, got = (array.reshape(-1, array.shape[-1] if array.ndim else 1) for array in pair)
            count = max(1, _ELEMENTS_AT_ONCE // want.shape[1])
            for start in range(0, len(want), count):
                a, b = (array[start : start + count].astype(np.float64) for array in (want, got))
                if (left_out := np.isnan(a) if keeps_infinity else ~np.isfinite(a)).any():
                    a[left_out] = b[left_out] = 0
                yield a, b


def relative(pairs: Pairs) -> float:
    error = size = 0.0
    for want, got in _rows(pairs):
        error += float(np.square(got - want).sum())
        size += float(np.square(want).sum())
    return 0.0 if error == 0 else math.sqrt(error / size) if size and math.isfinite(error) else math.inf


def absolute(pairs: Pairs) -> float:
    return max((float(np.abs(got - want).max()) for want, got in _rows(pairs)), default=0.0)


def cosine(pairs: Pairs) -> float:
    worst, threshold = 0.0, fill_threshold([want for want, _ in pairs])
    for want, got in _rows(pairs):
        is_fill = (np.abs(want) >= threshold) & (np.sign(want) * got >= threshold / 2)
        want[is_fill] = got[is_fill] = 0
        norms = np.linalg.norm(want, axis=1) * np.linalg.norm(got, axis=1)
        cosines = np.divide((want * got).sum(1), norms, out=np.zeros(len(want)), where=norms > 0)
        worst = max(worst, float((1 - cosines)[(want != got).any(1)].max(initial=0)))
    return worst


def top1(pairs: Pairs) -> float:
    """Where the original has several equal largest entries, any of them will do."""
    moved = rows = 0
    for want, got in _rows(pairs, keeps_infinity=True):
        moved += int(np.count_nonzero(want[np.arange(len(want)), got.argmax(1)] < want.max(1)))
        rows += len(want)
    return moved / max(rows, 1)


def kl(pairs: Pairs) -> float:
    total, rows = 0.0, 0
    for want, got in _rows(pairs, keeps_infinity=True):
        before, after = _log_softmax(want), _log_softmax(got)
        total += float((np.exp(before) * (before - after)).sum())
        rows += len(want)
    return max(total, 0.0) / max(rows, 1)


def _log_softmax(rows: Array) -> Array:
    shifted = rows.clip(-1e300, 1e300)
    shifted -= shifted.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def mismatch(pairs: Pairs) -> float:
    """The share of elements that differ. The commonest value counts for no more than all others together, or else
    an empty mask would be close to any sparse one."""
    if not (wrong := sum(np.count_nonzero(want != got) for want, got in pairs)):
        return 0.0
    values, counts = np.unique(np.concatenate([want.reshape(-1) for want, _ in pairs]), return_counts=True)
    background = values[counts.argmax()]
    common = sum(np.count_nonzero((want == background) & (got == background)) for want, got in pairs)
    rare = int(counts.sum()) - common
    return float(wrong / (rare + min(common, rare)))


MEASURES: dict[str, Measure] = {each.__name__: each for each in (relative, absolute, cosine, top1, kl, mismatch)}
