"""Weights that are quantized by blocks or to fewer than 8 bits."""

from typing import NamedTuple

import numpy as np

from graphlathe.ir import Array, Node, Value, dtypes
from graphlathe.legalize.decomposer import Decomposer, Decompositions, type_of
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_BLOCKS_OPSET = 21


def _array(value: Value) -> Array:
    return require(value.const, "its weight, scales or zero points are computed").array()


@decomposition("DequantizeLinear")
def dequantized_constant(node: Node, build: Decomposer) -> Replacement:
    x, axis, block = _array(node.inputs[0]).astype(np.float32), node.attr("axis"), node.attr("block_size")

    def for_each_element(value: Value) -> Array:
        array = _array(value).astype(np.float32)
        if array.size == 1:
            return array.reshape(())
        if block:
            return array.take(np.arange(x.shape[axis]) // block, axis)
        return array.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))

    if node.input(2):
        x -= for_each_element(node.inputs[2])
    x *= for_each_element(node.inputs[1])
    return build.const(x.astype(dtypes.to_numpy(type_of(node.output)), copy=False))


class _Blocks(NamedTuple):
    """The weight of a MatMulNBits, with a row for each input feature and a column for each output feature."""

    levels: Array
    scales: Array
    zeros: Array
    """Like the scales, they have a row for each block."""


def _unpacked(packed: Array, columns: int, rows: int, bits: int) -> Array:
    """Each column is packed by itself, from the low bits of a byte to the high ones."""
    levels = packed.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return np.asarray(levels.reshape(columns, -1)[:, :rows].T)


def _blocks_of(node: Node) -> _Blocks:
    bits, columns, zero = node.attr("bits"), node.attr("N"), node.input(3)
    require(bits in (2, 4, 8) and not node.attr("weight_prepacked"), "its weight is packed in another way")
    scales = _array(node.inputs[2]).reshape(columns, -1).T
    if not zero:
        zeros = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
    elif zero.dtype in dtypes.INTEGERS:
        zeros = _unpacked(_array(zero), columns, len(scales), bits)
    else:
        zeros = _array(zero).reshape(columns, -1).T
    return _Blocks(_unpacked(_array(node.inputs[1]), columns, node.attr("K"), bits), scales, zeros)


def _layer(node: Node, weight: Value, build: Decomposer) -> Value:
    result = build.op("MatMul", node.inputs[0], weight)
    return build.op("Add", result, bias) if (bias := node.operand("bias")) else result


@decomposition("com.microsoft::MatMulNBits")
def product_with_blocked_weight(node: Node, build: Decomposer) -> Replacement:
    """The weight stays small. It is transposed only once it is dequantized, or else onnxruntime would fuse the pair
    into a MatMulNBits that rounds its input to 8 bits."""
    if build.opset < _BLOCKS_OPSET or node.operand("g_idx") or node.input(3).dtype in dtypes.FLOATS:
        return None
    blocks, kind = _blocks_of(node), dtypes.to_numpy(dtypes.NUMBERS[f"uint{max(4, node.attr('bits'))}"])
    operands = blocks.levels.T.astype(kind), blocks.scales.T, blocks.zeros.T.astype(kind)
    weight = build.op("DequantizeLinear", *operands, axis=1, block_size=node.attr("block_size"))
    return _layer(node, build.op("Transpose", weight, perm=[1, 0]), build)


@decomposition("com.microsoft::MatMulNBits")
def product_with_float_weight(node: Node, build: Decomposer) -> Replacement:
    (levels, scales, zeros), groups = _blocks_of(node), node.operand("g_idx")
    owners = _array(groups)[: len(levels)] if groups else np.arange(len(levels)) // node.attr("block_size")
    weight = levels.astype(np.float32)
    weight -= zeros[owners]
    weight *= scales[owners]
    return _layer(node, build.const(weight.astype(scales.dtype, copy=False)), build)
