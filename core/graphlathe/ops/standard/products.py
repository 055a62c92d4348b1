"""Matrix products, attention and recurrent layers."""

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import floordiv
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.parameters import einsum_labels
from graphlathe.ops.shapes import agree, broadcast_shapes, broadcast_to, same
from graphlathe.ops.signature import Contradiction
from graphlathe.ops.traits import BOUNDED, OPTIONAL_OUTPUTS, OVERFLOW_PRONE, RECURRENT, TAKES_WEIGHTS, UNRELIABLE_SIZES

_GEMM_OF_ANY_RANK = 29


def last_axis(node: Node, rank: int) -> list[int]:
    return [rank - 1]


def _matmul_fits(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    a, b = shapes[:2]
    return min(len(a), len(b)) >= 2 and a[-1] == b[-2] and broadcast_to(result[:-2], [a[:-2], b[:-2]])


def _inner_dims(node: Node, a: Shape, b: Shape) -> list[tuple[Dim, Dim]]:
    if node.op == "Gemm":
        return [(a[not node.attr("transA")], b[bool(node.attr("transB"))])] if len(a) == len(b) == 2 else []
    return [(a[-1], b[-2:][0]), (b[-2:][0], a[-1])]


def _by_a_matrix(node: Node, rank: int) -> list[int] | None:
    return [rank - 1] if node.inputs[1].rank == 2 and rank >= 2 and not node.attr("transA") else None


def _gemm_fits(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    return [a == b for a, b in _inner_dims(node, *shapes[:2])] == [True] and broadcast_to(result, shapes[2:])


@define("MatMul", TAKES_WEIGHTS, cannot_fail=_matmul_fits, equal_dims=_inner_dims, mixed_axes=_by_a_matrix)
@define("MatMulInteger", equal_dims=_inner_dims, mixed_axes=_by_a_matrix)
def matmul(node: Node) -> Guess:
    a, b = node.inputs[0].shape, node.inputs[1].shape
    if a is None or b is None:
        return None
    if not a or not b:
        raise Contradiction("it cannot multiply a scalar")
    agree(a[-1], b[-2] if len(b) > 1 else b[0])
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@define("Gemm", TAKES_WEIGHTS, cannot_fail=_gemm_fits, equal_dims=_inner_dims, mixed_axes=_by_a_matrix)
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


@define("Attention", BOUNDED, caches=[4, 5])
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


@define("Einsum", TAKES_WEIGHTS, UNRELIABLE_SIZES)
def einsum(node: Node) -> Guess | list[Guess]:
    if not (labels := einsum_labels(node)):
        return []  # left to onnx
    sizes: dict[str | int, list[Shape | None]] = {label: [] for label in labels[1]}
    for term, value in zip(labels[0], node.inputs, strict=True):
        for axis, label in enumerate(term):
            sizes.get(label, []).append(value.shape and (value.shape[axis],))
    return tuple((broadcast_shapes(found) or (None,))[0] for found in sizes.values())


define("GRU LSTM RNN", RECURRENT, TAKES_WEIGHTS, OPTIONAL_OUTPUTS, equal_dims=lambda node, x, w: [(x[-1], w[-1])])
define("RotaryEmbedding", shape=same, mixed_axes=last_axis)
define("Det", OVERFLOW_PRONE)
