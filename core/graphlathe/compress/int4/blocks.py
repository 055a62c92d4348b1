"""Rounding a matrix by blocks of input channels, each with a scale of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphlathe.compress.rounding import error_feedback, rounded_in_turn
from graphlathe.ir import Array, Scratch, Tensor

_SHRINKS = (1.0, 0.94, 0.88, 0.82)
"""A grid that leaves out the extremes of its block is finer for all the rest."""
_IN_CACHE, _COLUMNS_AT_ONCE = 1 << 16, 4096
_HALF_SCALES = (2e-5, 6e4)
_LARGEST_SMOOTHING = 16
_SMOOTHING_POWERS = (0.25, 0.45)
_WORTH_AN_OP = 0.96
_SAMPLED_COLUMNS = 128


@dataclass(frozen=True)
class Format:
    bits: int
    block: int
    """0 for one block of all channels."""
    has_zeros: bool
    """Without zero points, the middle level stands for 0."""

    def bytes_for(self, channels: int, columns: int) -> float:
        block = self.block or channels
        return -(-channels // block) * columns * ((block + self.has_zeros) * self.bits / 8 + 2)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A rounded matrix, on disk. Row k is (levels - zeros) · scales · smoothing[k]."""

    format: Format
    levels: Tensor
    """One byte each, in the matrix's shape."""
    scales: Tensor
    zeros: Tensor
    """Like the scales, they have a row for each block."""
    smoothing: Array | None
    """What the input's channels are multiplied by."""
    layouts: dict[str, tuple[Tensor, Tensor, Tensor | None]] = field(default_factory=dict)
    """The same as some op takes it, once a recipe has needed that."""

    @property
    def block(self) -> int:
        return self.format.block or self.levels.shape[0]

    def part(self, columns: slice, scratch: Scratch) -> "Blocks":
        tensors = (Tensor.of(tensor.array()[:, columns], scratch) for tensor in (self.levels, self.scales, self.zeros))
        return Blocks(self.format, next(tensors), next(tensors), next(tensors), self.smoothing)

    def restored(self, columns: Array | slice = slice(None)) -> Array:
        matrix = self.levels.array()[:, columns].astype(np.float32)
        scales, zeros = (tensor.array()[:, columns].astype(np.float32) for tensor in (self.scales, self.zeros))
        for index in range(len(scales)):
            rows = matrix[index * self.block : (index + 1) * self.block]
            rows -= zeros[index]
            rows *= scales[index]
        if self.smoothing is not None:
            matrix *= self.smoothing[:, None]
        return matrix


def in_blocks(matrix: Array, form: Format, smoothing: Array | None, moments: Array | None, scratch: Scratch) -> Blocks:
    """With the second `moments` of the input channels, errors are made to cancel on such inputs."""
    factors = np.ones(len(matrix), np.float32) if smoothing is None else smoothing
    smoothed = None if moments is None else moments * factors * factors[:, None]
    loudness = np.ones_like(factors) if smoothed is None else np.diag(smoothed) / np.diag(smoothed).mean()
    feedback = None if smoothed is None else error_feedback(smoothed)
    owners, top = np.arange(len(matrix)) // (form.block or len(matrix)), 2**form.bits - 1
    levels, grids = np.empty(matrix.shape, np.uint8), []
    is_half = _HALF_SCALES[0] < float(np.abs(_some_columns(matrix)).mean()) / 2 ** (form.bits - 2)
    is_half &= max(matrix.max(), -matrix.min()) * _LARGEST_SMOOTHING / top < _HALF_SCALES[1]
    for columns in _spans(matrix.shape[1], _COLUMNS_AT_ONCE):
        part = matrix[:, columns] / factors[:, None]
        scales, zeros, _ = _grids(part, form, loudness, np.float16 if is_half else np.float32)
        steps = scales.astype(np.float32)
        if feedback:
            levels[:, columns] = rounded_in_turn(part, steps, zeros, owners, top, feedback)
        else:
            part /= steps[owners]
            part += zeros[owners]
            levels[:, columns] = np.rint(part, out=part).clip(0, top, out=part)
        grids.append((scales, zeros.astype(np.uint8)))
    scales, zeros = (np.concatenate(parts, 1) for parts in zip(*grids, strict=True))
    return Blocks(form, Tensor.of(levels, scratch), Tensor.of(scales, scratch), Tensor.of(zeros, scratch), smoothing)


