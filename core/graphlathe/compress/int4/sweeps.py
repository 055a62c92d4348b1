"""The two passes over the layers. Both run in onnxruntime's process, and hold one weight at a time.

The survey rounds each weight by itself, and measures what that costs the outputs. Once the forms are chosen, the sweep
rounds each weight again, on what the rounded layers before it give, so that it makes up for some of their errors.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto

from graphlathe.compress.int4.blocks import Blocks, Format, as_the_kernel_rounds, in_blocks, smoothing_for
from graphlathe.compress.int4.vocabulary import uses_in
from graphlathe.compress.int4.weights import Matrix
from graphlathe.compress.streams import Piece, Stream, Walk
from graphlathe.ir import Array, Scratch
from graphlathe.runtime import Feed, Settings
from graphlathe.validation.compare import leaves, misfit
from graphlathe.validation.measures import MEASURES

Rounded = dict[int, Blocks]
"""One weight, by the number of bits."""

RUINOUS = 1e6
_ROWS_AT_ONCE = 1024
_LOUDEST_ROW = 1.5
"""In medians. Some decoders give their first token values that are thousands of times the others'."""
_LEAST_DAMPING, _DAMPING_BY_SCARCITY, _TABLE_DAMPING = 0.01, 0.7, 0.3
_CORRECTION, _CORRECTION_DAMPING = 0.7, 2
"""A layer aims to undo a share of the earlier layers' error, and only in the directions that its inputs often take.
More would overfit the samples."""


@dataclass(frozen=True)
class Site:
    """A layer, without the graph: y = x matrix · gain + bias · beta, or y = matrix[x] · gain for a lookup."""

    weight: int
    matrix: Matrix
    x: str
    y: str
    dtype: np.dtype[np.generic]
    is_lookup: bool
    gain: Array | float
    bias: Array | str | None
    """A name, if it is computed."""
    beta: float
    formats: Sequence[Format]
    """From the coarsest on."""
    is_shared: bool
    """Whether other sites read the weight too, so that it must not be bent to suit this one."""
    is_table: bool
    """Whether any of them looks entries up in it."""

    @property
    def reads(self) -> list[str]:
        return [self.x, self.bias] if isinstance(self.bias, str) else [self.x]


@dataclass(frozen=True)
class Finding:
    rounded: Rounded | None
    """None if another site decides how the weight is rounded."""
    shares: dict[tuple[int, bool], float]
    """By bits and by whether activations are rounded too: the squared error, beside that which was probed."""
    uses: Array | None
    """For a lookup: how often it took each entry."""


class _Pass:
    def __init__(
        self, model: bytes, settings: Settings, sites: Sequence[Site], ends: Sequence[str], folder: Path
    ) -> None:
        self.sites, self.scratch = sites, Scratch(folder)
        self.walk = Walk(ModelProto.FromString(model), settings, {site.y: site.reads for site in sites}, ends)
        self.rounded: dict[int, Rounded] = {}
        self._moments: tuple[str, Array | None, Array | None] = "", None, None

    def round(self, site: Site, matrix: Array, given: Sequence[Stream], precise: Sequence[Stream] = ()) -> Rounded:
        """`given` has what the layer will get, and `precise` what it gets in the original."""
        if site.weight in self.rounded:
            return self.rounded[site.weight]
        if self._moments[0] != site.x:
            inputs = ([] if site.is_lookup else [stream[site.x] for stream in side] for side in (given, precise))
            self._moments = site.x, *_moments_of(*inputs)
        (_, moments, drift), smoothing = self._moments, None
        if moments is not None:
            if drift is not None and not site.is_shared:
                is_wide, damped = (
                    matrix.shape[1] > len(matrix),
                    moments + np.diag(np.diag(moments) * _CORRECTION_DAMPING),
                )
                shift = np.linalg.solve(damped, drift) @ matrix if is_wide else np.linalg.solve(damped, drift @ matrix)
                matrix = matrix + _CORRECTION * shift
            if site.is_table:  # to a lookup, all channels matter alike
                moments = moments + np.eye(len(moments), dtype=np.float32) * (
                    _TABLE_DAMPING * np.median(np.diag(moments))
                )
            smoothing = smoothing_for(matrix, moments, Format(4, 32, True))
        rounded = {
            form.bits: in_blocks(matrix, form, smoothing, moments if form.bits < 8 else None, self.scratch)
            for form in site.formats
        }
        if self.decides(site):
            self.rounded[site.weight] = rounded
        return rounded

    def decides(self, site: Site) -> bool:
        """A tied table is rounded where the head reads it."""
        return not site.is_lookup or all(other.is_lookup for other in self.sites if other.weight == site.weight)

    def reach(self, site: Site, streams: Sequence[Stream]) -> Piece:
        piece = self.walk.piece_for(site.reads)
        for stream in streams:
            piece.run(stream)
        return piece


