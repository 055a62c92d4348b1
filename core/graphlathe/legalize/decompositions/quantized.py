"""Integer products and dynamic quantization in floats, which hold every whole number up to 2²⁴."""

import math

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, cast, rank_of, type_of
from graphlathe.ops.parameters import static_shape
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_EXACT_UP_TO = 2**24
_LARGEST_STEP = 255
"""The most that an 8-bit number differs from its zero point."""
_DIGIT = 16


def _steps(x: Value, zero: Value, build: Decomposer, dtype: int = dtypes.FLOAT) -> Value:
    """x less its zero point. A weight stays a constant, since some runtimes take no other."""
    if x.const and (zero.const or not zero):
        array = x.const.array().astype(dtypes.to_numpy(dtype))
        return build.const(array - zero.tensor.array().astype(array.dtype) if zero else array)
    wide = cast(x, dtype, build)
    return build.op("Sub", wide, cast(zero, dtype, build)) if zero else wide


def _along(value: Value, axes_after: int, build: Decomposer) -> Value:
    """A scale or a zero point for each channel, shaped to broadcast over the axes that follow."""
    is_list = value and rank_of(value) == 1 and value.shape != (1,)
    return build.op("Reshape", value, [-1, *[1] * axes_after]) if is_list else value


def _is_read_as_float(node: Node) -> bool:
    """If so, digits beyond those of float32 are lost anyway."""
    return all(user.op == "Cast" and user.attr("to") == dtypes.FLOAT for user in node.output.users)


def _largest_sum(weight: Value, axes: tuple[int, ...]) -> float:
    """A bound on the sum of the sizes of the weights that make one result."""
    if weight.const:
        return float(np.abs(weight.const.array()).sum(axes, np.float64).max(initial=0))
    shape = static_shape(weight)
    return math.inf if shape is None else _LARGEST_STEP * math.prod(shape[axis] for axis in axes)


def _kernels(w: Value, zero: Value, build: Decomposer) -> Value:
    return _steps(w, _along(zero, rank_of(w) - 1, build), build)


def _saturated(steps: Value, zero: Value, dtype: int, build: Decomposer) -> Value:
    require(dtype in dtypes.INTEGERS, "it is not quantized to integers")
    limits = np.iinfo(dtypes.to_numpy(dtype))
    shifted = build.op("Add", build.op("Round", steps), cast(zero, dtypes.FLOAT, build))
    return build.op("Cast", build.op("Clip", shifted, float(limits.min), float(limits.max)), to=dtype)


def _requantized(total: Value, first: Value, second: Value, scale: Value, zero: Value, build: Decomposer) -> Value:
    """`first` and `second` are the scales of the factors."""
    first, second, scale = (cast(value, dtypes.FLOAT, build) for value in (first, second, scale))
    ratio = build.op("Div", build.op("Mul", first, second), scale)
    return _saturated(build.op("Mul", total, ratio), zero, type_of(zero), build)


@decomposition("ConvInteger")
def integer_convolution(node: Node, build: Decomposer) -> Replacement:
    x, w = _steps(node.inputs[0], node.input(2), build), _kernels(node.inputs[1], node.input(3), build)

    def convolved(steps: Value) -> Value:
        """A runtime's fast convolution may miss a whole number by a little."""
        return build.op("Cast", build.op("Round", build.op("Conv", steps, w, **node.attrs)), to=dtypes.INT32)

    gain = _largest_sum(w, tuple(range(1, rank_of(w))))
    if _is_read_as_float(node) or gain * _LARGEST_STEP <= _EXACT_UP_TO:
        return convolved(x)
    require(gain * _DIGIT <= _EXACT_UP_TO, "its sums may need more digits than float32 has")
    high = build.op("Floor", build.op("Div", x, _DIGIT))
    low = build.op("Sub", x, build.op("Mul", high, _DIGIT))
    return build.op("Add", build.op("Mul", convolved(high), _DIGIT), convolved(low))


@decomposition("MatMulInteger")
def integer_product(node: Node, build: Decomposer) -> Replacement:
    a, b, a_zero, b_zero = map(node.input, range(4))
    a_zero, weight = _along(a_zero, 1, build), _steps(b, b_zero, build)
    gain = _largest_sum(weight, (0 if b.rank == 1 else -2,))
    if _is_read_as_float(node) or gain * _LARGEST_STEP <= _EXACT_UP_TO:
        return build.op("Cast", build.op("MatMul", _steps(a, a_zero, build), weight), to=dtypes.INT32)
    return build.op("MatMul", _steps(a, a_zero, build, dtypes.INT32), _steps(b, b_zero, build, dtypes.INT32))


@decomposition("QLinearConv")
def quantized_convolution(node: Node, build: Decomposer) -> Replacement:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = map(node.input, range(9))
    operands = _steps(x, x_zero, build), _kernels(w, w_zero, build), bias and _steps(bias, ABSENT, build)
    total = build.op("Conv", *operands, **node.attrs)
    return _requantized(total, x_scale, _along(w_scale, rank_of(w) - 2, build), scale, zero, build)


@decomposition("QLinearMatMul")
def quantized_product(node: Node, build: Decomposer) -> Replacement:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.inputs
    require(a.dtype in dtypes.INTEGERS and b.dtype in dtypes.INTEGERS, "it is not quantized to integers")
    a_scale, a_zero, scale, zero = (_along(value, 1, build) for value in (a_scale, a_zero, scale, zero))
    total = build.op("MatMul", _steps(a, a_zero, build), _steps(b, b_zero, build))
    return _requantized(total, a_scale, b_scale, scale, zero, build)


@decomposition("DynamicQuantizeLinear")
def dynamic_quantization(node: Node, build: Decomposer) -> Replacement:
    """ONNX's own definition divides by zero if all elements are 0. onnxruntime then takes a scale of 1."""
    type_of(x := node.inputs[0])
    low, high = (build.op(op, build.op(f"Reduce{op}", x, keepdims=0), 0.0) for op in ("Min", "Max"))
    span = build.op("Sub", high, low)
    is_flat = build.op("Cast", build.op("Equal", span, 0.0), to=dtypes.FLOAT)
    scale = build.op("Add", build.op("Div", span, _LARGEST_STEP), is_flat)
    zero = build.op("Round", build.op("Div", build.op("Neg", low), scale))
    dtype = dtypes.NUMBERS["uint8"]
    return _saturated(build.op("Div", x, scale), zero, dtype, build), scale, build.op("Cast", zero, to=dtype)


@decomposition("com.microsoft::DynamicQuantizeMatMul com.microsoft::MatMulIntegerToFloat")
def integer_product_to_float(node: Node, build: Decomposer) -> Replacement:
    a, a_scale, a_zero = node.inputs[0], node.operand("a_scale"), node.operand("a_zero_point")
    if not a_scale:
        a, a_scale, a_zero = build.multi("DynamicQuantizeLinear", 3, a)
    total = build.op("MatMulInteger", a, node.inputs[1], a_zero, node.operand("b_zero_point"))
    scale = build.op("Mul", *(cast(value, dtypes.FLOAT, build) for value in (a_scale, node.operand("b_scale"))))
    result = cast(build.op("Mul", cast(total, dtypes.FLOAT, build), scale), type_of(node.output), build)
    return build.op("Add", result, bias) if (bias := node.operand("bias")) else result
