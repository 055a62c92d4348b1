"""A language model with a cache: what its inputs are for, and how text goes through it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graphlathe.analysis.roles import grown_into, role_of
from graphlathe.contract import Run
from graphlathe.ir import Array, Model, Value, dtypes
from graphlathe.runtime import Feed, RunFailed, Settings, child
from graphlathe.validation.runner import Runner, Trial

_LENGTHS = (256, 128, 64, 32, 16)
_STEPS = 4
"""So many tokens of a text are fed one by one."""
_SHORT_TEXT, _MOST_ROWS = 64, 24


class _Cache(NamedTuple):
    output: str
    axis: int
    empty: Array
    """For one row."""


@dataclass(frozen=True)
class Decoder:
    tokens: str
    logits: str
    caches: Mapping[str, _Cache]
    others: Mapping[str, tuple[str, int]]
    """For each further input its rank, after whether it is a `mask`, the `positions`, or a `flag` for the cache."""
    types: Mapping[str, np.dtype[Any]]
    vocabulary: int
    width: int
    """That of the embeddings."""
    takes_batches: bool
    longest: int = 0
    """The length of the texts that it gets."""
    scores_every_token: bool = True

    @property
    def feedback(self) -> dict[str, str]:
        return {name: cache.output for name, cache in self.caches.items()}

    @property
    def cache_bytes(self) -> int:
        """For one token."""
        return sum(math.prod(filter(None, c.empty.shape)) * c.empty.itemsize for c in self.caches.values())

    def step(self, ids: Array, past: int) -> Feed:
        """All inputs but the cache, for rows of tokens that follow `past` others."""
        (rows, count), feed = ids.shape, {self.tokens: ids}
        for name, (kind, rank) in self.others.items():
            row = np.ones(past + count) if kind == "mask" else np.arange(past, past + count)
            feed[name] = np.full([1] * rank, past > 0) if kind == "flag" else np.tile(row, (rows, 1)[-rank:])
        return {name: array.astype(self.types[name]) for name, array in feed.items()}

    def feed(self, ids: Array) -> Feed:
        return self.step(ids, 0) | {name: cache.empty.repeat(len(ids), 0) for name, cache in self.caches.items()}

    def trials(self, texts: Sequence[Array], first: int, *, is_stepwise: bool) -> list[Trial]:
        """A model that scores only its last token needs a step for each, so its texts go in batches of short parts."""
        if not is_stepwise:
            return [self.trial(ids[None], _STEPS, f"text {number}") for number, ids in enumerate(texts, first)]
        parts = (ids[start : start + _SHORT_TEXT] for ids in texts for start in range(0, len(ids), _SHORT_TEXT))
        batches, most = list[Array](), _MOST_ROWS if self.takes_batches else 1
        for _, group in itertools.groupby(sorted(parts, key=len), len):
            rows = np.stack(list(group))
            batches += [rows[start : start + most] for start in range(0, len(rows), most)]
        return [self.trial(ids, ids.shape[1] * 7 // 8, f"texts {number}") for number, ids in enumerate(batches, first)]

    def trial(self, ids: Array, steps: int = _STEPS, origin: str | None = None) -> Trial:
        """A prompt, and then the last tokens of each row one by one."""
        prompt = max(1, ids.shape[1] - steps)
        later = [self.step(ids[:, past : past + 1], past) for past in range(prompt, ids.shape[1])]
        return Trial(self.feed(ids[:, :prompt]), {}, origin, 1 + len(later), later)

    def texts_in(self, sample: Feed) -> Iterator[Array]:
        """Its rows of tokens without their padding, in parts that are not too long."""
        ids = sample[self.tokens]
        masks = [sample[name][:, -ids.shape[1] :] != 0 for name, (kind, _) in self.others.items() if kind == "mask"]
        is_real = masks[0] if masks and masks[0].shape == ids.shape else np.ones(ids.shape, bool)
        for row in (row[real].astype(np.int64) % self.vocabulary for row, real in zip(ids, is_real, strict=True)):
            parts = (row[start : start + self.longest] for start in range(0, len(row), self.longest))
            yield from (part for part in parts if len(part) > 1)


def working_decoder(model: Model, original: Runner, run: Run) -> Decoder | None:
    """The model as a decoder, if it looks like one and does decode."""
    if not (decoder := _decoder_in(model)):
        return None
    runner = replace(original, feedback=decoder.feedback)

    def scored_tokens(rows: int, length: int) -> int:
        """0 if it does not decode."""
        with suppress(RunFailed):
            steps = runner.over_steps(run, decoder.trial(np.ones((rows, length), np.int64), 1))[decoder.logits]
            if all(step.ndim > 1 and len(step) == rows and not np.isnan(step).any() for step in steps):
                return sum(math.prod(step.shape[1:-1]) for step in steps)
        return 0

    for length in _LENGTHS:
        if count := scored_tokens(1, length):
            takes_batches = decoder.takes_batches and scored_tokens(2, 2) > 0
            return replace(decoder, longest=length, takes_batches=takes_batches, scores_every_token=count == length)
    return None


def _decoder_in(model: Model) -> Decoder | None:
    inputs = [value for value in model.graph.inputs if value.stored is None]
    caches = {value.name: cache for value in inputs if (cache := _cache(value, model))}
    roles = {value: role_of(value, model) for value in inputs if value.name not in caches}
    if not caches or any(value.dtype not in dtypes.NATIVE or value.rank is None for value in roles):
        return None
    fed_back = {cache.output for cache in caches.values()}
    scores = {
        e.name: e.value.dims[-1:]
        for e in model.graph.outputs
        if e.name not in fed_back and e.value.dtype in dtypes.FLOATS
    }
    tables = [(value, role) for value, role in roles.items() if role.table_size and value.rank == 2]
    # Logits have a column for each row of the embeddings. Their shape may be unknown after an op of another domain.
    pairs = [(value, name) for value, role in tables for name in scores if scores[name] == (role.table_size,)]
    pairs += [
        (value, name)
        for value, _ in tables[:1]
        for name, width in scores.items()
        if not any(isinstance(n, int) for n in width)
    ]
    if not pairs:
        return None
    (tokens, logits), others = pairs[0], {}
    rows, length = tokens.dims
    if isinstance(length, int) or (isinstance(rows, int) and rows != 1):
        return None
    for value, role in roles.items():
        rank = value.rank or 0
        if value.dtype == dtypes.BOOL and rank < 2:
            others[value.name] = "flag", rank
        elif role.is_mask and rank == 2:
            others[value.name] = "mask", rank
        elif value is not tokens:
            if value.dtype not in dtypes.INTEGERS or rank not in (1, 2):
                return None
            others[value.name] = "positions" if role.is_position or role.table_size or rank == 1 else "mask", rank
    if len({kind for kind, _ in others.values()}) < len(others):
        return None
    types, table = {value.name: dtypes.to_numpy(value.dtype) for value in roles}, roles[tokens]
    return Decoder(
        tokens.name, logits, caches, others, types, table.table_size or 1, table.table_width or 1 << 20, rows != 1
    )


def _cache(value: Value, model: Model) -> _Cache | None:
    if value.dtype not in dtypes.FLOATS or not value.shape or not (grown := grown_into(value, model)):
        return None
    output, axis = grown
    shape = [0 if place == axis else dim if place else 1 for place, dim in enumerate(value.shape)]
    sizes = [size for size in shape if isinstance(size, int)]
    return (
        _Cache(output, axis, np.zeros(sizes, dtypes.to_numpy(value.dtype)))
        if axis and sizes == shape and not isinstance(value.shape[axis], int)
        else None
    )


class Writer:
    """Samples text from a decoder. It lives in onnxruntime's process, so that the cache goes through no pipe."""

    def __init__(self, model: bytes, settings: Settings, decoder: Decoder, seed: int) -> None:
        self._session, self._decoder, self._random = child.load(model, settings), decoder, np.random.default_rng(seed)

    def write(self, rows: int, length: int) -> Array:
        """Each row follows a token at random, which is left out, since few texts would start with it."""
        decoder, ids = self._decoder, np.empty((rows, 1 + length), np.int64)
        ids[:, 0] = self._random.integers(0, decoder.vocabulary, rows)
        feed = decoder.feed(ids[:, :1])
        for past in range(1, 1 + length):
            logits, *grown = self._session.run([decoder.logits, *decoder.feedback.values()], feed)
            scores = logits.reshape(rows, -1)[:, : decoder.vocabulary].astype(np.float32)
            sums = np.exp(scores - scores.max(1, keepdims=True)).cumsum(1)
            ids[:, past] = (sums < self._random.random((rows, 1), np.float32) * sums[:, -1:]).sum(1)
            feed = decoder.step(ids[:, past : past + 1], past) | dict(zip(decoder.caches, grown, strict=True))
        return ids[:, 1:]