class Survey(_Pass):
    def start(self, feeds: Sequence[Feed], probe: Feed, budgets: Mapping[str, tuple[str, float]]) -> None:
        self.seen, self.probe, self.budgets = [dict(feed) for feed in feeds], dict(probe), budgets
        self.forks: dict[int, Stream] = {}
        """For each site so far: the probe's run with that one layer rounded."""
        self.harms = [RUINOUS] * len(self.sites)

    def step(self, index: int) -> Finding:
        site = self.sites[index]
        self._advance_forks(self.reach(site, [*self.seen, self.probe]))
        matrix = site.matrix.read()
        rounded = self.round(site, matrix, self.seen)
        fork, shares = self._fork(site, matrix, rounded)
        uses = uses_in([s[site.x] for s in (*self.seen, self.probe)], matrix.shape[1]) if site.is_lookup else None
        if index + 1 < len(self.sites):
            _compute(site, matrix, [*self.seen, self.probe, *self.forks.values()])
            self.forks[index] = fork
            self.walk.release(site.reads, [*self.seen, self.probe, *self.forks.values()])
        else:
            self._finish(site, matrix, fork)
        return Finding(rounded if self.decides(site) else None, shares, uses)

    def _advance_forks(self, piece: Piece) -> None:
        for index, fork in list(self.forks.items()):
            try:
                piece.run(fork)
            except Exception:  # the error has flipped a decision; onnxruntime's errors share no other base class
                del self.forks[index]

    def _fork(self, site: Site, matrix: Array, rounded: Rounded) -> tuple[Stream, dict[tuple[int, bool], float]]:
        x, results = self.probe[site.x], {}
        rows = x if site.is_lookup else _rows(x)
        for bits, blocks in rounded.items():
            if site.is_lookup:
                results[bits, True] = results[bits, False] = blocks.restored(x.reshape(-1)).T
            else:
                restored = blocks.restored()
                results[bits, True], results[bits, False] = (
                    as_the_kernel_rounds(rows, blocks) @ restored,
                    rows @ restored,
                )
        exact = matrix[:, x.reshape(-1)].T if site.is_lookup else rows @ matrix
        weights = np.square(_row_weights([exact])[0], dtype=np.float64)
        errors = {form: float(np.square(y - exact).sum(1) @ weights) for form, y in results.items()}
        probed = site.formats[0].bits, True
        fork = self.probe | {site.y: _finished(site, self.probe, results[probed])}
        return fork, {form: error / errors[probed] if errors[probed] > 0 else 0.0 for form, error in errors.items()}

    def _finish(self, site: Site, matrix: Array, last: Stream) -> None:
        """The last layer's results can be huge, so the streams end one by one."""
        self.seen, piece = [], self.walk.piece_for(self.budgets)
        _compute(site, matrix, [self.probe])
        piece.run(self.probe)
        self.forks[len(self.sites) - 1] = last
        while self.forks:
            index, fork = self.forks.popitem()
            if fork is not last:
                _compute(site, matrix, [fork])
            try:
                piece.run(fork)
            except Exception:  # as in `_advance_forks`
                continue
            self.harms[index] = max(self._harm(name, fork) for name in self.budgets)

    def _harm(self, name: str, fork: Stream) -> float:
        """The share of a budget, to the power at which the shares of independent errors add up."""
        (measure, limit), want, got = self.budgets[name], self.probe.get(name), fork.get(name)
        if misfit(want, got):
            return RUINOUS
        pairs = [pair for pair in zip(leaves(want), leaves(got), strict=True) if pair[0].dtype.kind in "biuf"]
        share = MEASURES[measure](pairs) / max(limit, 1e-9)
        return min(share ** power_of(measure), RUINOUS) if math.isfinite(share) else RUINOUS

    def results(self) -> list[float]:
        return self.harms


