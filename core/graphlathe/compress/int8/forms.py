"""Choosing how activations are quantized, by the target, `avoid` and `activations`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphlathe.compress.rounding import activation_grid
from graphlathe.compress.scheme import Workbench
from graphlathe.errors import CannotConvert
from graphlathe.ir import Array
from graphlathe.rewrite.integers import Activations, Int8Support

Span = tuple[float, float]
FIRST_OPSET, PER_CHANNEL_OPSET = 11, 13
_OPS: dict[Activations, set[str]] = {
    "dynamic": {"DynamicQuantizeLinear", "MatMulInteger"},
    "static": {"DequantizeLinear", "QuantizeLinear"},
    "float": set(),
}


class Grid(NamedTuple):
    """The numbers that a static activation is rounded to."""

    scale: float
    zero: int
    dtype: type[np.int8] | type[np.uint8]

    def steps(self, x: Array) -> Array:
        limits = np.iinfo(self.dtype)
        return np.asarray(np.rint(x / np.float32(self.scale)).clip(limits.min - self.zero, limits.max - self.zero))


@dataclass(frozen=True)
class Forms:
    """The activations that each kind of layer gets, where nothing about the layer itself is in the way."""

    support: Int8Support
    products: Activations
    static_convs: tuple[str, ...]
    """The ops. The others keep float activations, since their dynamic kernels are slower than the float ones."""
    is_per_channel: bool
    """Whether DequantizeLinear has a scale for each channel in the result's opset."""

    def grid(self, span: Span) -> Grid:
        if self.support.grid == "asymmetric" or (self.support.grid == "symmetric" and span[0] >= 0):
            return Grid(*activation_grid(*span), np.uint8)
        peak = max(-span[0], span[1])
        return Grid(peak / 127 if peak > 1e-30 else 1.0, 0, np.int8)


def forms_for(bench: Workbench, asked: Activations | None) -> Forms:
    target, opset = bench.context.target, min(bench.opset, bench.context.model.graph.opset)
    support = target.int8
    if asked and (avoided := sorted(_OPS[asked] & target.avoided)):
        raise CannotConvert(f"activations={asked} needs {' and '.join(avoided)}, which avoid forbids")
    if asked in support.lacks:
        raise CannotConvert(f"target={target.name} lacks the ops of activations={asked}; leave that option out")
    if asked == "static" and not bench.calibration.has_samples:
        raise CannotConvert("activations=static takes its ranges from samples, and needs at least two")
    allowed = [each for each, ops in _OPS.items() if not ops & target.avoided]
    products = asked or next((each for each in support.products if each in allowed), "float")
    fast = {"Conv": support.has_fast_convs, "ConvTranspose": support.has_fast_transposed_convs}
    convs = tuple(op for op in fast if asked == "static" or (not asked and fast[op] and "static" in allowed))
    if opset < FIRST_OPSET and (products != "float" or support.needs_dequantizer):
        raise CannotConvert(f"precision=int8 needs opset {FIRST_OPSET} or later; add opset={PER_CHANNEL_OPSET}")
    return Forms(support, products, convs if opset >= FIRST_OPSET else (), bench.opset >= PER_CHANNEL_OPSET)
