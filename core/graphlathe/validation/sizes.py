"""What the graph says about the sizes of input dims that are declared as dynamic."""

import bisect
from collections.abc import Iterator
from contextlib import suppress

from graphlathe.analysis.op_kinds import BROADCASTING
from graphlathe.ir import Dim, Model, Node, Shape
from graphlathe.ir.dim import Atom, product, substitute, unknowns_in

_LARGEST_SIZE = 1 << 20
_PROBE = 1 << 12
_SMALLEST_IMAGE_STEP = 32


def required_sizes(model: Model) -> dict[Atom, int]:
    """The sizes that only a weight or a constant target fixes. Several unknowns in one dim are taken as equal."""
    sizes: dict[Atom, int] = {}
    for graph in model.graph.with_bodies():
        for node in graph.nodes:
            for dim, wanted in _equalities(node):
                if isinstance(wanted, int) and (unknowns := set(unknowns_in(dim)) - sizes.keys()):
                    with suppress(ValueError):  # some size on the way does not broadcast
                        sizes |= dict.fromkeys(unknowns, _solve(dim, wanted, sizes))
    return sizes


def _evaluate(dim: Dim, others: int, sizes: dict[Atom, int]) -> int:
    result = substitute(dim, lambda atom: sizes.get(atom, others))
    if not isinstance(result, int):
        raise ValueError(f"{dim} has no value at {others}")
    return result


def _solve(dim: Dim, wanted: int, sizes: dict[Atom, int]) -> int:
    """The largest solution, which is the round one where strides divide."""
    size = bisect.bisect_right(range(1, _LARGEST_SIZE), wanted, key=lambda size: _evaluate(dim, size, sizes))
    if not 0 < size < _LARGEST_SIZE - 1 or _evaluate(dim, size, sizes) != wanted:
        raise ValueError(f"{dim} is {wanted} at no one size")
    return size


def _equalities(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """Pairs of dims that the node needs to be equal."""
    op, x, weight = node.op, node.input(0).shape, node.input(1).shape
    if not x or node.is_broken:
        return
    if op == "Reshape" and (result := node.output.shape):
        while x and result and x[0] == result[0]:
            x, result = x[1:], result[1:]
        yield product(x), product(result)
    elif op in BROADCASTING and (result := node.output.shape):
        for shape in filter(None, (value.shape for value in node.inputs)):
            yield from ((dim, size) for dim, size in zip(shape[::-1], result[::-1], strict=False) if size != 1)
    elif weight:
        yield from _weight_equalities(node, x, weight)


def _weight_equalities(node: Node, x: Shape, weight: Shape) -> Iterator[tuple[Dim, Dim]]:
    op = node.op
    if op in ("MatMul", "MatMulInteger"):
        yield x[-1], weight[-2:][0]
        yield weight[-2:][0], x[-1]
    elif op == "Gemm" and len(x) == len(weight) == 2:
        yield x[not node.attr("transA")], weight[bool(node.attr("transB"))]
    elif op in ("GRU", "LSTM", "LayerNormalization", "RMSNormalization", "RNN"):
        yield x[-1], weight[-1]
    elif op in ("Conv", "ConvInteger"):
        yield x[1], weight[1] * node.attr("group")
    elif op in ("BatchNormalization", "ConvTranspose", "InstanceNormalization") and len(x) > 1:
        yield x[1], weight[0]


def image_steps(model: Model) -> dict[Atom, int]:
    """For the height and width of what convolutions read: a size that all their strides divide."""
    steps: dict[Atom, int] = {}
    for node in (node for graph in model.graph.with_bodies() for node in graph.nodes):
        if node.op in ("Conv", "ConvInteger", "MaxPool", "QLinearConv") and node.output.rank == 4:
            for dim in (node.output.shape or ())[2:]:
                with suppress(ValueError):
                    stride = _PROBE / max(1, _evaluate(dim, _PROBE, {}))
                    step = _SMALLEST_IMAGE_STEP * max(1, min(8, round(stride / _SMALLEST_IMAGE_STEP)))
                    steps |= {atom: max(step, steps.get(atom, 0)) for atom in unknowns_in(dim)}
    return steps
