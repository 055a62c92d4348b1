"""What the graph says about the sizes of input dims that are declared as dynamic."""

import bisect
from collections.abc import Iterator
from contextlib import suppress

from graphlathe.ir import Dim, Model, Node
from graphlathe.ir.dim import Atom, product, substitute, unknowns_in
from graphlathe.ops import facts
from graphlathe.ops.traits import BROADCASTING, CONVOLUTION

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
    elif weight and (equal_dims := facts(node).equal_dims):
        yield from equal_dims(node, x, weight)


def image_steps(model: Model) -> dict[Atom, int]:
    """For the height and width of what convolutions read: a size that all their strides divide."""
    steps: dict[Atom, int] = {}
    for node in (node for graph in model.graph.with_bodies() for node in graph.nodes):
        if node.op in CONVOLUTION and node.output.rank == 4:
            for dim in (node.output.shape or ())[2:]:
                with suppress(ValueError):
                    stride = _PROBE / max(1, _evaluate(dim, _PROBE, {}))
                    step = _SMALLEST_IMAGE_STEP * max(1, min(8, round(stride / _SMALLEST_IMAGE_STEP)))
                    steps |= {atom: max(step, steps.get(atom, 0)) for atom in unknowns_in(dim)}
    return steps
