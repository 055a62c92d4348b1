"""Shapes of elementwise ops, products and reductions."""

from graphlathe.analysis.op_kinds import BROADCASTING, REDUCTIONS, UNARY
from graphlathe.analysis.parameters import axis_of, reduced_axes, vector
from graphlathe.analysis.shapes.table import Guess, agree, broadcast_shapes, shape_rule
from graphlathe.analysis.signature import Contradiction
from graphlathe.ir import Node, Shape
from graphlathe.ir.dim import differ, floordiv, is_size_arithmetic, maximum

_GEMM_OF_ANY_RANK = 29


@shape_rule(*UNARY, "Bernoulli", "CastLike", "Clip", "Identity", "RandomNormalLike", "RandomUniformLike")
@shape_rule("CumSum", "Hardmax", "LogSoftmax", "Softmax", "Trilu", "DequantizeLinear", "QuantizeLinear")
@shape_rule("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "LRN")
@shape_rule("LpNormalization", "RMSNormalization", "RotaryEmbedding", "Scatter", "ScatterElements", "ScatterND")
def same(node: Node) -> Guess:
    return node.inputs[0].shape


@shape_rule("Dropout")
def dropout(node: Node) -> list[Guess]:
    return [node.inputs[0].shape] * len(node.outputs)


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize(node: Node) -> list[Guess]:
    return [node.inputs[0].shape, (), ()]


@shape_rule("PRelu")
def prelu(node: Node) -> Guess:
    """onnxruntime lets the slope grow the result, which onnx's checker would contradict."""
    x, result = node.inputs[0].shape, broadcast_shapes([value.shape for value in node.inputs])
    return None if x is None or result is None or len(x) != len(result) or any(map(differ, x, result)) else result


@shape_rule(*BROADCASTING)
def broadcasting(node: Node) -> Guess:
    return broadcast_shapes([value.shape for value in node.inputs])


@shape_rule("MatMul", "MatMulInteger")
def matmul(node: Node) -> Guess:
    a, b = node.inputs[0].shape, node.inputs[1].shape
    if a is None or b is None:
        return None
    if not a or not b:
        raise Contradiction("it cannot multiply a scalar")
    agree(a[-1], b[-2] if len(b) > 1 else b[0])
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@shape_rule("Gemm")
def gemm(node: Node) -> Guess:
    a, b = node.inputs[0].shape, node.inputs[1].shape
    if any(shape is not None and len(shape) != 2 for shape in (a, b)) and node.operator.since < _GEMM_OF_ANY_RANK:
        raise Contradiction("it needs two matrices")
    if node.operator.since >= _GEMM_OF_ANY_RANK and (node.inputs[0].rank, node.inputs[1].rank) != (2, 2):
        return None
    a = a[::-1] if a and node.attr("transA") else a
    b = b[::-1] if b and node.attr("transB") else b
    if a and b:
        agree(a[1], b[0])
    return a[0] if a else None, b[1] if b else None


@shape_rule("Attention")
def attention(node: Node) -> list[Guess]:
    q, k, v = (value.shape for value in node.inputs[:3])
    past = node.operand("past_key")
    if not (q and k and v and len(q) == len(k) == len(v) and len(node.outputs) <= 3) or (past and not past.shape):
        return [None] * len(node.outputs)
    result: Guess = (*q[:3], v[3]) if len(q) == 4 else None
    if len(q) == 3 and (heads := node.attr("kv_num_heads")) and node.attr("q_num_heads"):
        k, v = ((shape[0], heads, shape[1], floordiv(shape[2], heads)) for shape in (k, v))
        result = (*q[:2], v[3] * node.attr("q_num_heads"))
    earlier = past.shape[2] if past.shape else 0
    return [result, *((*shape[:2], earlier + shape[2], shape[3]) for shape in (k, v))][: len(node.outputs)]


@shape_rule("Einsum")
def einsum(node: Node) -> Guess | list[Guess]:
    operands, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    if not arrow or "." in operands:
        return []  # left to onnx
    sizes: dict[str, list[Shape | None]] = {label: [] for label in result}
    for term, value in zip(operands.split(","), node.inputs, strict=True):
        for axis, label in enumerate(term):
            sizes.get(label, []).append(value.shape and (value.shape[axis],))
    return tuple((broadcast_shapes(found) or (None,))[0] for found in sizes.values())


@shape_rule(*REDUCTIONS, "ArgMax", "ArgMin")
def reduce(node: Node) -> Guess:
    shape, axes, keeps = node.inputs[0].shape, reduced_axes(node), node.attr("keepdims")
    if shape is None or axes is None:
        return (None,) * len(shape) if shape is not None and keeps else None
    if not keeps:
        return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))


@shape_rule("TopK")
def top_k(node: Node) -> list[Guess]:
    shape, axis = node.inputs[0].shape, axis_of(node)
    if shape is None or axis is None:
        return [None, None]
    k = [node.attrs["k"]] if "k" in node.attrs else vector(node.inputs[1])
    return [(*shape[:axis], k[0] if k else None, *shape[axis + 1 :])] * 2


@shape_rule("NonZero")
def nonzero(node: Node) -> Guess:
    return node.inputs[0].rank or None, None  # runtimes disagree about a scalar


@shape_rule("Range")
def arange(node: Node) -> Guess:
    start, limit, delta = (vector(value) for value in node.inputs)
    if not (start and limit and delta and isinstance(step := delta[0], int) and step):
        return (None,)
    if not (is_size_arithmetic(start[0]) and is_size_arithmetic(limit[0])):
        return (None,)
    distance = limit[0] - start[0] if step > 0 else start[0] - limit[0]
    return (floordiv(maximum(distance, 0) + abs(step) - 1, abs(step)),)
