"""Reading an int8 weight as floats."""

import numpy as np

from graphlathe.compress.int8.layers import Encoding
from graphlathe.compress.int8.weights import Use
from graphlathe.ir import Array, Node, Tensor, Value, dtypes
from graphlathe.ops.parameters import axis_of, static_shape
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context


def as_type(value: Value, dtype: int, build: Builder) -> Value:
    """Integer layers take and give float32, whatever the type of the model around them."""
    if not value or value.dtype == dtype:
        return value
    if value.const:
        return build.const(value.const.array().astype(dtypes.to_numpy(dtype)))
    return build.op("Cast", value, to=dtype)


def reads_by_dequantizer(weight: Tensor, context: Context) -> bool:
    """Runtimes fold a Cast and a Mul as they load a model, whereas onnxruntime repeats a DequantizeLinear on each run.

    So that is only for where those two are forbidden, or where we would fold them ourselves.
    """
    target = context.target
    return target.int8.needs_dequantizer or bool({"Cast", "Mul"} & target.avoided) or weight.size < context.fold_limit


def dequantized(integers: Value, scales: Array, axis: int, build: Builder, *, has_zero: bool = True) -> Value:
    """With equal scales it takes one, which every opset allows."""
    is_uniform = bool((scales == scales[0]).all())
    scales = np.asarray(scales[0]) if is_uniform else scales
    zero = [np.zeros_like(scales, np.int8)] * has_zero
    return build.op("DequantizeLinear", integers, scales, *zero, axis=None if is_uniform else axis)


def expanded(use: Use, encoding: Encoding, build: Builder) -> Value:
    """The operand, computed from the stored integers."""
    integers, scales, axis = build.const(encoding.weight), encoding.scales, encoding.axis
    if reads_by_dequantizer(encoding.weight, build.context):
        real = dequantized(integers, scales, axis, build)
    else:
        spread = scales.reshape(-1, *[1] * (len(encoding.weight.shape) - 1 - axis))
        real = build.op("Mul", build.op("Cast", integers, to=dtypes.FLOAT), spread)
    if not encoding.is_aligned:
        for view in use.views:
            real = build.like(view, real, *(build.const(value.tensor) for value in view.inputs[1:]))
    elif axis != use.axis:
        real = build.op("Transpose", real, perm=[1, 0])
    return as_type(real, use.operand.dtype, build)


def looked_up(use: Use, encoding: Encoding, build: Builder) -> Value:
    """The result of a table. Where the runtime can, it expands only the rows that are asked for."""
    node, table, context = use.node, build.const(encoding.weight), build.context
    if context.target.int8.gathers_integers and "Cast" not in context.target.avoided:
        rows = build.op("Cast", build.like(node, table), to=dtypes.FLOAT)
        rows = build.op("Mul", rows, build.op("Gather", encoding.scales[:, None], use.data))
    else:
        rows = as_type(build.like(node, expanded(use, encoding, build)), dtypes.FLOAT, build)
    rows = rows if encoding.smoothing is None else build.op("Mul", rows, encoding.smoothing)
    return as_type(rows, node.output.dtype, build)


def is_foldable(quantizer: Node) -> bool:
    is_known = all(value.const for value in quantizer.inputs[1:] if value) and not quantizer.attr("block_size")
    return is_known and dtypes.NAMES[quantizer.output.dtype] in ("int8", "uint8")


def folded(use: Use) -> Array:
    """What a QuantizeLinear makes of its weight."""
    node, array = use.node, use.tensor.array().astype(dtypes.to_numpy(use.operand.dtype))
    for view in use.views:
        sizes = static_shape(view.output) or ()
        array = array.transpose(view.attr("perm")) if view.op == "Transpose" else array.reshape(sizes)
    scale, zero = node.inputs[1].tensor.array(), node.input(2).tensor.array() if node.input(2) else np.zeros(())
    along = [-1, *[1] * (array.ndim - 1 - (axis_of(node) or 0))] if scale.size > 1 else []
    steps = np.rint(array.astype(np.float32) / scale.astype(np.float32).reshape(along))
    kind = dtypes.to_numpy(node.output.dtype)
    steps += zero.reshape(along if zero.size > 1 else [])
    return np.asarray(steps.clip(np.iinfo(kind).min, np.iinfo(kind).max).astype(kind))
