"""Writing the integer encodings into the graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphlathe.compress.int8.layers import Encoding, layers_of
from graphlathe.compress.rounding import activation_grid
from graphlathe.contract import Contract, Loss
from graphlathe.ir import Endpoint, Graph, Node, Value, dtypes
from graphlathe.matching.arithmetic import as_clamp
from graphlathe.matching.coefficients import absorbed
from graphlathe.matching.weights import Affine, wide
from graphlathe.ops.traits import NORMALIZATION
from graphlathe.passes.captures import tidy_bodies
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context

QUANTIZE = "quantize"
_PASS_INTEGERS_ON = ("MaxPool",)
FOLLOWERS = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "Mul", *_PASS_INTEGERS_ON)
"""These run on integers too, where all their operands are quantized already."""


@dataclass(frozen=True)
class Quantization:
    """The recipe of int8."""

    encodings: Mapping[int, Encoding]
    """By the layer's place in `layers_of`."""
    ranges: Mapping[str, tuple[float, float]]
    """The least and the most that calibration saw of a value, by its name."""
    loss: Loss
    note: str
    is_per_channel: bool
    """Whether the result's opset has a scale for each channel of a Conv."""

    def __call__(self, manager: PassManager, contract: Contract) -> None:
        contract.loss = self.loss
        contract.assumptions.append(self.note)
        Pass(QUANTIZE, partial(_quantize, quantization=self))(manager)


def _quantize(graph: Graph, context: Context, quantization: Quantization) -> None:
    layers = layers_of(context.model)
    encodings = {layers[index]: encoding for index, encoding in quantization.encodings.items()}
    for inner in list(graph.with_bodies()):
        build = Builder(inner, context)
        static = _Static(build, quantization)
        for node in list(inner.nodes):
            build.position = node.position
            if node in encodings and node.op != "Conv":
                emit = _table if node.op == "Gather" else _product
                build.replace(node.output, emit(node, encodings[node], build))
            elif node in encodings or static.follows(node):
                static.convert(node, encodings.get(node))
        build.sweep()
    tidy_bodies(context)
    context.count(QUANTIZE, times=len(encodings))


def _table(node: Node, encoding: Encoding, build: Builder) -> Value:
    rows = build.op("Cast", build.like(node, build.const(encoding.weight)), to=dtypes.FLOAT)
    return build.op("Mul", rows, build.op("Gather", encoding.scales[:, None], node.inputs[1]))


def _product(node: Node, encoding: Encoding, build: Builder) -> Value:
    """onnxruntime makes one DynamicQuantizeMatMul of the quantizer, the product, the Cast and the scales."""
    x, peaks = _prepared(node.inputs[0], encoding, build), None
    if encoding.by_row:
        peaks = build.op("Max", build.op("ReduceMax", build.op("Abs", x), axes=[-1]), 1e-30)
        x = build.op("Div", x, peaks)
    integers, scale, zero = build.multi("DynamicQuantizeLinear", 3, x)
    sums = build.op("MatMulInteger", integers, build.const(encoding.weight), zero)
    result = build.op("Mul", build.op("Cast", sums, to=dtypes.FLOAT), build.op("Mul", scale, encoding.scales))
    result = build.op("Mul", result, peaks) if peaks else result
    bias = node.input(2) and (
        node.inputs[2] if node.attr("beta") == 1 else build.op("Mul", node.inputs[2], node.attr("beta"))
    )
    if encoding.offset is not None:
        adder = None if bias else node.output.only_user("Add")
        constants = (
            [value for value in adder.inputs if value.const and value.shape == encoding.offset.shape] if adder else []
        )
        if adder and constants:
            build.set_inputs(adder, [node.output, build.const(constants[0].tensor.array() + encoding.offset)])
        else:
            bias = build.op("Add", bias, encoding.offset) if bias else build.const(encoding.offset)
    return build.op("Add", result, bias) if bias else result


def _prepared(x: Value, encoding: Encoding, build: Builder) -> Value:
    if encoding.smoothing is None:
        return x
    shift = np.zeros(()) if encoding.centre is None else -encoding.centre.astype(np.float64) * encoding.smoothing
    if x.made_by(*NORMALIZATION) and (free := absorbed(Affine(x, encoding.smoothing.astype(np.float64), shift), build)):
        return free
    return build.op("Mul", x if encoding.centre is None else build.op("Sub", x, encoding.centre), encoding.smoothing)


class _Static:
    """Puts QuantizeLinear and DequantizeLinear around a Conv, and around what follows it."""

    def __init__(self, build: Builder, quantization: Quantization) -> None:
        self.build, self.ranges, self.is_per_channel = build, quantization.ranges, quantization.is_per_channel
        self.rounded: dict[Value, Value] = {}
        self.grids: dict[Value, tuple[float, int]] = {}
        """For each result of a DequantizeLinear: its scale and its zero point."""

    def follows(self, node: Node) -> bool:
        is_known = node.op in FOLLOWERS and len(node.outputs) == 1 and activated(node).name in self.ranges
        return is_known and all(value in self.grids or value in self.rounded for value in node.inputs)

    def round(self, x: Value, grid: tuple[float, int] | None = None) -> Value:
        if x not in self.grids and x not in self.rounded:
            grid = grid or activation_grid(*self.ranges[x.name])
            operands = np.array(grid[0], np.float32), np.array(grid[1], np.uint8)
            self.rounded[x] = self.build.op(
                "DequantizeLinear", self.build.op("QuantizeLinear", x, *operands), *operands
            )
            self.grids[self.rounded[x]] = grid
        return self.rounded.get(x, x)

    def convert(self, node: Node, encoding: Encoding | None) -> None:
        build, result = self.build, activated(node)
        operands = [self.round(value) for value in node.inputs[: 1 if encoding else None]]
        if encoding:
            axis = {"axis": 0} if self.is_per_channel else {}
            scales = encoding.scales if axis else np.asarray(encoding.scales[0])
            operands.append(
                build.op(
                    "DequantizeLinear", build.const(encoding.weight), scales, np.zeros_like(scales, np.int8), **axis
                )
            )
            if node.input(2):
                steps = np.asarray(scales * np.float32(self.grids[operands[0]][0]))
                bias = np.rint(wide(node.inputs[2]) / steps).clip(-(2**30), 2**30).astype(np.int32)
                operands.append(build.op("DequantizeLinear", bias, steps, **axis))
        build.set_inputs(node, operands)
        readers = list(result.users)
        rounded = self.round(result, self.grids[operands[0]] if node.op in _PASS_INTEGERS_ON else None)
        for reader in readers:
            reader.set_inputs([rounded if value is result else value for value in reader.inputs])
        if any(isinstance(reader, Endpoint) for reader in readers):
            result.name = ""  # the output's name goes to the rounded value


def activated(node: Node) -> Value:
    """A node's result after the Relu or Clip that an integer kernel does by its range alone."""
    clamp = node.output.only_user("Clip", "Relu")
    return clamp.output if clamp and as_clamp(clamp) else node.output
