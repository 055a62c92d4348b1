"""The table of shape rules."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphlathe.analysis.signature import Contradiction
from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import broadcast

Guess: TypeAlias = tuple[Dim | None, ...] | None
"""A shape in which None stands for an unknown dim, or for an unknown rank."""
ShapeRule: TypeAlias = Callable[[Node], Guess | list[Guess]]

SHAPE_RULES: dict[str, ShapeRule] = {}


def shape_rule(*ops: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(function: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def broadcast_shapes(shapes: Sequence[Shape | None]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if not result or shape == result:
            result = shape
            continue
        longer, shorter = (result, shape) if len(result) >= len(shape) else (shape, result)
        dims = list(longer)
        for axis, dim in enumerate(shorter, len(longer) - len(shorter)):
            merged = broadcast(dims[axis], dim)
            if merged is None:
                raise Contradiction(f"shapes {list(result)} and {list(shape)} do not broadcast")
            dims[axis] = merged
        result = tuple(dims)
    return result


def agree(a: Dim, b: Dim) -> Dim:
    """One name for two dims that the op needs to be equal."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise Contradiction(f"sizes {a} and {b} should be equal")
    return b if isinstance(b, int) else a
