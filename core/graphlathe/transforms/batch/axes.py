"""For each op: where the axes of its operands end up in its result. Along any other axis, it mixes elements."""

from collections.abc import Container
from typing import NamedTuple

from graphlathe.ir import Node
from graphlathe.ops import facts
from graphlathe.ops.parameters import axis_of, perm_of, reduced_axes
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

    if op in ELEMENTWISE:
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
    if op == "Gather" and (axis := axis_of(node)) is not None:
        return Routes([[*range(axis), None, *range(axis + ranks[1], rank)], list(range(axis, axis + ranks[1]))])
    if op == "GatherND" and isinstance(depth := node.inputs[1].dims[-1], int):
        shared = node.attr("batch_dims") or 0
        data = [*range(shared), *[None] * depth, *range(ranks[1] - 1, rank)]
        return Routes([data, [*range(ranks[1] - 1), None]], broadcasts=False)
    if (op in REDUCTION or op in ("ArgMax", "ArgMin")) and not node.attr("keepdims"):
        gone, places = reduced_axes(node) or range(ranks[0]), iter(range(rank))
        return Routes([[None if axis in gone else next(places) for axis in range(ranks[0])]])
    if op == "Einsum":
        terms, arrow, result = node.attr("equation").replace(" ", "").partition("->")
        routes = [[result.index(label) if label in result else None for label in term] for term in terms.split(",")]
        return Routes(routes) if arrow and "." not in terms else None
    if op in RECURRENT and not node.attr("layout"):
        state: Route = [None, 2, None]
        return Routes([state, [], [], [], [2], state, state], broadcasts=False)
    if op in _BY_SAMPLE:
        is_sample = [
            bool(value) and not value.const and value.dims[:1] == node.output.dims[:1] for value in node.inputs
        ]
        return Routes(
            [[0] if is_one and count > 1 else [] for is_one, count in zip(is_sample, ranks, strict=True)], False
        )
    mixed = facts(node).mixed_axes
    axes = mixed(node, ranks[0]) if mixed else None
    return None if axes is None else Routes([without(list(axes))])


_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "com.microsoft::FusedMatMul")
_BY_SAMPLE = {
    "Attention",
    "GridSample",
    "RotaryEmbedding",
    *(
        f"com.microsoft::{name}"
        for name in (
            "Attention",
            "EmbedLayerNormalization",
            "MultiHeadAttention",
            "SkipLayerNormalization",
            "SkipSimplifiedLayerNormalization",
        )
    ),
}
"""Each operand with as many rows as the result has the batch in front, and so has the result."""
