"""What can be said of an op, and the table that holds it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ops.layouts import Layout
from graphlathe.ops.routes import RouteRule
from graphlathe.ops.traits import ANY_LAYOUT, SHAPE_ARITHMETIC, Trait

Guess: TypeAlias = tuple[Dim | None, ...] | None
"""A shape in which None stands for an unknown dim, or for an unknown rank."""
ShapeRule: TypeAlias = Callable[[Node], Guess | list[Guess]]
Kernel: TypeAlias = Callable[..., Any]
"""Takes the node and its inputs as arrays. Returns None where the result is undefined or runtimes disagree."""
Function = TypeVar("Function", bound=ShapeRule)


@dataclass
class Op:
    shape: ShapeRule | None = None
    """Without one, onnx's own inference is asked."""
    dtype: Callable[[Node], int] | None = None
    """The type of its first output, where the types of its inputs do not decide that."""
    move: Kernel | None = None
    """For movement. It also serves arrays of dims."""
    compute: Kernel | None = None
    """Only where numpy's result is correctly rounded. All else is folded by onnxruntime."""
    compute_integers: Kernel | None = None
    on_dims: Callable[..., Dim | None] | None = None
    """What it does to one dim from each operand, or for a reduction to all dims."""
    cannot_fail: Callable[[Node, Shape, list[Shape]], bool] | None = None
    """Given the shapes of its result and its inputs: whether it runs at every size and on any data."""
    routes: RouteRule | None = None
    """Where the axes of its operands end up. Elementwise ops and views need none. Ask `analysis.axes` for it."""
    layout: Layout | None = None
    """What must change if its data is transposed. Elementwise ops need none. Ask `analysis.layout` for the changes."""
    equal_dims: Callable[[Node, Shape, Shape], Iterable[tuple[Dim, Dim]]] | None = None
    """Given the shapes of its first two inputs: pairs of dims that it needs to be equal."""
    nonempty_dims: Callable[[Node, Guess], Iterable[Dim | None]] | None = None
    """Given its result's shape: the dims at whose being 0 it fails."""
    rounded_inputs: Sequence[int] = ()
    """The inputs that it rounds to find a place or a size."""
    coordinates: Sequence[int] = ()
    """The inputs that name places in an image."""
    divisors: Sequence[int] = ()
    """The inputs in which it tells 0 from -0."""
    caches: Sequence[int] = ()
    """The inputs that hold past keys and values, as [batch, heads, length, size]."""


_OPS: dict[str, Op] = {}
_UNDEFINED = Op()


def define(names: str, *traits: Trait, **facts: Any) -> Callable[[Function], Function]:
    """Say all that is known of some ops. Used as a decorator, it takes the function as their shape rule."""
    op = Op(**facts)
    for name in names.split():
        if _OPS.setdefault(name, op) is not op:
            raise ValueError(f"{name} is defined twice")
        for trait in (*traits, *[SHAPE_ARITHMETIC] * bool(op.move or op.on_dims), *[ANY_LAYOUT] * bool(op.layout)):
            trait.give(name)

    def set_shape_rule(function: Function) -> Function:
        op.shape = function
        return function

    return set_shape_rule


def facts(node: Node) -> Op:
    return _OPS.get(node.op, _UNDEFINED)
