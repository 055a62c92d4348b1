"""Putting QuantizeLinear and DequantizeLinear around layers, in the places where the target looks for them."""

from collections.abc import Mapping

import numpy as np

from graphlathe.compress.int8.forms import Forms, Grid, Span
from graphlathe.compress.int8.layers import Encoding
from graphlathe.compress.int8.storage import as_type, dequantized
from graphlathe.ir import Array, Node, Value, dtypes
from graphlathe.matching.arithmetic import as_clamp
from graphlathe.matching.weights import wide
from graphlathe.rewrite.builder import Builder

_PASS_INTEGERS_ON = ("MaxPool",)
FOLLOWERS = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "Mul", *_PASS_INTEGERS_ON)
"""These run on integers too, where all their operands are quantized already."""


class Marks:
    """Those of one graph."""

    def __init__(self, build: Builder, forms: Forms, ranges: Mapping[str, Span]) -> None:
        self.build, self.forms, self.ranges = build, forms, ranges
        self.rounded: dict[Value, Value] = {}
        """The result of a DequantizeLinear that stands for a value, which may be that result itself."""
        self.grids: dict[Value, Grid] = {}
        """For each such result."""

    def round(self, x: Value, grid: Grid) -> Value:
        """A value that is rounded already stays as it is."""
        if x not in self.rounded:
            build, operands = self.build, (np.array(grid.scale, np.float32), np.array(grid.zero, grid.dtype))
            integers = build.op("QuantizeLinear", as_type(x, dtypes.FLOAT, build), *operands)
            self.rounded[x] = real = build.op("DequantizeLinear", integers, *operands)
            self.rounded[real], self.grids[real] = real, grid
        return self.rounded[x]

    def integer_bias(self, bias: Array, x: Value, scales: Array) -> Value | None:
        """None if it does not fit into the sums of the products."""
        steps = scales * np.float32(self.grids[x].scale)
        if not (steps > 0).all() or not (np.abs(bias) <= steps.astype(np.float64) * 1.5 * 2**30).all():
            return None
        integers = self.build.const(np.rint(bias / steps).astype(np.int32))
        return dequantized(integers, steps, 0, self.build, has_zero=False)

    def convolve(self, node: Node, encoding: Encoding, span: Span) -> None:
        build, bias = self.build, node.input(2)
        x = self.round(node.inputs[0], self.forms.grid(span))
        weight = dequantized(build.const(encoding.weight), encoding.scales, encoding.axis, build)
        is_marked = bias.const and self.forms.support.needs_integer_results
        marked = self.integer_bias(wide(bias), x, encoding.scales) if is_marked else None
        self._remake(node, [x, weight, marked or as_type(bias, dtypes.FLOAT, build)])

    def follow(self, node: Node) -> None:
        """Lets a node without a weight run on integers, if that takes no new rounding before it."""
        if node.op not in FOLLOWERS or len(node.outputs) > 1:
            return
        is_fused = not self.forms.support.needs_integer_results
        has_kernel = not is_fused or node.op in _PASS_INTEGERS_ON
        if is_fused and node.op == "Add" and any(value.made_by("Conv", "ConvTranspose") for value in node.inputs):
            # The Conv's kernel adds the residual itself, and reads it in the type that it has.
            residuals = (self.rounded.get(v, v) if v.dtype == dtypes.FLOAT else v for v in node.inputs)
            self.build.set_inputs(node, list(residuals))
        elif has_kernel and activated(node).name in self.ranges and all(value in self.rounded for value in node.inputs):
            self._remake(node, [self.rounded[value] for value in node.inputs])

    def _remake(self, node: Node, operands: list[Value]) -> None:
        build, old = self.build, activated(node)
        result = build.like(node, *operands)
        if old is not node.output:
            result = build.like(old.maker, result, *(as_type(v, dtypes.FLOAT, build) for v in old.maker.inputs[1:]))
        if node.op in _PASS_INTEGERS_ON:
            result = self.round(result, self.grids[operands[0]])
        elif self.forms.support.needs_integer_results or old.only_user(*_PASS_INTEGERS_ON):
            result = self.round(result, self.forms.grid(self.ranges[old.name]))
        new = as_type(result, old.dtype, build)
        if result in self.grids:
            self.rounded[new] = result
        build.replace(old, new)


def activated(node: Node) -> Value:
    """A node's result after the Relu or Clip that an integer kernel does by its range alone."""
    clamp = node.output.only_user("Clip", "Relu")
    return clamp.output if clamp and as_clamp(clamp) else node.output
