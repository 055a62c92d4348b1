"""Between ONNX's type declarations and what the IR knows of a value."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from graphlathe.ir.dim import Dim, Poly, unknowns_in
from graphlathe.ir.graph import Value

_PLACEHOLDER = re.compile(r"|\?+|none|null|unk|unknown|-\d+", re.IGNORECASE)

DeclaredDim = int | str | None


def declared_dim(dim: TensorShapeProto.Dimension) -> DeclaredDim:
    """A size, a name, or None. Exporters spell "unknown" in many ways, and none of them means "equal"."""
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = dim.dim_param
    return name if isinstance(name, str) and not _PLACEHOLDER.fullmatch(name.strip()) else None


def declared_shape(declared: TypeProto) -> list[DeclaredDim] | None:
    tensor = declared.tensor_type
    return [declared_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None


def fits(shape: Sequence[int], declared: Sequence[DeclaredDim]) -> bool:
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(size == dim for size, dim in pairs if isinstance(dim, int))


def contradicts(declared: Sequence[DeclaredDim], shape: Sequence[Dim]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) != len(shape) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)


@lru_cache(1 << 12)
def dim_name(dim: Poly) -> str:
    """The dim as a formula over the names of input dims, or "" if it depends on anything else."""
    return str(dim) if all(atom.name for atom in unknowns_in(dim)) else ""


def store_type(proto: TypeProto, value: Value, name_of: Callable[[Poly], str] = dim_name) -> None:
    if value.container is not None:
        proto.CopyFrom(value.container)
        return
    tensor = proto.tensor_type
    tensor.elem_type = value.dtype
    if value.shape is not None:
        tensor.shape.SetInParent()
        if len(tensor.shape.dim) not in (0, len(value.shape)):
            del tensor.shape.dim[:]
        for axis, dim in enumerate(value.shape):
            _store_dim(tensor.shape.dim[axis] if axis < len(tensor.shape.dim) else tensor.shape.dim.add(), dim, name_of)


def _store_dim(proto: TensorShapeProto.Dimension, dim: Dim, name_of: Callable[[Poly], str]) -> None:
    if isinstance(dim, int):
        proto.dim_value = dim
    elif name := name_of(dim):
        proto.dim_param = name
    else:
        proto.ClearField("value")


def set_dim(proto: TensorShapeProto.Dimension, dim: int | str) -> None:
    setattr(proto, "dim_value" if isinstance(dim, int) else "dim_param", dim)


def permute_dims(info: ValueInfoProto, perm: Sequence[int]) -> None:
    shape = info.type.tensor_type.shape
    if len(shape.dim) == len(perm):
        shape.CopyFrom(TensorShapeProto(dim=[shape.dim[axis] for axis in perm]))
