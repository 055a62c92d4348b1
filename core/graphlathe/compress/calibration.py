"""Watching the precise model's inner values on the user's samples."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphlathe.errors import InvalidOption
from graphlathe.ir import Array
from graphlathe.runtime import Feed
from graphlathe.validation.runner import Runner
from graphlathe.validation.validator import Validator

_TOKENS_BY_DRAW, _MOST_DRAWS = 4, 16
_NO_SAMPLES = (
    "there were fewer than two samples, so nothing was calibrated, and the error on made-up or so few inputs "
    "tells little about real ones"
)


@dataclass
class Statistics:
    """By the names of the values."""

    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the most, with 0 between them. A value that was not finite has none."""
    rows: dict[str, list[Array]] = field(default_factory=dict)
    """Some rows along the last axis, for each feed."""
    envelopes: dict[str, Array] = field(default_factory=dict)
    """For a value with rows: the least and the most of each channel in all of its rows, as two rows."""


class Calibration:
    def __init__(self, validator: Validator, runner: Runner) -> None:
        """The last third of the samples is held out, so that the search can tell what it has overfitted."""
        self.validator, self.runner, self._trials = validator, runner, validator.trials_for(runner)
        samples = [index for index, trial in enumerate(self._trials) if trial.origin]
        self.has_samples = len(samples) > 1
        self.held_out = samples[len(samples) - max(1, len(samples) // 3) :] if self.has_samples else []
        self._seen = [index for index in samples if index not in self.held_out] if self.has_samples else [0]

    @property
    def feeds(self) -> list[Feed]:
        """Those that are not held out. A run's last step comes first, since a first state is often all zeros."""
        return [feed for index in self._seen for feed in self.runner.feeds(self._trials[index])[::-1]]

    @property
    def headroom(self) -> float:
        """The share of a budget to aim at. The fewer the samples, the further later inputs can be from them."""
        count = sum(_draws_in(trial.feed) for trial in self._trials) if self.has_samples else len(self._trials)
        return 1 / (1 + 1 / math.sqrt(count))

    def note(self, precision: str) -> str:
        counts = f"{len(self._seen)} samples calibrated {precision}, and {len(self.held_out)} others checked it"
        return counts if self.has_samples else _NO_SAMPLES

    def refuse_nan(self, precision: str) -> None:
        for origin, sample in self.validator.samples:
            for name in (name for name, array in sample.items() if array.dtype.kind == "f" and np.isnan(array).any()):
                raise InvalidOption(f"samples: {origin!r} has a NaN in {name!r}, which cannot calibrate {precision}")

    def values(self, names: Collection[str], feeds: Sequence[Feed]) -> Iterator[tuple[str, Array]]:
        for values in self.runner.observe(sorted(names), feeds) if feeds else ():
            yield from values.items()

    def collect(self, ranged: Collection[str], sampled: Collection[str], row_count: int) -> Statistics:
        found, feeds, random = Statistics(rows={name: [] for name in sampled}), self.feeds, np.random.default_rng(0)
        for name, array in self.values({*ranged, *sampled}, feeds):
            if name in ranged:
                low, high = found.ranges.get(name, (0.0, 0.0))
                found.ranges[name] = float(array.min(initial=low)), float(array.max(initial=high))
            if name in found.rows and array.size:
                found.rows[name].append(_some_rows(array, -(-row_count // len(feeds)), random))
                found.envelopes[name] = _envelope(array, found.envelopes.get(name))
        found.ranges = {name: span for name, span in found.ranges.items() if math.isfinite(span[1] - span[0])}
        return found

    def peaks(self, names: Collection[str]) -> dict[str, float]:
        """The largest finite size of each value in any run, held out or not."""
        found: dict[str, float] = {}
        for name, array in self.values(names, [feed for trial in self._trials for feed in self.runner.feeds(trial)]):
            found[name] = max(found.get(name, 0), peak_of(array))
        return found


def _draws_in(feed: Feed) -> int:
    """The errors of a text's tokens vary nearly by themselves, whereas all pixels of a picture are of one kind."""
    arrays = [np.asarray(array) for array in feed.values() if np.size(array)]
    is_text = all(array.dtype.kind in "bi" for array in arrays)
    return max([1, *(min(array.size // _TOKENS_BY_DRAW, _MOST_DRAWS) for array in arrays if is_text)])


def peak_of(array: Array) -> float:
    """The largest size of a finite element."""
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return largest if np.isfinite(largest) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _envelope(array: Array, earlier: Array | None) -> Array:
    rows = array.reshape(-1, array.shape[-1])
    envelope = np.stack([rows.min(0), rows.max(0)])
    return envelope if earlier is None else _envelope(np.concatenate([earlier, envelope]), None)


def _some_rows(array: Array, count: int, random: np.random.Generator) -> Array:
    """The loudest row is always among them, since it sets a tensor's scale."""
    rows = array.reshape(-1, array.shape[-1])
    return np.asarray(rows[np.unique([np.abs(rows).max(1).argmax(), *random.permutation(len(rows))[:count]])])
