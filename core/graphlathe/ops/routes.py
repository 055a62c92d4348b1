"""How an op says where the axes of its operands end up, and the answers that many ops share.

An axis is *kept* if the op treats each slice along it by itself, and all slices alike. Picking any slices from the
operands then gives the same slices of the result. Every other axis counts as *mixed*, also where an op only treats its
slices by their place, as a causal mask does. So it is always safe to call an axis mixed.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from graphlathe.ir import Node, Value

Route: TypeAlias = Sequence[int | None]
"""For each axis, the axis that it becomes. It is mixed if that is None, or if the route ends before it."""


class Routes(NamedTuple):
    operands: Sequence[Route]
    """From each of the first inputs to the first output. The other inputs are parameters, which all slices share."""
    broadcasts: bool = True
    """Whether an operand of size 1 on a kept axis may stay so when that axis grows."""
    later_outputs: Sequence[Route] | None = None
    """From the first output to each of the others. None if they have the kept axes in the same places."""


RouteRule: TypeAlias = Callable[[Node], Routes | None]
"""It may rely on the ranks of the inputs and of the first output. None means that no axis is known to be kept."""


def from_behind(operand: Value, rank: int) -> list[int]:
    """The route of an operand that is broadcast to a rank."""
    return list(range(rank - len(operand.dims), rank))


def without(route: Iterable[int | None], mixed: Container[int | None]) -> Route:
    return [None if axis in mixed else axis for axis in route]


def unless_shared(node: Node, index: int, route: Route) -> Route:
    """The route of an input, but for the axes on which its one slice serves a longer result."""
    pairs = zip(node.input(index).dims, route, strict=False)
    return [None if to is None or (dim == 1 and node.output.dims[to] != 1) else to for dim, to in pairs]


def by_input(node: Node, routes: dict[int, Route], later_outputs: Sequence[Route] | None = None) -> Routes:
    """For an op with many optional inputs, not all of which broadcast."""
    operands = [unless_shared(node, index, routes.get(index, ())) for index in range(len(node.inputs))]
    return Routes(operands, broadcasts=False, later_outputs=later_outputs)


def broadcasting(node: Node) -> Routes:
    return Routes([from_behind(value, len(node.output.dims)) for value in node.inputs])


def mixing(mixed_axes: Callable[[Node, int], Iterable[int] | None]) -> RouteRule:
    """For an op that leaves the axes of its first input in place: given their number, which of them it mixes."""

    def routes(node: Node) -> Routes | None:
        rank = len(node.inputs[0].dims)
        mixed = mixed_axes(node, rank)
        return None if mixed is None else Routes([without(range(rank), set(mixed))])

    return routes


def keeps_all_axes(node: Node) -> Routes:
    return Routes([from_behind(node.inputs[0], len(node.output.dims))])


keeps_the_batch = mixing(lambda node, rank: range(1, rank))
keeps_batch_and_channels = mixing(lambda node, rank: range(2, rank))
mixes_the_last_axis = mixing(lambda node, rank: [rank - 1])
