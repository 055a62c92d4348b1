"""Quantizers, and ops on quantized tensors."""

from graphlathe.ir import Dim, Node, dtypes
from graphlathe.ops.definition import Guess
from graphlathe.ops.microsoft.schemas import define_contrib
from graphlathe.ops.parameters import normalize
from graphlathe.ops.routes import keeps_all_axes, keeps_the_batch
from graphlathe.ops.shapes import broadcast_shapes, same
from graphlathe.ops.standard.others import quantizer_routes
from graphlathe.ops.standard.spatial import pool
from graphlathe.ops.traits import QUANTIZATION_MARK, QUANTIZER, TAKES_WEIGHTS

define_contrib("QuantizeLinear", QUANTIZER, QUANTIZATION_MARK, shape=same, routes=quantizer_routes)
define_contrib("DequantizeLinear", QUANTIZATION_MARK, shape=same, routes=quantizer_routes)
define_contrib("QLinearLeakyRelu QLinearSigmoid", shape=same, routes=keeps_all_axes)
define_contrib("QLinearSoftmax", shape=same)


@define_contrib("QLinearAdd QLinearMul")
def arithmetic(node: Node) -> Guess:
    return broadcast_shapes([node.inputs[0].shape, node.inputs[3].shape])


@define_contrib("QLinearWhere")
def choice(node: Node) -> Guess:
    return broadcast_shapes([node.inputs[index].shape for index in (0, 1, 4)])


@define_contrib("QLinearConcat", dtype=lambda node: node.inputs[1].dtype)
def joined(node: Node) -> Guess:
    shapes = [value.dims for value in node.inputs[2::3]]
    if not all(shapes):
        return None
    axis = normalize(node.attr("axis"), len(shapes[0]))
    total: Dim = sum(shape[axis] for shape in shapes)
    return *shapes[0][:axis], total, *shapes[0][axis + 1 :]


@define_contrib("QLinearGlobalAveragePool", routes=keeps_the_batch)
def global_average(node: Node) -> Guess:
    if not (shape := node.inputs[0].shape):
        return None
    ones = [1] * (len(shape) - 2)
    return (shape[0], *ones, shape[-1]) if node.attr("channels_last") else (*shape[:2], *ones)


@define_contrib("QLinearAveragePool", routes=keeps_the_batch)
def average(node: Node) -> Guess:
    shape = node.inputs[0].shape
    return shape and (shape[0], *[None] * (len(shape) - 2), shape[-1]) if node.attr("channels_last") else pool(node)[0]


@define_contrib("GatherBlockQuantized", TAKES_WEIGHTS)
def gathered_blocks(node: Node) -> Guess:
    table, indices = node.inputs[0], node.inputs[1].shape
    if not table.shape or indices is None:
        return None
    axis, shape = normalize(node.attr("gather_axis"), len(table.shape)), list(table.shape)
    if dtypes.NAMES[table.dtype] == "uint8":  # a byte packs several elements of the last axis
        shape[-1] *= 8 // max(1, node.attr("bits"))
    return *shape[:axis], *indices, *shape[axis + 1 :]
