"""Keeping the first entries of a table in 8 bits and the rest in 4.

Tokenizers number their commonest tokens first, so a small part of a table causes most of its error.
"""

import numpy as np

from graphlathe.ir import Array

_PARTS = (16, 8, 4, 2)
_RARITY = 0.6
"""Rare tokens take more than their share of the error, since a model is less sure of them."""
_LEAST_USE = 0.01
"""The rest of a table must be in use, or else validation would not see what it loses."""


def splits_of(uses: Array) -> dict[int, float]:
    """For some counts of first entries: the share of the table's error that the others cause.

    `uses` says how often each entry was looked up. A split must remove more error than its size accounts for.
    """
    splits = {}
    for count in (len(uses) // parts for parts in _PARTS):
        rest = float(uses[count:].sum() / max(uses.sum(), 1))
        if count and _LEAST_USE <= rest < (1 - count / len(uses)) / 2:
            splits[count] = rest**_RARITY
    return splits


def uses_in(lookups: list[Array], entries: int) -> Array:
    return np.bincount(np.concatenate([indices.reshape(-1) for indices in lookups]) % entries, minlength=entries)
