"""Making a result look like its original, so that both take the same inputs and give the same outputs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphlathe.ir import Array, dtypes
from graphlathe.runtime import Feed
from graphlathe.transforms.contract import Batch, Contract

Run = Callable[[Feed], Feed]
_TESTED_BLOCKS = 3


class Adapter:
    def to_model(self, values: Feed) -> Feed:
        return values

    def from_model(self, values: Feed) -> Feed:
        return values

    def run(self, values: Feed, inner: Run) -> Feed:
        return self.from_model(inner(self.to_model(values)))


class Renamed(Adapter):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names, self.originals = names, {new: old for old, new in names.items()}

    def to_model(self, values: Feed) -> Feed:
        hidden = self.originals.keys() - self.names.keys()
        return {self.names.get(name, name): value for name, value in values.items() if name not in hidden}

    def from_model(self, values: Feed) -> Feed:
        return {self.originals.get(name, name): value for name, value in values.items()}


class Retyped(Adapter):
    def __init__(self, types: Mapping[str, tuple[int, int]]) -> None:
        self.types = types

    def to_model(self, values: Feed) -> Feed:
        return values | {name: _as(values[name], new) for name, (_, new) in self.types.items() if name in values}

    def from_model(self, values: Feed) -> Feed:
        return values | {name: _as(values[name], old) for name, (old, _) in self.types.items() if name in values}

    def complaint(self, feed: Feed) -> str | None:
        """The first number that its input's new type cannot hold. A float may be rounded, but must not overflow."""
        for name in (name for name in feed if name in self.types):
            old, new = self.types[name]
            given, kept = np.asarray(feed[name]), _as(feed[name], new)
            if old not in dtypes.INTEGERS and kept.dtype.kind == "f":
                is_lost = np.isfinite(given) & ~np.isfinite(kept)
            else:
                is_lost = (_as(kept, old) != given) | ((kept < 0) != (given < 0))
            if is_lost.any():
                return f"the input {name!r} has the value {given[is_lost][0]!s}, which {dtypes.NAMES[new]} cannot hold"
        return None


def _as(array: Array, dtype: int) -> Array:
    """Types that Python cannot exchange with onnxruntime travel as float32."""
    with np.errstate(all="ignore"):
        rounded = np.asarray(array).astype(dtypes.to_numpy(dtype))
    return rounded if dtype in dtypes.NATIVE else rounded.astype(np.float32)


class Rebatched(Adapter):
    """Runs the rows of a feed among those of others, and picks their results out again."""

    def __init__(self, batch: Batch, feeds: Sequence[Feed]) -> None:
        self.batch, self.feeds = batch, feeds
        self.size = batch.new if isinstance(batch.new, int) else _TESTED_BLOCKS * batch.old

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


def adapters_for(contract: Contract, feeds: Sequence[Feed]) -> list[Adapter]:
    rows = [Rebatched(contract.batch, feeds)] if contract.batch else []
    return [*rows, Retyped(contract.types), Renamed(contract.names)]
