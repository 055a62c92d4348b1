"""Activations, normalizations and products in simpler ops. Where ONNX's own definition is as short, that serves."""

import math
from collections.abc import Sequence

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, cast, rank_of, type_of
from graphlathe.legalize.decompositions.fallbacks import by_function_body
from graphlathe.ops.parameters import reduced_axes
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()


def _affine(x: Value, scale: Value, bias: Value, build: Decomposer) -> Value:
    scaled = build.op("Mul", x, scale) if scale else x
    return build.op("Add", scaled, bias) if bias else scaled


def _normalized(
    x: Value, axes: Sequence[int], epsilon: float, build: Decomposer, *, centres: bool = True
) -> tuple[Value, Value, Value]:
    """With the mean and the deviation. Narrow floats are normalized in float32, as the ops do.

    Runtimes know this decomposition, and fuse it again.
    """
    wide = x if type_of(x) == dtypes.DOUBLE else cast(x, dtypes.FLOAT, build)
    mean = build.op("ReduceMean", wide, list(axes)) if centres else ABSENT
    centred = build.op("Sub", wide, mean) if centres else wide
    variance = build.op("ReduceMean", build.op("Pow", centred, 2.0), list(axes))
    deviation = build.op("Sqrt", build.op("Add", variance, epsilon))
    return cast(build.op("Div", centred, deviation), x.dtype, build), mean, deviation


@decomposition("LayerNormalization RMSNormalization ::LayerNormalization ::SimplifiedLayerNormalization")
def layer_normalization(node: Node, build: Decomposer) -> Replacement:
    x, axis = node.inputs[0], node.attr("axis")
    axes = range(axis if axis < 0 else axis - rank_of(x), 0)
    centres = node.operator.op_type == "LayerNormalization"
    normed, mean, deviation = _normalized(x, axes, node.attr("epsilon"), build, centres=centres)
    result = _affine(cast(normed, type_of(node.inputs[1]), build), node.inputs[1], node.input(2), build)
    if not any(node.outputs[1:]):
        return result
    statistics = zip([mean] * centres + [build.op("Reciprocal", deviation)], node.outputs[1:], strict=False)
    return [result, *(old and cast(new, old.dtype or node.attr("stash_type"), build) for new, old in statistics)]


@decomposition("com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization")
def skip_normalization(node: Node, build: Decomposer) -> Replacement:
    require(not any(node.outputs[1:3]), "its statistics are read")
    total = build.op("Add", _affine(node.inputs[0], ABSENT, node.operand("bias"), build), node.inputs[1])
    op = "RMSNormalization" if "Simplified" in node.op else "LayerNormalization"
    return (
        build.op(op, total, node.inputs[2], node.operand("beta"), epsilon=node.attr("epsilon")),
        ABSENT,
        ABSENT,
        total,
    )


def _by_channel(value: Value, x: Value, build: Decomposer) -> Value:
    return build.op("Reshape", cast(value, type_of(x), build), [-1, *[1] * (rank_of(x) - 2)])


@decomposition("InstanceNormalization")
def instance_normalization(node: Node, build: Decomposer) -> Replacement:
    x, scale, bias = node.inputs
    normed, *_ = _normalized(x, range(2, rank_of(x)), node.attr("epsilon"), build)
    return _affine(normed, _by_channel(scale, x, build), _by_channel(bias, x, build), build)


@decomposition("GroupNormalization")
def group_normalization(node: Node, build: Decomposer) -> Replacement:
    (x, scale, bias), groups, is_by_group = node.inputs, node.attr("num_groups"), node.operator.since < 21
    ones, zeros = (build.const([number] * groups, type_of(x)) for number in (1, 0))
    grouped = build.op("Reshape", x, [0, groups, -1])
    normed = build.op(
        "InstanceNormalization",
        grouped,
        *((scale, bias) if is_by_group else (ones, zeros)),
        epsilon=node.attr("epsilon"),
    )
    result = build.op("Reshape", normed, build.op("Shape", x))
    return result if is_by_group else _affine(result, _by_channel(scale, x, build), _by_channel(bias, x, build), build)


