"""Writing the wished shapes into the declarations of inputs."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Model
from graphlathe.ir.declarations import declared_shape, set_dim
from graphlathe.passes.interface import declared_dims
from graphlathe.transforms.shapes.adapters import Batch


def fix_input_shapes(
    model: Model, shapes: Mapping[str, Sequence[int | str]], dims: dict[str, int], trust_dim_names: bool
) -> Batch | None:
    """Fixes or names dynamic dims. A fixed dim stays as it is for now, and the wish to change it is returned."""
    inputs = {value.name: value for value in model.graph.inputs}
    names = {name for value in inputs.values() for dim in declared_dims(value) if (name := dim.dim_param)}
    wishes: dict[str, int | str] = dict(dims)
    changes: dict[tuple[int, int | str], dict[str, int]] = defaultdict(dict)
    for name in wishes.keys() - names:
        raise unknown_name("input dim", name, names)
    for name, shape in shapes.items():
        if name not in inputs:
            raise unknown_name("input", name, inputs)
        declared = inputs[name].declared
        if declared is None or not declared.type.HasField("tensor_type"):
            raise InvalidOption(f"input_shapes: input {name!r} is not a tensor")
        old, proto = declared_shape(declared.type), declared.type.tensor_type.shape
        fixed = [axis for axis, dim in enumerate(old or ()) if isinstance(dim, int) and [dim] != shape[axis : axis + 1]]
        if old is not None and (
            len(old) != len(shape) or len(fixed) > 1 or any(0 in (old[n], shape[n]) for n in fixed)
        ):
            raise InvalidOption(
                f"input_shapes: {list(shape)} does not fit input {name!r}, which is {old}; "
                "of its fixed dims, only one can change, which must count independent rows"
            )
        proto.SetInParent()
        for axis, size in enumerate(shape):
            label = old[axis] if old else None
            if isinstance(label, str) and trust_dim_names and wishes.setdefault(label, size) != size:
                raise InvalidOption(f"input_shapes: dim {label!r} cannot be both {wishes[label]} and {size}")
            if isinstance(label, int) and label != size:
                changes[label, size][name] = axis
            else:
                set_dim(proto.dim.add() if old is None else proto.dim[axis], size)
    _spread_wishes(model, wishes, shapes)
    if len(changes) > 1:
        listed = " and ".join(f"{old} to {new}" for old, new in changes)
        raise InvalidOption(f"input_shapes: only one fixed size can change, and this changes {listed}")
    return next((Batch(*sizes, axes) for sizes, axes in changes.items()), None)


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
