"""Writing the wished shapes into the declarations of inputs."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Model, Value
from graphlathe.ir.declarations import DeclaredDim, declared_shape, set_dim
from graphlathe.passes.interface import declared_dims

Shapes = Mapping[str, Sequence[int | str]]
AS_IT_IS = ""
"""In a shape, for a dynamic dim about which nothing is wished. No user can spell it."""


class Change(NamedTuple):
    """A size that the model has fixed, and that becomes a name or another size."""

    old: int
    new: int | str
    axes: tuple[tuple[str, int], ...]
    """The inputs and their axes that have it."""

    def __repr__(self) -> str:
        return f"{self.old} to {self.new}"


def changes_of(model: Model, shapes: Shapes) -> list[Change]:
    """Those of leading axes come first. An input has at most one axis in each."""
    inputs = {value.name: value for value in model.graph.inputs}
    found: dict[tuple[int, int | str, int], list[tuple[str, int]]] = defaultdict(list)
    for name, shape in shapes.items():
        if name not in inputs:
            raise unknown_name("input", name, inputs)
        pairs = list(zip(_old_shape(inputs[name], shape) or (), shape, strict=False))
        for axis, (old, new) in enumerate(pairs):
            if isinstance(old, int) and old != new:
                found[old, new, pairs[:axis].count((old, new))].append((name, axis))
    changes = (Change(old, new, tuple(axes)) for (old, new, _), axes in found.items())
    return sorted(changes, key=lambda change: min(axis for _, axis in change.axes))


def _old_shape(value: Value, wish: Sequence[int | str]) -> list[DeclaredDim] | None:
    if value.declared is None or not value.declared.type.HasField("tensor_type"):
        raise InvalidOption(f"input_shapes: input {value.name!r} is not a tensor")
    old = declared_shape(value.declared.type)
    changed = [(dim, size) for dim, size in zip(old or (), wish, strict=False) if isinstance(dim, int) and dim != size]
    if old is not None and (len(old) != len(wish) or any(0 in pair for pair in changed)):
        raise InvalidOption(f"input_shapes: {list(wish)} does not fit input {value.name!r}, which is {old}")
    if changed and value.stored is not None:
        raise InvalidOption(f"input_shapes: {value.name!r} has a default of the old size; leave it out")
    return old


def fix_input_shapes(model: Model, shapes: Shapes, dims: dict[str, int], trust_dim_names: bool) -> list[Change]:
    """Fixes or names dynamic dims. A fixed dim stays as it is for now, and the wishes to change those are returned."""
    inputs = {value.name: value for value in model.graph.inputs}
    names = {name for value in inputs.values() for dim in declared_dims(value) if (name := dim.dim_param)}
    wishes: dict[str, int | str] = dict(dims)
    for name in wishes.keys() - names:
        raise unknown_name("input dim", name, names)
    changes = changes_of(model, shapes)
    for name, shape in shapes.items():
        declared = inputs[name].declared
        assert declared is not None
        old, proto = declared_shape(declared.type), declared.type.tensor_type.shape
        proto.SetInParent()
        for axis, size in enumerate(shape):
            label = old[axis] if old else None
            if isinstance(label, int) or size == AS_IT_IS:
                continue
            if label and trust_dim_names and wishes.setdefault(label, size) != size:
                raise InvalidOption(f"input_shapes: dim {label!r} cannot be both {wishes[label]} and {size}")
            set_dim(proto.dim.add() if old is None else proto.dim[axis], size)
    _spread_wishes(model, wishes, {name for name, shape in shapes.items() if AS_IT_IS not in shape})
    return changes


def _spread_wishes(model: Model, wishes: Mapping[str, int | str], shapes: Container[str]) -> None:
    """To the other dims of the same names. Outputs get their sizes from inference."""
    for value in model.graph.inputs:
        for dim in declared_dims(value):
            wish = wishes.get(dim.dim_param)
            if wish is not None and (value.name not in shapes or isinstance(wish, int)):
                set_dim(dim, wish)
    for dim in (dim for endpoint in model.graph.outputs for dim in endpoint.info.type.tensor_type.shape.dim):
        if isinstance(wish := wishes.get(dim.dim_param), str):
            dim.dim_param = wish
