"""Choosing a layer's encodings by the activations that it has seen, and foreseeing their errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphlathe.compress.int8.forms import Forms, Span
from graphlathe.compress.int8.layers import Encoding, Layer
from graphlathe.compress.int8.static import activated
from graphlathe.compress.int8.storage import reads_by_dequantizer
from graphlathe.compress.int8.weights import Use
from graphlathe.compress.rounding import activation_grid, compensated, quantize_rows
from graphlathe.ir import Array
from graphlathe.rewrite.context import Context

_WORTH_AN_OP = 0.8
"""Smoothing and centring each cost a pass over the activations, so each must cut the error to this share."""
_FEW_ROWS = 8
"""So few say nothing about which channels stay quiet. A classifier's last layers see one row for each picture."""
_ANY_PAIR = 254
_LARGEST_BIAS = 2**30
"""In steps. The sum of the products is added to it in 32 bits."""


@dataclass(frozen=True)
class Encoder:
    context: Context
    forms: Forms
    ranges: Mapping[str, Span]
    envelopes: Mapping[str, Array]
    """As in `Statistics`."""

    def span(self, use: Use, encoding: Encoding) -> Span:
        """The range of what a static layer quantizes."""
        if use.kind == "conv":
            return self.ranges[use.data.name]
        envelope = self.envelopes.get(use.data.name)
        if envelope is None:
            return -1, 1
        envelope = encoding.prepared(envelope.astype(np.float32))
        low, high = float(envelope.min(initial=0)), float(envelope.max(initial=0))
        return (-1 if low < 0 else 0, 1) if encoding.by_row else (low, high)

    def plain(self, layer: Layer) -> Encoding:
        """Without a look at any activations but their ranges."""
        rows = layer.rows()
        integers, scales = self._rounded(layer, rows)
        if layer.activations == "static" and layer.kind == "conv":
            least = np.max([self._least_scales(use, len(rows)) for use in layer.uses], 0)
            if (least > scales).any():
                scales = np.maximum(scales, least if self.forms.is_per_channel else least.max())
                integers = np.rint(rows / scales[:, None]).astype(np.int8)
        weight, axis = layer.stored(integers, self.context.scratch)
        by_row = layer.kind == "product" and layer.activations != "float"
        return Encoding(weight, scales, axis, layer.activations, layer.is_aligned, by_row)

    def _least_scales(self, use: Use, channels: int) -> Array:
        """With finer steps, the bias of a channel whose weights are nearly zero would overflow."""
        bias, step = use.node.input(2).const, self.forms.grid(self.ranges[use.data.name]).scale
        sizes = np.abs(bias.array().astype(np.float64)) if bias else np.zeros(channels)
        return np.asarray(sizes / (step * _LARGEST_BIAS), np.float32)

    def _rounded(self, layer: Layer, rows: Array) -> tuple[Array, Array]:
        pair = _ANY_PAIR if layer.activations == "float" else self.context.target.largest_weight_pair
        is_expanded = layer.activations == "float" or layer.is_looked_up
        is_marked = reads_by_dequantizer(layer.tensor, self.context) if is_expanded else layer.kind == "conv"
        return quantize_rows(rows, pair, has_one_scale=is_marked and not self.forms.is_per_channel)

    def for_product(self, layer: Layer, seen: Array) -> list[Encoding]:
        """The best with one scale for the activations, and the best with one for each row. `seen` are input rows."""
        rows, mean = layer.rows(), seen.mean(0)
        exact, reach = seen @ rows.T, np.maximum(rows.max(0), -rows.min(0))
        weights = 1 / (_squared_norms(exact) + 1e-30)  # a few huge rows must not decide for all
        best: dict[bool, tuple[float, Encoding]] = {}
        for smooths, centres in ((False, False), (True, False), (True, True)):
            spread = np.abs(seen - mean if centres else seen).max(0)
            # A channel that was quiet in calibration may not be so later, so none is blown up far beyond the usual one.
            spread = np.maximum(spread, spread.max() * min(1, _FEW_ROWS / len(seen)) ** 2)
            spread, limit = (np.maximum(each, np.median(each) / 2 + 1e-12) for each in (spread, reach))
            smoothing = (np.sqrt(limit) / np.sqrt(spread)).astype(np.float32) if smooths else None
            integers, scales = self._rounded(layer, rows if smoothing is None else rows / smoothing)
            weight, axis = layer.stored(integers, self.context.scratch)
            encoding = Encoding(weight, scales, axis, layer.activations, smoothing=smoothing)
            encoding = replace(encoding, centre=mean, offset=rows @ mean) if centres else encoding
            real = integers.T.astype(np.float32)
            for by_row in (False, True):
                candidate = replace(encoding, by_row=by_row)
                gotten = self._simulated(layer.computing[0], candidate, seen, real)
                error = float(np.sqrt(_squared_norms(gotten - exact) @ weights))
                if by_row not in best or error < best[by_row][0] * _WORTH_AN_OP:
                    best[by_row] = error, candidate
        return [encoding for _, encoding in best.values()]

    def rounded_against(self, seen: Array, layer: Layer, encodings: list[Encoding]) -> list[Encoding]:
        """A product's encodings, with weights whose rounding errors cancel on these input rows."""
        rows, tensors, context = layer.rows(), {}, self.context
        for key, encoding in {id(encoding.weight): encoding for encoding in encodings}.items():
            steps = (rows if encoding.smoothing is None else rows / encoding.smoothing) / encoding.scales[:, None]
            integers = compensated(steps, encoding.prepared(seen), context.target.largest_weight_pair)
            tensors[key], _ = layer.stored(integers, context.scratch)
        return [replace(encoding, weight=tensors[id(encoding.weight)]) for encoding in encodings]

    def _simulated(self, use: Use, encoding: Encoding, x: Array, integers: Array) -> Array:
        """What a product in this encoding gives. `integers` has a column for each channel."""
        x = encoding.prepared(x)
        peaks = np.maximum(np.abs(x).max(-1, keepdims=True), np.float32(1e-30)) if encoding.by_row else np.float32(1)
        x = x / peaks
        if encoding.activations == "static":
            grid = self.forms.grid(self.span(use, encoding))
            step, steps = np.float32(grid.scale), grid.steps(x)
        elif encoding.activations == "dynamic" and np.isfinite(x).all():
            step = np.float32(activation_grid(float(x.min(initial=0)), float(x.max(initial=0)))[0])
            steps = np.rint(x / step)
        else:
            step, steps = np.float32(1), x
        result = steps @ integers * (encoding.scales * step) * peaks
        return np.asarray(result if encoding.offset is None else result + encoding.offset)

    def local_error(self, layer: Layer, use: Use, encoding: Encoding, x: Array | None, y: Array) -> Array:
        """What a use's result `y` is off by. But for products and tables, this is noise of the size to expect."""
        y, scales = y.astype(np.float32, copy=False), encoding.scales
        if x is not None and layer.kind in ("product", "table"):
            integers = encoding.weight.array()
            if use.kind == "table":
                found = integers[x] * scales[x][..., None]
                return np.asarray((found if encoding.smoothing is None else found * encoding.smoothing) - y)
            x, columns = x.astype(np.float32, copy=False), integers if encoding.axis else integers.T
            error = self._simulated(use, encoding, x, columns.astype(np.float32)) - x @ layer.rows().T
            return np.asarray(error * (use.node.attr("alpha") if use.node.op == "Gemm" else 1))
        rows, noise = layer.rows(), np.random.default_rng(0).standard_normal(y.shape, np.float32)
        if x is None or encoding.activations != "static":
            share = _mean_square(scales[rows.any(1)]) / 12 / max(_mean_square(rows), 1e-60)
            return np.asarray(noise * np.float32(np.sqrt(share * _mean_square(y))))
        before, after = (self.forms.grid(self.ranges[value.name]).scale for value in (use.data, activated(use.node)))
        variance = after**2 * self.forms.support.needs_integer_results + before**2 * _squared_norms(rows)
        variance += np.square(scales, dtype=np.float64) * rows.shape[1] * _mean_square(x)
        return np.asarray(noise * np.sqrt(variance / 12).astype(np.float32).reshape(-1, *[1] * (y.ndim - 2)))


def _squared_norms(rows: Array) -> Array:
    """In float64, since the square of a float32 may well overflow."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def _mean_square(array: Array) -> float:
    return float(_squared_norms(array.reshape(1, -1))[0]) / max(array.size, 1)
