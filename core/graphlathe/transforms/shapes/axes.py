"""For each op: where the axes of its operands end up in its result. Along any other axis, it mixes elements."""

from collections.abc import Container
from typing import NamedTuple

from graphlathe.ir import Node
from graphlathe.ops import facts
from graphlathe.ops.parameters import axis_of, einsum_labels, perm_of, reduced_axes, windows_of
from graphlathe.ops.traits import ELEMENTWISE, RECURRENT, REDUCTION

Route = list[int | None]
"""For each axis of an operand, the axis of the result that it becomes."""


class Routes(NamedTuple):
    operands: list[Route]
    """For the first operands. The rest are parameters."""
    broadcasts: bool = True
    """Whether an operand of size 1 serves all rows."""


def routes_of(node: Node) -> Routes | None:
    op, rank, ranks = node.op, len(node.output.dims), [len(value.dims) for value in node.inputs]

    def from_behind(count: int) -> Route:
        return list(range(rank - count, rank))

    def without(axes: Container[int | None], count: int = ranks[0]) -> Route:
        return [None if axis in axes else axis for axis in range(count)]

    if op in ELEMENTWISE or op == "PRelu":
        return Routes(list(map(from_behind, ranks[: 1 if op == "CastLike" else None])))
    if op == "Expand":
        return Routes([from_behind(ranks[0])])
    if op == "Transpose":
        return Routes([[(perm_of(node) or []).index(axis) for axis in range(rank)]])
    if op in ("Concat", "GatherElements", "ScatterElements"):
        return Routes([without([axis_of(node)])] * len(ranks), broadcasts=False)
    if op in _PRODUCTS and min(ranks[:2]) > 1 and not (node.attr("transBatchA") or node.attr("transBatchB")):
        a = [*from_behind(ranks[0])[:-2], *[rank - 2, None][:: -1 if node.attr("transA") else 1]]
        b = [*from_behind(ranks[1])[:-2], *[None, rank - 1][:: -1 if node.attr("transB") else 1]]
        return Routes([a, b, *map(from_behind, ranks[2:] if op == "Gemm" else ())])
    if op == "QLinearMatMul" and min(ranks[0], ranks[3]) > 1:
        a, b = [*from_behind(ranks[0])[:-1], None], [*from_behind(ranks[3])[:-2], None, rank - 1]
        return Routes([a, [], [], b]) if node.inputs[1].dims in ((), (1,)) else None
    if op == "MatMul" and ranks[1] == 1:
        return Routes([[*range(rank), None]])
    if op == "MatMul" and ranks[0] == 1:
        return Routes([[], [*range(rank - 1), None, rank - 1]])
    if op == "OneHot":
        return Routes([[axis for axis in range(rank) if axis != node.attr("axis") % rank]])
    if op == "Slice" and (windows := windows_of(node)) is not None:
        dims = node.inputs[0].dims
        return Routes([without([n for n, w in windows.items() if (w.first, w.step, w.length) != (0, 1, dims[n])])])
    if op == "Gather" and (axis := axis_of(node)) is not None:
        return Routes([[*range(axis), None, *range(axis + ranks[1], rank)], list(range(axis, axis + ranks[1]))])
    if op == "GatherND" and isinstance(depth := node.inputs[1].dims[-1], int):
        shared = node.attr("batch_dims") or 0
        data = [*range(shared), *[None] * depth, *range(ranks[1] - 1, rank)]
        return Routes([data, [*range(ranks[1] - 1), None]], broadcasts=False)
    if (op in REDUCTION or op in ("ArgMax", "ArgMin")) and not node.attr("keepdims"):
        gone, places = reduced_axes(node) or range(ranks[0]), iter(range(rank))
        return Routes([[None if axis in gone else next(places) for axis in range(ranks[0])]])
    if op == "Einsum" and (labels := einsum_labels(node)):
        axis_by_label = {label: axis for axis, label in enumerate(labels[1])}
        return Routes([list(map(axis_by_label.get, term)) for term in labels[0]])
    if op in RECURRENT and not node.attr("layout"):
        state: Route = [None, 2, None]
        return Routes([state, [], [], [], [2], state, state], broadcasts=False)
    if op in _BY_SAMPLE:
        least_ranks, rows = _BY_SAMPLE[op], node.output.dims[:1]
        has_rows = [
            index in least_ranks and len(value.dims) >= (least_ranks[index] or rank) and value.dims[:1] == rows
            for index, value in enumerate(node.inputs)
        ]
        stacks_its_cache = op == "com.microsoft::Attention" and any(node.outputs[1:])
        return None if stacks_its_cache else Routes([[0] if has else [] for has in has_rows], broadcasts=False)
    mixed = facts(node).mixed_axes
    axes = mixed(node, ranks[0]) if mixed else None
    return None if axes is None else Routes([without(list(axes))])


_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "com.microsoft::FusedMatMul")
_BY_SAMPLE: dict[str, dict[int, int | None]] = {
    "Attention": {0: 3, 1: 3, 2: 3, 3: 4, 4: 4, 5: 4, 6: 1},
    "GridSample": {0: 3, 1: 3},
    "RotaryEmbedding": {0: 3, 1: 3, 2: 3, 3: 2},
    "com.microsoft::Attention": {0: 3, 3: 1, 5: 4},
    "com.microsoft::EmbedLayerNormalization": {0: 2, 1: 2, 7: 2, 8: 2},
    "com.microsoft::MultiHeadAttention": {0: 3, 1: 3, 2: 3, 4: 1, 5: 4, 6: 4, 7: 4},
    "com.microsoft::RotaryEmbedding": {0: 3, 1: 2},
    "com.microsoft::SkipLayerNormalization": {0: None, 1: None},
    "com.microsoft::SkipSimplifiedLayerNormalization": {0: None, 1: None},
}
"""The operands that have the batch in front, each with the least rank at which it does. None is the result's rank."""
