"""Feeding a model whose dims have changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from graphlathe.contract import Adapter, Run
from graphlathe.runtime import Feed

_TESTED_BLOCKS = 3
_MOST_ROWS = 8


@dataclass(frozen=True)
class Batch:
    """A size that the model has fixed, and that becomes a name or another size."""

    old: int
    new: int | str
    inputs: dict[str, int]
    """The axis that has it, for each input that does."""
    outputs: dict[str, int] = field(default_factory=dict)

    def of_old_size(self, arrays: Feed) -> Iterator[Feed]:
        """A sample may have the size that the result is to take. The original then gets some of its rows in turn."""
        sizes = {arrays[name].shape[axis : axis + 1] if name in arrays else () for name, axis in self.inputs.items()}
        if len(sizes) > 1 or not (size := sizes.pop()) or not size[0]:
            yield arrays
            return
        for start in range(0, size[0], self.old)[:_MOST_ROWS]:
            rows = np.arange(start, start + self.old)
            yield arrays | {name: arrays[name].take(rows, axis, mode="wrap") for name, axis in self.inputs.items()}


class Reshaped(Adapter):
    frees_dims = True


class Rebatched(Reshaped):
    """Runs the rows of a feed among those of others, and picks their results out again."""

    note = "the result ran on the rows of several runs at once, and each was held against its own"

    def __init__(self, batch: Batch, feeds: Sequence[Feed] = ()) -> None:
        self.batch, self.feeds = batch, feeds
        self.can_be_timed = isinstance(batch.new, str)
        self.size = batch.new if isinstance(batch.new, int) else _TESTED_BLOCKS * batch.old

    def among(self, feeds: Sequence[Feed]) -> Self:
        return type(self)(self.batch, feeds)

    def to_model(self, values: Feed) -> Feed:
        """For timing and calibration. A dynamic batch takes the feed as it is."""
        return self._stacked([values], 0) if isinstance(self.batch.new, int) else values

    def _stacked(self, feeds: Sequence[Feed], start: int) -> Feed:
        rows = np.arange(start, start + self.size)
        return feeds[0] | {
            name: np.concatenate([feed[name] for feed in feeds], axis).take(rows, axis, mode="wrap")
            for name, axis in self.batch.inputs.items()
        }

    def run(self, values: Feed, inner: Run) -> Feed:
        names, old, size = self.batch.inputs, self.batch.old, self.size
        alike = [feed for feed in self.feeds if all(feed[name].shape == values[name].shape for name in names)]
        others = [feed for feed in alike if not all(np.array_equal(feed[name], values[name]) for name in names)]
        others = others or [{name: np.roll(values[name], 1, -1) for name in names}]
        # Each feed gets another place in the batch.
        places = (n for n, feed in enumerate(self.feeds, 1) if all(feed[name] is values[name] for name in names))
        lead = next(places, 1) % max(1, size // old) * old
        runs = [inner(self._stacked([values, *others], start)) for start in range(-lead, old, size)]
        picked = {}
        for name, axis in self.batch.outputs.items():
            joined = np.concatenate([results[name] for results in runs], axis)
            share = runs[0][name].shape[axis] // size
            picked[name] = joined.take(np.arange(lead * share, (lead + old) * share), axis)
        return runs[0] | picked
