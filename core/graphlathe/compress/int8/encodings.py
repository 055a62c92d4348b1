"""Choosing a layer's encodings by the activations that it has seen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphlathe.compress.int8.emit import activated
from graphlathe.compress.int8.layers import Encoding, rows_of, stored
from graphlathe.compress.rounding import activation_grid, compensated, quantize_rows
from graphlathe.ir import Array, Node
from graphlathe.rewrite.context import Context

_WORTH_AN_OP = 0.8
"""Smoothing and centring each cost a pass over the activations, so each must cut the error to this share."""


def plain_encoding(node: Node, context: Context, *, has_one_scale: bool = False) -> Encoding:
    integers, scales = quantize_rows(
        rows_of(node), 254 if node.op == "Gather" else context.target.largest_weight_pair, has_one_scale=has_one_scale
    )
    return Encoding(stored(node, integers, context.scratch), scales)


def product_encodings(node: Node, seen: Array, context: Context) -> list[Encoding]:
    """The best with one scale for the activations, and the best with one for each row. `seen` are input rows."""
    rows, mean = rows_of(node), seen.mean(0)
    exact, reach = seen @ rows.T, np.maximum(rows.max(0), -rows.min(0))
    weights = 1 / (np.square(exact).sum(1) + 1e-30)  # a few huge rows must not decide for all
    best: dict[bool, tuple[float, Encoding]] = {}
    for smooths, centres in ((False, False), (True, False), (True, True)):
        spread = np.abs(seen - mean if centres else seen).max(0)
        # A channel that was quiet in calibration may not be so later, so none is blown up far beyond the usual one.
        spread, limit = (np.maximum(each, np.median(each) / 2 + 1e-12) for each in (spread, reach))
        smoothing = np.sqrt(limit / spread).astype(np.float32) if smooths else None
        integers, scales = quantize_rows(
            rows if smoothing is None else rows / smoothing, context.target.largest_weight_pair
        )
        tensor, real = stored(node, integers, context.scratch), integers.T.astype(np.float32)
        encoding = Encoding(
            tensor, scales, False, smoothing, mean if centres else None, rows @ mean if centres else None
        )
        for by_row in (False, True):
            candidate = replace(encoding, by_row=by_row)
            error = float(np.sqrt(np.square(simulate(candidate, seen, real) - exact).sum(1) @ weights))
            if by_row not in best or error < best[by_row][0] * _WORTH_AN_OP:
                best[by_row] = error, candidate
    return [encoding for _, encoding in best.values()]


def rounded_against(seen: Array, node: Node, encodings: list[Encoding], context: Context) -> list[Encoding]:
    """A product's encodings, with weights whose rounding errors cancel on these input rows."""
    rows, tensors = rows_of(node), {}
    for key, encoding in {id(encoding.weight): encoding for encoding in encodings}.items():
        steps = (rows if encoding.smoothing is None else rows / encoding.smoothing) / encoding.scales[:, None]
        tensors[key] = stored(
            node, compensated(steps, _prepared(encoding, seen), context.target.largest_weight_pair), context.scratch
        )
    return [replace(encoding, weight=tensors[id(encoding.weight)]) for encoding in encodings]


def _prepared(encoding: Encoding, x: Array) -> Array:
    x = x if encoding.centre is None else x - encoding.centre
    return x if encoding.smoothing is None else x * encoding.smoothing


def simulate(encoding: Encoding, x: Array, integers: Array | None = None) -> Array:
    """What a product in this encoding gives."""
    x = _prepared(encoding, x)
    peaks = np.maximum(np.abs(x).max(-1, keepdims=True), np.float32(1e-30)) if encoding.by_row else np.float32(1)
    x = x / peaks
    step = np.float32(activation_grid(float(x.min(initial=0)), float(x.max(initial=0)))[0])
    result = np.rint(x / step) @ (encoding.weight.array().astype(np.float32) if integers is None else integers)
    return np.asarray(result * (encoding.scales * step) * peaks + (0 if encoding.offset is None else encoding.offset))


def local_error(node: Node, encoding: Encoding, x: Array, y: Array, ranges: Mapping[str, tuple[float, float]]) -> Array:
    """What a layer's result is off by in a encoding. For a Conv this is noise of the size that rounding gives."""
    if node.op == "Gather":
        return np.asarray(encoding.weight.array()[x] * encoding.scales[x][..., None] - y)
    rows = rows_of(node)
    if node.op != "Conv":
        return np.asarray(simulate(encoding, x) - x @ rows.T)
    before, after = (activation_grid(*ranges[value.name])[0] for value in (node.inputs[0], activated(node)))
    variance = (
        after**2 + before**2 * np.square(rows).sum(1) + np.square(encoding.scales) * rows.shape[1] * np.square(x).mean()
    )
    noise = np.random.default_rng(0).standard_normal(y.shape, np.float32)
    return np.asarray(noise * np.sqrt(variance / 12).reshape(-1, *[1] * (y.ndim - 2)))
