"""Choosing the integers of a weight: to the nearest, or so that their errors cancel."""

import numpy as np

from graphlathe.ir import Array

_LARGEST = 127
_GROUPS = 24
_CHANNELS_AT_ONCE = 32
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


def error_feedback(moments: Array) -> tuple[Array, Array]:
    """For `rounded_in_turn`: the input channels from the loudest on, and for each, the share of every earlier one's
    error that it can make up for. `moments` is XᵀX, damped.

    This is GPTQ in the form that QuIP calls LDLQ, which needs one Cholesky factor and no inverse.
    """
    quietest_first = np.argsort(np.diag(moments), kind="stable")
    factor = np.linalg.cholesky(moments[np.ix_(quietest_first, quietest_first)])
    return quietest_first[::-1], np.ascontiguousarray((factor / np.diag(factor)).T[::-1, ::-1], np.float32)


def rounded_in_turn(
    matrix: Array, scales: Array, zeros: Array, owners: Array, top: int, feedback: tuple[Array, Array]
) -> Array:
    """Levels from 0 to `top` for a matrix with a row for each input channel. Row k has the grid `owners[k]`."""
    (order, shares), levels = feedback, np.empty(matrix.shape, np.uint8)
    errors, lowest, highest = matrix[order], -zeros, top - zeros
    for start in range(0, len(order), _CHANNELS_AT_ONCE):
        batch = slice(start, start + _CHANNELS_AT_ONCE)
        wanted = errors[batch] + shares[batch, :start] @ errors[:start]
        for turn, row in enumerate(wanted, start):
            grid = owners[order[turn]]
            row += shares[turn, start:turn] @ errors[start:turn]
            row /= scales[grid]
            np.minimum(np.maximum(np.rint(row, out=row), lowest[grid], out=row), highest[grid], out=row)
            errors[turn] -= row * scales[grid]
        levels[order[batch]] = wanted + zeros[owners[order[batch]]]
    return levels