def _spans(count: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, count, step))


def _some_columns(matrix: Array) -> Array:
    return matrix[:, :: max(1, matrix.shape[1] // _SAMPLED_COLUMNS)]


def _blocked(matrix: Array, block: int) -> Array:
    """The last block is filled up with zeros."""
    padding = -len(matrix) % block
    padded = np.pad(matrix, ((0, padding), (0, 0))) if padding else matrix
    return padded.reshape(len(padded) // block, block, matrix.shape[1])


def _grids(
    matrix: Array, form: Format, loudness: Array, kind: type[np.floating] = np.float32
) -> tuple[Array, Array, float]:
    """Each block's scale and zero point, and the squared error that is left, in which loud channels count for more."""
    block, top, middle = form.block or len(matrix), 2**form.bits - 1, 2 ** (form.bits - 1)
    blocks, importance = _blocked(matrix, block), _blocked(loudness[:, None], block).transpose(0, 2, 1)
    low, high = blocks.min(1, initial=0), blocks.max(1, initial=0)
    widest = (high - low) / top if form.has_zeros else np.maximum(high / (middle - 1), -low / middle)
    least = np.finfo(np.float16).smallest_subnormal if kind == np.float16 else 1e-30
    scales, zeros, errors = np.empty(low.shape, kind), np.empty_like(low), np.full_like(low, np.inf)
    for shrink in _SHRINKS if form.bits < 8 else _SHRINKS[:1]:
        stored = np.maximum(widest * shrink, least).astype(kind)
        step = stored.astype(np.float32)
        zero = np.rint(top / 2 - (high + low) / 2 / step).clip(0, top) if form.has_zeros else np.full_like(step, middle)
        if form.bits == 8:
            return stored, zero, float((np.square(step) * importance.sum(2)).sum() / 12)
        error = np.empty_like(step)
        for some in _spans(len(blocks), max(1, _IN_CACHE // blocks[0].size)):
            exact = blocks[some] / step[some, None]
            off = np.rint(exact)
            np.minimum(np.maximum(off, -zero[some, None], out=off), top - zero[some, None], out=off)
            off -= exact
            error[some] = (importance[some] @ np.square(off, out=off))[:, 0]
        error *= np.square(step)
        is_better = ~(error >= errors)
        scales, zeros, errors = (
            np.where(is_better, *pair) for pair in ((stored, scales), (zero, zeros), (error, errors))
        )
    return scales, zeros, float(errors.sum(dtype=np.float64))


def smoothing_for(matrix: Array, moments: Array, form: Format) -> Array | None:
    """Factors that make loud input channels quieter and their weights larger, as AWQ and SmoothQuant do. Those weights
    are then rounded more finely, and the activations fit 8 bits better. None if it gains too little."""
    sample, loudness = np.ascontiguousarray(_some_columns(matrix)), np.diag(moments) / np.diag(moments).mean()
    sizes = np.square(sample).mean(1)
    if not sizes.any():
        return None
    logs = np.log((sizes + 0.01 * sizes.mean()) / loudness) / 2
    best, least = None, _grids(sample, form, loudness)[2] * _WORTH_AN_OP
    for power in _SMOOTHING_POWERS:
        factors = np.exp((logs - np.median(logs)) * power).clip(1 / _LARGEST_SMOOTHING, _LARGEST_SMOOTHING)
        factors = factors.astype(np.float16).astype(np.float32)
        if (error := _grids(sample / factors[:, None], form, loudness * np.square(factors))[2]) < least:
            best, least = factors, error
    return best


def as_the_kernel_rounds(rows: Array, blocks: Blocks) -> Array:
    """Input rows after MatMulNBits has rounded each of their blocks to int8."""
    factors = np.float32(1) if blocks.smoothing is None else blocks.smoothing
    parts = _blocked((rows * factors).T, blocks.block)
    steps = np.maximum(np.abs(parts).max(1, keepdims=True) / 127, np.float32(1e-30))
    return np.asarray(
        (np.rint(parts / steps) * steps).reshape(len(parts) * blocks.block, len(rows))[: rows.shape[1]].T / factors
    )
