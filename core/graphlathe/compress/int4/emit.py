"""Writing rounded weights into the graph, for onnxruntime's own ops or for standard ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphlathe.compress.int4.blocks import Blocks
from graphlathe.compress.int4.weights import layers_of
from graphlathe.contract import Contract, Loss
from graphlathe.ir import Array, Graph, Node, Scratch, Tensor, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.storage import transposed_matrix
from graphlathe.matching.coefficients import absorbed
from graphlathe.matching.weights import Affine
from graphlathe.ops.traits import NORMALIZATION
from graphlathe.passes.captures import tidy_bodies
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context

QUANTIZE = "quantize_in_blocks"
_INT8_ACTIVATIONS = 4


@dataclass(frozen=True)
class Encoding:
    parts: Sequence[Blocks]
    """The matrix, or its first columns and then the rest. All have the same smoothing."""
    rounds_activations: bool
    is_table: bool
    """Whether any layer looks entries up in the weight."""
    gain: Array | None = None
    """For a lookup in a tied table: the factors by which its channels differ from the head's."""


@dataclass(frozen=True)
class BlockQuantization:
    """The recipe of int4."""

    encodings: Mapping[int, Encoding]
    """By the layer's place in `layers_of`."""
    is_fused: bool
    loss: Loss
    note: str

    def __call__(self, manager: PassManager, contract: Contract) -> None:
        contract.loss = self.loss
        contract.assumptions.append(self.note)
        Pass(QUANTIZE, partial(_quantize, recipe=self))(manager)


def _quantize(graph: Graph, context: Context, recipe: BlockQuantization) -> None:
    layers = layers_of(context.model)
    encodings = {layers[index].node: encoding for index, encoding in recipe.encodings.items()}
    for inner in list(graph.with_bodies()):
        build = Builder(inner, context)
        for node in [node for node in inner.nodes if node in encodings]:
            build.position = node.position
            emit = _lookup if node.op == "Gather" else _product
            build.replace(node.output, emit(node, encodings[node], build, is_fused=recipe.is_fused))
        build.sweep()
    tidy_bodies(context)
    context.count(QUANTIZE, times=len(encodings))


def _product(node: Node, encoding: Encoding, build: Builder, *, is_fused: bool) -> Value:
    smoothing, x = encoding.parts[0].smoothing, node.inputs[0]
    dtype = node.output.dtype
    if smoothing is not None:
        scaling = Affine(x, smoothing.astype(np.float64), np.zeros(()))
        free = x.made_for_one_by(*NORMALIZATION) and absorbed(scaling, build)
        x = free or build.op("Mul", x, smoothing.astype(dtypes.to_numpy(dtype)))
    result, *rest = (
        _packed_product(x, blocks, encoding, dtype, build)
        if is_fused
        else build.op("MatMul", x, _standard_weight(blocks, encoding, dtype, build))
        for blocks in encoding.parts
    )
    if rest:
        result = build.op("Concat", result, *rest, axis=-1)
    if node.op == "Gemm" and node.attr("alpha") != 1:
        result = build.op("Mul", result, node.attr("alpha"))
    if bias := node.input(2):
        result = build.op("Add", result, bias if node.attr("beta") == 1 else build.op("Mul", bias, node.attr("beta")))
    return result


def _packed_product(x: Value, blocks: Blocks, encoding: Encoding, dtype: int, build: Builder) -> Value:
    return build.op(
        "com.microsoft::MatMulNBits",
        x,
        *_operands(blocks, "packed", dtype, build),
        K=blocks.levels.shape[0],
        N=blocks.levels.shape[1],
        bits=blocks.format.bits,
        block_size=blocks.block,
        accuracy_level=_INT8_ACTIVATIONS if encoding.rounds_activations else None,
    )


def _standard_weight(blocks: Blocks, encoding: Encoding, dtype: int, build: Builder) -> Value:
    """onnxruntime fuses DequantizeLinear and MatMul into a MatMulNBits that rounds its input, unless a Transpose is
    between them."""
    # That fusion fails on operands from an outer graph. Folding a Transpose gives a body copies of its own, unless
    # they are so small that we fold it first.
    is_in_body = build.graph is not build.context.model.graph
    if not encoding.rounds_activations or (is_in_body and blocks.scales.size < build.fold_limit):
        weight = _dequantized(blocks, _operands(blocks, "entries", dtype, build), 1, build)
        return build.op("Transpose", weight, perm=[1, 0])
    is_flipped = encoding.is_table or is_in_body
    operands = _operands(blocks, "entries" if is_flipped else "channels", dtype, build)
    if is_flipped:
        operands = [
            each and (build.op("Transpose", each, perm=[1, 0]) if each.rank == 2 else each) for each in operands
        ]
    return _dequantized(blocks, operands, 0, build)