@decomposition("BatchNormalization")
def batch_normalization(node: Node, build: Decomposer) -> Replacement:
    require(not (any(node.outputs[1:]) or node.attr("training_mode")), "it is in training mode")
    x, *rest = node.inputs
    is_spatial = node.attrs.get("spatial", 1)
    scale, bias, mean, variance = (_by_channel(value, x, build) if is_spatial else value for value in rest)
    gain = build.op("Div", scale, build.op("Sqrt", build.op("Add", variance, node.attr("epsilon"))))
    return _affine(build.op("Sub", x, mean), gain, bias, build)


@decomposition("LpNormalization")
def lp_normalization(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    norm = build.op(f"ReduceL{node.attr('p')}", x, [node.attr("axis")])
    return build.op("Div", x, build.op("Where", build.op("Greater", norm, 0.0), norm, 1.0))


@decomposition("Gelu com.microsoft::Gelu com.microsoft::BiasGelu com.microsoft::FastGelu")
def gelu(node: Node, build: Decomposer) -> Replacement:
    type_of(node.inputs[0])
    x = _affine(node.inputs[0], ABSENT, node.input(1), build)
    if node.attr("approximate") == "tanh" or node.op.endswith("FastGelu"):
        cubic = build.op("Add", x, build.op("Mul", build.op("Pow", x, 3.0), 0.044715))
        curve = build.op("Tanh", build.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = build.op("Erf", build.op("Div", x, math.sqrt(2)))
    return build.op("Mul", build.op("Mul", x, build.op("Add", curve, 1.0)), 0.5)


@decomposition("com.microsoft::QuickGelu")
def quick_gelu(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    return build.op("Mul", x, build.op("Sigmoid", build.op("Mul", x, node.attr("alpha"))))


@decomposition("HardSigmoid")
def hard_sigmoid(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    return build.op("Clip", build.op("Add", build.op("Mul", x, node.attr("alpha")), node.attr("beta")), 0.0, 1.0)


@decomposition("Softplus")
def softplus(node: Node, build: Decomposer) -> Replacement:
    """ONNX's own definition overflows above 88. Log(1 + e) loses a tiny e, so it is held between e - e²/2 and e."""
    type_of(x := node.inputs[0])
    e = build.op("Exp", build.op("Neg", build.op("Abs", x)))
    least = build.op("Sub", e, build.op("Mul", build.op("Mul", e, e), 0.5))
    rest = build.op("Min", build.op("Max", build.op("Log", build.op("Add", e, 1.0)), least), e)
    return build.op("Add", build.op("Relu", x), rest)


@decomposition("Sigmoid")
def sigmoid(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    return build.op("Div", 1.0, build.op("Add", build.op("Exp", build.op("Neg", x)), 1.0))


@decomposition("Relu")
def relu(node: Node, build: Decomposer) -> Replacement:
    type_of(node.inputs[0])
    return build.op("Max", node.inputs[0], 0)


@decomposition("LeakyRelu PRelu")
def leaky_relu(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    below = build.op("Mul", build.op("Min", x, 0), node.input(1) or node.attr("alpha"))
    return build.op("Add", build.op("Relu", x), below)


@decomposition("LogSoftmax Softmax")
def softmax(node: Node, build: Decomposer) -> Replacement:
    x, axis = node.inputs[0], node.attr("axis")
    axes = [axis] if node.operator.since >= 13 else list(range(axis % rank_of(x), rank_of(x)))
    shifted = build.op("Sub", x, build.op("ReduceMax", x, axes))
    total = build.op("ReduceSum", powers := build.op("Exp", shifted), axes)
    return build.op("Div", powers, total) if node.op == "Softmax" else build.op("Sub", shifted, build.op("Log", total))


@decomposition("Gemm com.microsoft::FusedMatMul")
def product(node: Node, build: Decomposer) -> Replacement:
    require(not (node.attr("transBatchA") or node.attr("transBatchB")), "it transposes its batch")

    def scaled(x: Value, name: str) -> Value:
        require(node.attr(name) == 1 or x.dtype in dtypes.FLOATS, "it scales integers")
        return x if node.attr(name) == 1 else build.op("Mul", x, node.attr(name))

    def upright(x: Value, name: str) -> Value:
        rank = rank_of(x) if node.attr(name) else 0
        return build.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else x

    result = scaled(build.op("MatMul", upright(node.inputs[0], "transA"), upright(node.inputs[1], "transB")), "alpha")
    return build.op("Add", result, scaled(node.inputs[2], "beta")) if node.input(2) and node.attr("beta") else result


@decomposition("GlobalAveragePool GlobalMaxPool")
def global_pool(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    return build.op("ReduceMax" if "Max" in node.op else "ReduceMean", x, list(range(2, rank_of(x))))


def _along_its_axis(node: Node, value: Value, build: Decomposer) -> Value:
    require(not node.attr("block_size"), "it is quantized by blocks")
    if value.shape in ((), (1,)):
        return value
    rank = rank_of(node.inputs[0])
    return build.op("Reshape", value, [-1, *[1] * (rank - 1 - node.attr("axis") % rank)])


@decomposition("DequantizeLinear")
def dequantize(node: Node, build: Decomposer) -> Replacement:
    x, scale, zero = map(node.input, range(3))
    require(x.dtype in dtypes.INTEGERS, "that opset has no such type")
    steps = cast(x, dtypes.FLOAT, build)
    steps = build.op("Sub", steps, cast(_along_its_axis(node, zero, build), dtypes.FLOAT, build)) if zero else steps
    real = build.op("Mul", steps, cast(_along_its_axis(node, scale, build), dtypes.FLOAT, build))
    return cast(real, type_of(node.output), build)


@decomposition("QuantizeLinear")
def quantize(node: Node, build: Decomposer) -> Replacement:
    (x, scale, zero), dtype = map(node.input, range(3)), node.output.dtype
    require(dtype in dtypes.INTEGERS, "that opset has no such type")
    x, scale = (cast(value, dtypes.FLOAT, build) for value in (x, _along_its_axis(node, scale, build)))
    steps = build.op("Round", build.op("Div", x, scale))
    steps = build.op("Add", steps, cast(_along_its_axis(node, zero, build), dtypes.FLOAT, build)) if zero else steps
    limits = np.iinfo(dtypes.to_numpy(dtype))
    return build.op("Cast", build.op("Clip", steps, float(limits.min), float(limits.max)), to=dtype)


@decomposition("Attention")
def attention_with_scores(node: Node, build: Decomposer) -> Replacement:
    """In the masked scores that it puts out, onnxruntime has the lowest number where the definition has -∞."""
    is_masked = node.attr("is_causal") or node.input(3).dtype == dtypes.BOOL
    if not (is_masked and any(node.outputs[3:]) and node.attr("qk_matmul_output_mode") in (1, 2)):
        return None
    *results, scores = require(by_function_body(node, build), "ONNX has no definition for it")
    return *results, build.op("Max", scores, np.asarray(np.finfo(dtypes.to_numpy(scores.dtype)).min))


@decomposition("ReduceLogSumExp")
def log_sum_exp(node: Node, build: Decomposer) -> Replacement:
    """ONNX's own definition overflows, as it does not take the greatest element out first."""
    x, axes = node.inputs[0], reduced_axes(node)
    if not axes or x.dtype not in dtypes.FLOATS:
        return None
    limit = np.finfo(dtypes.to_numpy(x.dtype)).max
    peak = build.op("Clip", build.op("ReduceMax", x, axes), np.asarray(-limit), np.asarray(limit))
    total = build.op("ReduceSum", build.op("Exp", build.op("Sub", x, peak)), axes)
    result = build.op("Add", build.op("Log", total), peak)
    return result if node.attr("keepdims") else build.op("Squeeze", result, axes)
