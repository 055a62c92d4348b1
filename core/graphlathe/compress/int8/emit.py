"""Writing the integer encodings into the graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphlathe.compress.int8.forms import Forms, Span
from graphlathe.compress.int8.fused import fused, is_whole
from graphlathe.compress.int8.layers import Encoding
from graphlathe.compress.int8.static import Marks
from graphlathe.compress.int8.storage import as_type, dequantized, expanded, folded, looked_up
from graphlathe.compress.int8.weights import Use, uses_of
from graphlathe.contract import Contract, Loss
from graphlathe.ir import Array, Graph, Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.coefficients import absorbed
from graphlathe.matching.weights import Affine, wide
from graphlathe.ops.traits import NORMALIZATION
from graphlathe.passes.captures import tidy_bodies
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context

QUANTIZE = "quantize"


@dataclass(frozen=True)
class Quantization:
    """The recipe of int8."""

    forms: Forms
    encodings: Mapping[int, Encoding]
    """By the use's place in `uses_of`."""
    spans: Mapping[int, Span]
    """For the static ones among them: the range of what they quantize."""
    ranges: Mapping[str, Span]
    """The least and the most that calibration saw of a value, by its name."""
    loss: Loss
    note: str
    hints: Sequence[str]

    def __call__(self, manager: PassManager, contract: Contract) -> None:
        contract.loss = self.loss
        contract.assumptions.append(self.note)
        contract.hints += self.hints
        Pass(QUANTIZE, partial(_quantize, recipe=self))(manager)


def _quantize(graph: Graph, context: Context, recipe: Quantization) -> None:
    uses, chosen = uses_of(context.model), defaultdict[Node, list[tuple[Use, int]]](list)
    for index in recipe.encodings:
        chosen[uses[index].node].append((uses[index], index))
    for inner in list(graph.with_bodies()):
        build = Builder(inner, context)
        marks = Marks(build, recipe.forms, recipe.ranges if inner is graph else {})
        for node in list(inner.nodes):
            build.position = node.position
            if node in chosen:
                _convert(node, chosen[node], recipe, marks)
            else:
                marks.follow(node)
        build.sweep()
    tidy_bodies(context)
    context.count(QUANTIZE, times=len(chosen))


def _convert(node: Node, uses: list[tuple[Use, int]], recipe: Quantization, marks: Marks) -> None:
    build, encodings = marks.build, {use.slot: recipe.encodings[index] for use, index in uses}
    if is_whole(node, encodings):
        for old, new in zip(node.outputs, fused(node, encodings, build), strict=True):
            if old:
                build.replace(old, new)
        return
    for use, index in sorted(uses, key=lambda pair: pair[0].slot):
        encoding = encodings[use.slot]
        if use.kind == "quantizer":
            build.replace(node.output, build.const(folded(use)))
        elif use.kind == "table" and encoding.is_aligned:
            build.replace(node.output, looked_up(use, encoding, build))
        elif use.kind == "conv" and encoding.activations == "static":
            marks.convolve(node, encoding, recipe.spans[index])
        elif use.kind == "product" and encoding.activations != "float":
            result = _product(node, encoding, recipe.spans.get(index), marks)
            build.replace(node.output, as_type(result, node.output.dtype, build))
        else:
            operands = list(node.inputs)
            operands[use.slot] = expanded(use, encoding, build)
            build.set_inputs(node, operands)


def _product(node: Node, encoding: Encoding, span: Span | None, marks: Marks) -> Value:
    """It is static if it has a `span`."""
    build, alpha = marks.build, np.float32(node.attr("alpha") if node.op == "Gemm" else 1)
    x, peaks = _prepared(as_type(node.inputs[0], dtypes.FLOAT, build), encoding, build), None
    bias = _bias(node, None if encoding.offset is None else encoding.offset * alpha, build)
    if encoding.by_row:
        peaks = build.op("Max", build.op("ReduceMax", build.op("Abs", x), axes=[-1]), 1e-30)
        x = build.op("Div", x, peaks)
    weight, scales = build.const(encoding.weight), encoding.scales
    if span is None:  # onnxruntime makes one DynamicQuantizeMatMul of the quantizer, the product and the scales
        integers, scale, zero = build.multi("DynamicQuantizeLinear", 3, x)
        sums = build.op("MatMulInteger", integers, _as_columns(weight, encoding, build), zero)
        result = build.op("Mul", build.op("Cast", sums, to=dtypes.FLOAT), build.op("Mul", scale, scales * alpha))
    else:
        x, factors = marks.round(x, marks.forms.grid(span)), np.asarray(alpha)
        if not marks.forms.is_per_channel:  # the channels then get their own scales after the product
            factors, scales = scales / scales.max() * alpha, np.full_like(scales, scales.max())
        is_scaled = bool((factors != 1).any())
        weight = _as_columns(dequantized(weight, scales, encoding.axis, build), encoding, build)
        # onnxruntime would make a Gemm of the two, and has no integer kernel for one with a float bias.
        needs_gemm = marks.forms.support.needs_integer_results and x.rank == 2 and not (is_scaled or peaks)
        is_vector = bias.const and bias.shape == scales.shape
        if needs_gemm and is_vector and (marked := marks.integer_bias(wide(bias), x, scales)):
            return build.op("Gemm", x, weight, marked)
        result = build.op("MatMul", x, weight)
        result = build.op("Mul", result, factors) if is_scaled else result
    result = build.op("Mul", result, peaks) if peaks else result
    return build.op("Add", result, bias) if bias else result


def _as_columns(weight: Value, encoding: Encoding, build: Builder) -> Value:
    """A tied weight is stored as its table wants it, and the runtime transposes it as it loads."""
    return weight if encoding.axis else build.op("Transpose", weight, perm=[1, 0])


def _bias(node: Node, offset: Array | None, build: Builder) -> Value:
    """What is left to add to the product, after an Add that follows it has taken the offset if it can."""
    bias = as_type(node.input(2), dtypes.FLOAT, build)
    bias = build.op("Mul", bias, node.attr("beta")) if bias and node.attr("beta") != 1 else bias
    if offset is None:
        return bias
    if bias:
        return build.const(bias.const.array() + offset) if bias.const else build.op("Add", bias, offset)
    adder = node.output.only_user("Add")
    for value in adder.inputs if adder and node.output.dtype == dtypes.FLOAT else ():
        if adder and value.const and value.shape == offset.shape:
            build.set_inputs(adder, [node.output, build.const(value.const.array() + offset)])
            return ABSENT
    return build.const(offset)


def smooths_for_free(x: Value) -> bool:
    """Whether the weights of a normalization, fused or spelled out, are likely to take a scale for each channel."""
    if len(x.users) > 1 or x.dtype != dtypes.FLOAT or (node := x.producer) is None:
        return False
    if node.op in NORMALIZATION:
        return True
    others = [value for value in node.inputs if not value.const]
    if node.op not in ("Add", "Mul") or len(others) != 1:
        return False
    return node.op == "Mul" or (others[0].made_by("Mul") is not None and smooths_for_free(others[0]))


def _prepared(x: Value, encoding: Encoding, build: Builder) -> Value:
    if encoding.smoothing is None:
        return x
    shift = np.zeros(()) if encoding.centre is None else -encoding.centre.astype(np.float64) * encoding.smoothing
    if smooths_for_free(x):
        affine = Affine(x, encoding.smoothing.astype(np.float64), shift)
        if free := absorbed(affine, build, steps=2 if x.made_by("Add") else 1):
            return free
    return build.op("Mul", x if encoding.centre is None else build.op("Sub", x, encoding.centre), encoding.smoothing)