def _dequantized(blocks: Blocks, operands: list[Value], axis: int, build: Builder) -> Value:
    """`axis` is that of the input channels."""
    if blocks.format.block:
        return build.op("DequantizeLinear", *operands, axis=axis, block_size=blocks.block)
    return build.op("DequantizeLinear", operands[0], build.op("Reshape", operands[1], [-1]), axis=1 - axis)


def _lookup(node: Node, encoding: Encoding, build: Builder, *, is_fused: bool) -> Value:
    (first, *others), indices, dtype = encoding.parts, node.inputs[1], node.output.dtype
    if others:
        [second], count = others, first.levels.shape[1]
        # A negative index counts from the end of the whole table.
        wrapped = build.op("Add", indices, count + second.levels.shape[1])
        indices = build.op("Where", build.op("Less", indices, 0), wrapped, indices)
        is_first = build.op("Less", indices, count)
        places = (
            build.op("Where", is_first, indices, 0),
            build.op("Where", is_first, 0, build.op("Sub", indices, count)),
        )
        both = (_rows(*pair, dtype, build, is_fused=is_fused) for pair in zip(encoding.parts, places, strict=True))
        rows = build.op("Where", build.op("Unsqueeze", is_first, axes=[-1]), *both)
    else:
        rows = _rows(first, indices, dtype, build, is_fused=is_fused)
    factors = [each for each in (first.smoothing, encoding.gain) if each is not None]
    gain = np.prod(factors, 0).astype(dtypes.to_numpy(dtype))
    return rows if np.all(gain == 1) else build.op("Mul", rows, gain)


def _rows(blocks: Blocks, indices: Value, dtype: int, build: Builder, *, is_fused: bool) -> Value:
    channels, entries = blocks.levels.shape
    levels, scales, zeros = _operands(blocks, "packed" if is_fused else "entries", dtype, build)
    if is_fused:
        table, bits = build.op("Reshape", levels, [entries, -1]), blocks.format.bits
        rows = build.op(
            "com.microsoft::GatherBlockQuantized", table, indices, scales, zeros, bits=bits, block_size=blocks.block
        )
        return build.op("Slice", rows, starts=[0], ends=[channels], axes=[-1]) if channels % blocks.block else rows
    rows, scales = (build.op("Gather", table, indices) for table in (levels, scales))
    if blocks.format.block:
        return _dequantized(blocks, [rows, scales], -1, build)
    return build.op("Mul", build.op("Cast", rows, to=dtype), scales)


def _operands(blocks: Blocks, layout: str, dtype: int, build: Builder) -> list[Value]:
    """Scales are stored in float16 where they fit, and runtimes fold their Cast as they load the model."""
    levels, scales, zeros = (
        build.const(each) if each else ABSENT for each in _laid_out(blocks, layout, build.context.scratch)
    )
    return [levels, scales if scales.dtype == dtype else build.op("Cast", scales, to=dtype), zeros]


def _laid_out(blocks: Blocks, layout: str, scratch: Scratch) -> tuple[Tensor, Tensor, Tensor | None]:
    """`packed` is as MatMulNBits takes it. DequantizeLinear takes a row for each of the `channels` or `entries`."""
    if layout not in blocks.layouts:
        bits, arrays = blocks.format.bits, [tensor.array() for tensor in (blocks.levels, blocks.scales, blocks.zeros)]
        levels, scales, zeros = arrays if layout == "channels" else map(transposed_matrix, arrays)
        if layout == "packed":
            levels = np.pad(levels, ((0, 0), (0, -levels.shape[1] % blocks.block)), constant_values=2 ** (bits - 1))
            levels, zeros = _packed(levels, bits).reshape(*scales.shape, -1), _packed(zeros, bits)
            stored = [Tensor.of(array, scratch) for array in (levels, zeros)]
        else:
            stored = [
                _integers(array, bits, scratch, is_signed=not blocks.format.has_zeros) for array in (levels, zeros)
            ]
        blocks.layouts[layout] = stored[0], Tensor.of(scales, scratch), stored[1] if blocks.format.has_zeros else None
    return blocks.layouts[layout]


def _packed(rows: Array, bits: int) -> Array:
    """Two levels of 4 bits share a byte, with the first in its low half."""
    if bits == 8:
        return rows
    rows = np.pad(rows, ((0, 0), (0, rows.shape[1] % 2)))
    return np.asarray(rows[:, ::2] | rows[:, 1::2] << 4)


def _integers(levels: Array, bits: int, scratch: Scratch, *, is_signed: bool) -> Tensor:
    """Flipping the highest bit takes the middle level off, in two's complement."""
    data = _packed((levels ^ np.uint8(is_signed << bits - 1)).reshape(1, -1), bits)
    return Tensor(dtypes.NUMBERS[f"{'' if is_signed else 'u'}int{bits}"], levels.shape, Tensor.of(data, scratch).data)
