"""Quantizers, random ops, and ops whose sizes depend on data."""

import numpy as np

from graphlathe.ir import Array, Node
from graphlathe.ir.dim import floordiv, is_size_arithmetic, maximum
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.layouts import AXIS, Layout, leaves_the_last
from graphlathe.ops.parameters import vector
from graphlathe.ops.routes import Routes, by_input, keeps_all_axes, keeps_the_batch, mixing, without
from graphlathe.ops.shapes import same
from graphlathe.ops.traits import (
    DECISION,
    KEEPS_ELEMENTS,
    OPTIONAL_OUTPUTS,
    OVERFLOW_PRONE,
    QUANTIZATION_MARK,
    QUANTIZER,
    RANDOM,
    SELECTS,
    SHAPE_ARITHMETIC,
    SIZED_BY_DATA,
    UNRELIABLE_SIZES,
)


def quantizer_routes(node: Node) -> Routes:
    rank = len(node.output.dims)
    if node.inputs[1].shape in ((), (1,)):
        return keeps_all_axes(node)
    route = without(range(rank), [(1 if node.attr("axis") is None else node.attr("axis")) % rank])
    return Routes([route] * (len(node.inputs) if node.attr("block_size") else 1), broadcasts=False)


_QUANTIZER_LAYOUT = Layout(
    ["axis"],
    operands=lambda node: len(node.inputs) if node.attr("block_size") else 1,
    fits=lambda node, perm: not node.inputs[0].const,  # a weight stays as its layer's kernel wants it
)
define("QuantizeLinear", QUANTIZER, QUANTIZATION_MARK, shape=same, routes=quantizer_routes, layout=_QUANTIZER_LAYOUT)
define("DequantizeLinear", QUANTIZATION_MARK, shape=same, routes=quantizer_routes, layout=_QUANTIZER_LAYOUT)


@define("DynamicQuantizeLinear", QUANTIZER)
def dynamic_quantize(node: Node) -> list[Guess]:
    return [node.inputs[0].shape, (), ()]


define("Bernoulli RandomNormalLike RandomUniformLike", RANDOM, shape=same)
define("Multinomial RandomNormal RandomUniform", RANDOM)


@define("Dropout", KEEPS_ELEMENTS, routes=keeps_all_axes)
def dropout(node: Node) -> list[Guess]:
    return [node.inputs[0].shape] * len(node.outputs)


@define("NonZero", SIZED_BY_DATA)
def nonzero(node: Node) -> Guess:
    return node.inputs[0].rank or None, None  # runtimes disagree about a scalar


def _count(node: Node, *limits: Array) -> Array:
    return np.array(range(*(limit.item() for limit in limits)), limits[0].dtype)


@define("Range", SIZED_BY_DATA, SHAPE_ARITHMETIC, OVERFLOW_PRONE, compute_integers=_count, rounded_inputs=[0, 1, 2])
def arange(node: Node) -> Guess:
    start, limit, delta = (vector(value) for value in node.inputs)
    if not (start and limit and delta and isinstance(step := delta[0], int) and step):
        return (None,)
    if not (is_size_arithmetic(start[0]) and is_size_arithmetic(limit[0])):
        return (None,)
    distance = limit[0] - start[0] if step > 0 else start[0] - limit[0]
    return (floordiv(maximum(distance, 0) + abs(step) - 1, abs(step)),)


@define("STFT", UNRELIABLE_SIZES, routes=keeps_the_batch)
def stft(node: Node) -> Guess:
    return (node.inputs[0].shape or (None,))[0], None, None, 2


def _transformed_axes(node: Node, rank: int) -> list[int] | None:
    axes = [node.attr("axis")] if node.operator.since < 20 else node.ints("axis") if node.has("axis") else [-2]
    return axes and [axes[0] % rank, rank - 1]


def _one_hot_routes(node: Node) -> Routes:
    rank = len(node.output.dims)
    return Routes([[axis for axis in range(rank) if axis != node.attr("axis") % rank]])


define("Compress", SIZED_BY_DATA, KEEPS_ELEMENTS, layout=AXIS)
define("Unique", SIZED_BY_DATA, OPTIONAL_OUTPUTS)
define("NonMaxSuppression", DECISION, coordinates=[0])
define("GridSample", coordinates=[1], routes=lambda node: by_input(node, {0: [0], 1: [0]}))
define("MaxRoiPool RoiAlign", coordinates=[1])
define("OneHot", rounded_inputs=[0, 1], routes=_one_hot_routes, layout=Layout(new_axes="axis"))
define("DFT", routes=mixing(_transformed_axes), layout=Layout(["axis"], fits=lambda _, perm: leaves_the_last(1, perm)))
define("StringNormalizer", UNRELIABLE_SIZES, SELECTS)
define(
    "ReverseSequence",
    KEEPS_ELEMENTS,
    layout=Layout(["batch_axis", "time_axis"], fits=lambda node, perm: set(perm[:2]) == {0, 1}),
)
define("ConcatFromSequence SequenceAt SequenceConstruct SequenceInsert", KEEPS_ELEMENTS)
define("SplitToSequence", KEEPS_ELEMENTS, UNRELIABLE_SIZES)