def power_of(measure: str) -> int:
    """kl and cosine grow with the square of a small error already."""
    return 1 if measure in ("cosine", "kl") else 2


class Sweep(_Pass):
    def start(self, feeds: Sequence[Feed], bits: Mapping[int, int]) -> None:
        """A weight that is not in `bits` stays in float."""
        self.precise, self.given, self.bits = [dict(feed) for feed in feeds], [dict(feed) for feed in feeds], bits

    def step(self, index: int) -> Rounded | None:
        site, streams = self.sites[index], [*self.precise, *self.given]
        self.reach(site, streams)
        matrix = site.matrix.read()
        rounded = self.round(site, matrix, self.given, self.precise) if self.decides(site) else None
        if index + 1 < len(self.sites):
            _compute(site, matrix, self.precise)
            bits = self.bits.get(site.weight)
            _compute(site, rounded[bits].restored() if rounded and bits else matrix, self.given)
            self.walk.release(site.reads, streams)
        return rounded


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).astype(np.float32, copy=False)


def _finished(site: Site, stream: Stream, rows: Array) -> Array:
    x, bias = stream[site.x], stream[site.bias] if isinstance(site.bias, str) else site.bias
    y = rows.reshape(*(x.shape if site.is_lookup else x.shape[:-1]), rows.shape[-1])
    y = y if np.all(site.gain == 1) else y * site.gain
    return np.ascontiguousarray(y if bias is None else y + bias * site.beta, site.dtype)


def _batches(arrays: Sequence[Array]) -> Iterator[slice]:
    """Products of a few rows are slow."""
    start = count = 0
    for end, array in enumerate(arrays, 1):
        count += math.prod(array.shape[:-1])
        if count >= _ROWS_AT_ONCE or end == len(arrays):
            yield slice(start, end)
            start, count = end, 0


def _compute(site: Site, matrix: Array, streams: Sequence[Stream]) -> None:
    inputs = [stream[site.x] for stream in streams]
    for some in _batches(inputs):
        if site.is_lookup:
            results = [matrix[:, x.reshape(-1)].T for x in inputs[some]]
        else:
            rows = [_rows(x) for x in inputs[some]]
            results = np.split(np.concatenate(rows) @ matrix, np.cumsum([len(each) for each in rows[:-1]], dtype=int))
        for stream, y in zip(streams[some], results, strict=True):
            stream[site.y] = _finished(site, stream, y)


def _row_weights(inputs: Sequence[Array]) -> list[Array]:
    """Factors that keep a few loud rows from deciding for all."""
    norms = [np.sqrt(np.einsum("ij,ij->i", rows, rows)) for rows in map(_rows, inputs)]
    heard = np.concatenate([norm[norm > 0] for norm in norms])
    limit = np.float32(_LOUDEST_ROW * np.median(heard) if heard.size else 1)
    return [limit / np.maximum(norm, limit) for norm in norms]


def _moments_of(given: Sequence[Array], precise: Sequence[Array]) -> tuple[Array | None, Array | None]:
    """XᵀX, damped, and Xᵀ(P - X), for the given rows X and the precise rows P. None for what they cannot tell."""
    if not given:
        return None, None
    weights, channels = _row_weights(given), given[0].shape[-1]
    are_paired = [x.shape for x in given] == [x.shape for x in precise]  # a router may choose other rows
    moments, drift = np.zeros((2, channels, channels), np.float32)
    for some in _batches(given):
        factors = np.concatenate(weights[some])[:, None]
        rows = np.concatenate([_rows(x) for x in given[some]]) * factors
        moments += rows.T @ rows
        if are_paired:
            drift += rows.T @ (np.concatenate([_rows(x) for x in precise[some]]) * factors - rows)
    loudness = np.diag(moments)
    if not (loudness.any() and np.isfinite(moments).all() and np.isfinite(drift).all()):
        return None, None
    # The fewer the rows, the less their correlations are to be believed.
    damping = _LEAST_DAMPING + _DAMPING_BY_SCARCITY * channels / sum(map(len, weights))
    moments[np.diag_indices(channels)] += damping * (loudness + np.median(loudness[loudness > 0])) / 2
    return moments, drift if are_paired else None
