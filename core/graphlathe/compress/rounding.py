"""Rounding a weight to int8, with one scale for each output channel."""

import numpy as np

from graphlathe.ir import Array

_LARGEST = 127
_GROUPS = 24
_DAMPING = 1.0
"""How much of a later input is taken to be unlike all rows seen. With less, the rounding overfits the samples."""


def quantize_rows(matrix: Array, largest_pair: int, *, has_one_scale: bool = False) -> tuple[Array, Array]:
    """Integers and scales for a matrix that has one row for each output channel.

    No two neighbours in a row add up to more than `largest_pair`.
    """
    largest = np.maximum(matrix.max(1), -matrix.min(1))
    if largest_pair < 2 * _LARGEST and matrix.shape[1] > 1:
        pairs = matrix[:, 1:] + matrix[:, :-1]
        largest = np.maximum(largest, np.maximum(pairs.max(1), -pairs.min(1)) * (_LARGEST / largest_pair))
    largest = np.full_like(largest, largest.max()) if has_one_scale else largest
    scales = np.where(largest > 1e-30, largest / _LARGEST, 1).astype(np.float32)
    steps = matrix / scales[:, None]
    return np.rint(steps, out=steps).astype(np.int8), scales


def compensated(steps: Array, seen: Array, largest_pair: int) -> Array:
    """Rounds a product's weight so that its errors cancel on input rows like those seen, as GPTQ does.

    `steps` is the weight over its scales. Input channels are rounded in groups, the loudest first, and those that are
    left move to make up for the error so far. The system is solved among the rows, so its size does not grow.
    """
    loudness, columns = np.square(seen, dtype=np.float64), np.ascontiguousarray(steps.T)
    damping = _DAMPING * len(seen) * np.median(loudness.mean(1))
    if not damping > 0:
        return np.rint(steps).astype(np.int8)
    room, rows = _room_to_move(columns, largest_pair), seen / np.sqrt(damping)
    left = rows @ rows.T + np.eye(len(rows))
    error, integers = np.zeros((len(rows), len(steps)), np.float32), np.empty(columns.shape, np.int8)
    for group in np.array_split(np.argsort(-loudness.sum(0), kind="stable"), _GROUPS):
        x, exact, limit = rows[:, group], columns[group], room[group]
        shift = np.linalg.solve(left, x).T.astype(np.float32) @ error
        integers[group] = rounded = np.rint(exact - shift.clip(-limit, limit))
        error += x.astype(np.float32) @ (rounded - exact)
        left -= x @ x.T
    return integers.T


def _room_to_move(columns: Array, largest_pair: int) -> Array:
    """How far each weight may move without leaving int8, or letting a pair of neighbours saturate."""
    room, shared = _LARGEST - np.abs(columns), (largest_pair - np.abs(columns[1:] + columns[:-1])) / 2
    np.minimum(room[1:], shared, out=room[1:])
    np.minimum(room[:-1], shared, out=room[:-1])
    return np.asarray(np.maximum(room, 0, out=room))


def activation_grid(low: float, high: float) -> tuple[float, int]:
    """The scale and the zero point with which uint8 covers a range, and zero exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 if high - low > 1e-30 else 1.0
    return scale, round(-low / scale)
