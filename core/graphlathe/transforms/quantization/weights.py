"""Rounding a weight to int8, with one scale for each output channel."""

import numpy as np

from graphlathe.ir import Array

_LARGEST_PAIR = 127
"""On x86 without VNNI, two neighbouring products of uint8 and int8 are added in 16 bits, and saturate there. 255 · 128
still fits, so neighbours are kept to that sum after rounding. That costs far less than the usual bit."""


def quantize_rows(matrix: Array, *, is_multiplied: bool = True, has_one_scale: bool = False) -> tuple[Array, Array]:
    """Integers and scales for a matrix that has one row for each output channel."""
    largest = np.maximum(matrix.max(1), -matrix.min(1))
    if is_multiplied and matrix.shape[1] > 1:
        pairs = matrix[:, 1:] + matrix[:, :-1]
        largest = np.maximum(largest, np.maximum(pairs.max(1), -pairs.min(1)))
    largest = np.full_like(largest, largest.max()) if has_one_scale else largest
    scales = np.where(largest > 1e-30, largest / _LARGEST_PAIR, 1).astype(np.float32)
    steps = matrix / scales[:, None]
    return np.rint(steps, out=steps).astype(np.int8), scales


def activation_grid(low: float, high: float) -> tuple[float, int]:
    """The scale and the zero point with which uint8 covers a range, and zero exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 if high - low > 1e-30 else 1.0
    return scale, round(-low / scale)
