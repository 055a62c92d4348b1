"""Checking that one value can stand for another."""

from graphlathe.ir import dtypes
from graphlathe.ir.dim import differ
from graphlathe.ir.graph import Value


def misfit(old: Value, new: Value) -> str | None:
    """How the new value is proven to differ in type or shape."""
    if old.dtype and new.dtype and old.dtype != new.dtype:
        return f"{dtypes.NAMES[new.dtype]} in place of {dtypes.NAMES[old.dtype]}"
    if (old.container and new.dtype) or (old.dtype and new.container):
        return "another kind of value"
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return None
    if len(old.shape) != len(new.shape) or any(map(differ, old.shape, new.shape)):
        return f"the shape {list(new.shape)} in place of {list(old.shape)}"
    return None
