"""What the shape rules of many ops share."""

from collections.abc import Sequence

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import broadcast
from graphlathe.ops.definition import Guess
from graphlathe.ops.signature import Contradiction


def same(node: Node) -> Guess:
    return node.inputs[0].shape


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


def broadcast_to(result: Shape, shapes: Sequence[Shape]) -> bool:
    """Whether each shape surely broadcasts to the result."""
    return all(dim in (1, wanted) for shape in shapes for dim, wanted in zip(shape[::-1], result[::-1], strict=False))


def always(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    return True
