"""Masks with each kind of padding, for probing a model and for validating its result."""

import numpy as np

from graphlathe.ir import Array


def padded_rows(length: int, *, on_the_right_only: bool = False) -> Array:
    """Each has a real token. They are padded on the right, on the left, not at all, in the middle, and throughout."""
    places, third = np.arange(length), max(1, length // 3)
    rows = [places < length - third, places >= third, places >= 0, (places < third) | (places >= 2 * third)]
    rows += [places < 1, places % 2 == 1, places < length - 1]
    kept = [row for row in rows if row.any() and not (on_the_right_only and (row[1:] > row[:-1]).any())]
    return np.array(kept)


def in_turn(rows: Array, count: int, start: int) -> Array:
    return rows.take(range(start, start + count), 0, mode="wrap")
