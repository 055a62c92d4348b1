"""Matrix products, attention and recurrent layers."""

from collections.abc import Sequence

from graphlathe.ir import Dim, Node, Shape, Value
from graphlathe.ir.dim import floordiv
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.parameters import einsum_labels
from graphlathe.ops.routes import Route, RouteRule, Routes, by_input, from_behind, without
from graphlathe.ops.shapes import agree, broadcast_shapes, broadcast_to, same
from graphlathe.ops.signature import Contradiction
from graphlathe.ops.traits import BOUNDED, OPTIONAL_OUTPUTS, OVERFLOW_PRONE, RECURRENT, TAKES_WEIGHTS, UNRELIABLE_SIZES

_GEMM_OF_ANY_RANK = 29
_SAME_FOR_EACH_QUERY = {"kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap", "softmax_precision"}
"""The attributes of Attention under which the place of a query does not matter."""


def _matmul_fits(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    a, b = shapes[:2]
    return min(len(a), len(b)) >= 2 and a[-1] == b[-2] and broadcast_to(result[:-2], [a[:-2], b[:-2]])


def _inner_dims(node: Node, a: Shape, b: Shape) -> list[tuple[Dim, Dim]]:
    if node.op == "Gemm":
        return [(a[not node.attr("transA")], b[bool(node.attr("transB"))])] if len(a) == len(b) == 2 else []
    return [(a[-1], b[-2:][0]), (b[-2:][0], a[-1])]


def _factor_routes(node: Node, a: Value, b: Value) -> list[Route]:
    rank = len(node.output.dims)
    if b.rank == 1:
        return [[*range(rank), None], [None]]
    if a.rank == 1:
        return [[None], [*range(rank - 1), None, rank - 1]]
    rows = [None, rank - 2] if node.attr("transA") else [rank - 2, None]
    columns = [rank - 1, None] if node.attr("transB") else [None, rank - 1]
    return [[*from_behind(a, rank)[:-2], *rows], [*from_behind(b, rank)[:-2], *columns]]


def product_routes(node: Node) -> Routes | None:
    if node.attr("transBatchA") or node.attr("transBatchB"):
        return None
    return Routes([*_factor_routes(node, *node.inputs[:2]), from_behind(node.input(2), len(node.output.dims))])


def quantized_product_routes(second: int, per_column: Sequence[int]) -> RouteRule:
    """Given the input that is the second factor, and those that may hold a number for each of its columns."""

    def routes(node: Node) -> Routes | None:
        varying = [n for n, value in enumerate(node.inputs) if n not in (0, second) and value.dims not in ((), (1,))]
        if any(index not in per_column or node.inputs[index].rank != 1 for index in varying):
            return None
        a, b = _factor_routes(node, node.inputs[0], node.inputs[second])
        return Routes([a, *[()] * (second - 1), b[:-1] if varying else b])

    return routes


def _gemm_fits(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    return [a == b for a, b in _inner_dims(node, *shapes[:2])] == [True] and broadcast_to(result, shapes[2:])


@define("MatMul", TAKES_WEIGHTS, cannot_fail=_matmul_fits, equal_dims=_inner_dims, routes=product_routes)
@define("MatMulInteger", equal_dims=_inner_dims, routes=quantized_product_routes(1, per_column=[3]))
def matmul(node: Node) -> Guess:
    a, b = node.inputs[0].shape, node.inputs[1].shape
    if a is None or b is None:
        return None
    if not a or not b:
        raise Contradiction("it cannot multiply a scalar")
    agree(a[-1], b[-2] if len(b) > 1 else b[0])
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@define("Gemm", TAKES_WEIGHTS, cannot_fail=_gemm_fits, equal_dims=_inner_dims, routes=product_routes)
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


def _attention_routes(node: Node) -> Routes:
    """Each query is answered by itself, from all keys. Under a causal mask or a window, its place matters too."""
    defaults, mask = node.operator.defaults, node.input(3)
    is_placeless = all(
        name in _SAME_FOR_EACH_QUERY or value == defaults.get(name) for name, value in node.attrs.items()
    )
    sequence = len(node.output.dims) - 2 if is_placeless else None
    query = [0, None, sequence] if node.output.rank == 4 else [0, sequence]
    scores = [0, None, sequence, None][4 - len(mask.dims) :]
    routes: dict[int, Route] = {0: query, 1: [0], 2: [0], 3: scores, 4: [0], 5: [0], 6: [0]}
    return by_input(node, routes, later_outputs=[[0], [0]])


@define("Attention", BOUNDED, caches=[4, 5], routes=_attention_routes)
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


def _einsum_routes(node: Node) -> Routes | None:
    if not (labels := einsum_labels(node)):
        return None
    terms, result = labels
    kept = {label: axis for axis, label in enumerate(result) if all(term.count(label) < 2 for term in terms)}
    return Routes([[kept.get(label) for label in term] for term in terms])


@define("Einsum", TAKES_WEIGHTS, UNRELIABLE_SIZES, routes=_einsum_routes)
def einsum(node: Node) -> Guess | list[Guess]:
    if not (labels := einsum_labels(node)):
        return []  # left to onnx
    sizes: dict[str | int, list[Shape | None]] = {label: [] for label in labels[1]}
    for term, value in zip(labels[0], node.inputs, strict=True):
        for axis, label in enumerate(term):
            sizes.get(label, []).append(value.shape and (value.shape[axis],))
    return tuple((broadcast_shapes(found) or (None,))[0] for found in sizes.values())


def _recurrent_routes(node: Node) -> Routes | None:
    """The batch is axis 2 of all steps' results, and axis 1 of the input and of each state."""
    if node.attr("layout"):
        return None
    state, last = [None, 2], [None, None, 1]
    return Routes([state, (), (), (), [2], state, state], broadcasts=False, later_outputs=[last, last])


def rotary_routes(node: Node, positions: Sequence[int]) -> Routes:
    """Given the inputs that have an entry for each token, as [batch, sequence, …]."""
    sequence = len(node.output.dims) - 2
    routes: dict[int, Route] = dict.fromkeys(positions, (0, sequence))
    return by_input(node, routes | {0: without(range(sequence + 1), range(1, sequence))})


define(
    "GRU LSTM RNN",
    RECURRENT,
    TAKES_WEIGHTS,
    OPTIONAL_OUTPUTS,
    equal_dims=lambda node, x, w: [(x[-1], w[-1])],
    routes=_recurrent_routes,
)
define("RotaryEmbedding", shape=same, routes=lambda node: rotary_routes(node, [3] if node.input(3) else [1, 2]))
define("QLinearMatMul", routes=quantized_product_routes(3, per_column=[4, 5]))
define("Det", OVERFLOW_PRONE)
