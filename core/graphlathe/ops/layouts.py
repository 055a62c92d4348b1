"""How an op says what must change when its data is transposed. `analysis/layout.py` makes those changes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphlathe.ir import Node


class Layout(NamedTuple):
    axes: Sequence[str] = ()
    """The parameters that name axes of its first input."""
    per_axis: Sequence[str] = ()
    """The parameters with a value for each axis, or several runs of those. `axes`, if it is given, replaces that."""
    new_axes: str | None = None
    """The parameter that says where its result has axes that its input lacks."""
    operands: Callable[[Node], int] = lambda node: 1
    """How many of its first inputs have the layout."""
    fits: Callable[[Node, list[int]], bool] = lambda node, perm: True
    """Whether it can take its data transposed like this, and runtimes can run it so."""


def all_inputs(node: Node) -> int:
    return len(node.inputs)


def leaves_the_last(count: int, perm: list[int]) -> bool:
    return perm[len(perm) - count :] == list(range(len(perm) - count, len(perm)))


AXIS, AXES = Layout(axes=["axis"]), Layout(axes=["axes"])
ALL_INPUTS = Layout(operands=all_inputs)
AXIS_OF_ALL_INPUTS = Layout(axes=["axis"], operands=all_inputs)
