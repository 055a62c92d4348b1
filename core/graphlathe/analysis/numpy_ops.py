"""numpy versions of the ops that only move elements, or whose results are correctly rounded.

A kernel returns None where the result is undefined or runtimes disagree. Movement kernels serve arrays of dims too.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import AttributeProto

from graphlathe.analysis.op_kinds import RESHAPES
from graphlathe.analysis.parameters import static_shape, windows_of
from graphlathe.ir import Array, Node, Tensor, dtypes
from graphlathe.ir.storage import transposed_matrix

Kernel = Callable[..., Any]


def constant_tensor(node: Node) -> Tensor | None:
    """What a Constant node holds, unless that is sparse."""
    if len(node.attrs) != 1:
        return None
    [(name, value)] = node.attrs.items()
    if name == "value":
        return value if isinstance(value, Tensor) else None
    kind = {"int": np.int64, "float": np.float32, "string": object}.get(name.removeprefix("value_").removesuffix("s"))
    if kind is None:
        return None
    array = np.array(() if isinstance(value, AttributeProto) else value, kind)
    if kind is object:
        return Tensor(dtypes.STRING, array.shape, [text.encode(errors="surrogateescape") for text in array.flat])
    return Tensor.of(array)


def fill_value(node: Node) -> Array:
    """The scalar that a ConstantOfShape repeats."""
    tensor: Tensor | None = node.attr("value")
    return np.zeros((), np.float32) if tensor is None else tensor.array().reshape(())


def _transpose(node: Node, x: Array) -> Array:
    perm = node.ints("perm")
    return transposed_matrix(x) if x.ndim == 2 and perm in (None, [1, 0]) else x.transpose(perm)


def _reshape(node: Node, x: Array, *_: object) -> Array | None:
    shape = static_shape(node.output)
    return None if shape is None else x.reshape(shape)


def _expand(node: Node, x: Array, *_: object) -> Array | None:
    shape = static_shape(node.output)
    return None if shape is None else np.broadcast_to(x, shape)


def _slice(node: Node, x: Array, *_: object) -> Array | None:
    if (windows := windows_of(node)) is None:
        return None
    for axis, (first, length, step) in windows.items():
        if not (isinstance(first, int) and isinstance(length, int)):
            return None
        x = x[(slice(None),) * axis + (slice(first, None, step),)][(slice(None),) * axis + (slice(length),)]
    return x


def _split(node: Node, x: Array, *_: object) -> list[Array] | None:
    axis = node.attr("axis")
    sizes = [shape[axis] for value in node.outputs if (shape := static_shape(value))]
    if len(sizes) != len(node.outputs) or sum(sizes) != x.shape[axis]:
        return None
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis)


def _gather(node: Node, x: Array, *_: object) -> Array | None:
    indices = node.inputs[1].const
    return None if indices is None else np.asarray(np.take(x, indices.array(), node.attr("axis")), x.dtype)


def _tile(node: Node, x: Array, *_: object) -> Array | None:
    repeats = node.ints("repeats")
    return None if repeats is None else np.tile(x, repeats)


MOVEMENT: dict[str, Kernel] = dict.fromkeys(RESHAPES, _reshape) | {
    "Concat": lambda node, *arrays: np.concatenate(arrays, node.attr("axis")),
    "ConstantOfShape": lambda node, _: _expand(node, fill_value(node)),
    "Expand": _expand,
    "Gather": _gather,
    "Identity": lambda node, x: x,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
}


def _cast(node: Node, x: Array, *_: object) -> Array | None:
    target = dtypes.to_numpy(node.output.dtype)
    if x.dtype.kind == "f" and target.kind in "iu":
        limits = np.iinfo(target)
        if x.size and not (limits.min <= float(x.min()) and float(x.max()) < limits.max + 1):
            return None
    if target == np.float16 and x.dtype != np.float16:
        x = x.astype(np.float32)  # as onnxruntime does
    return x.astype(target)


def _is_defined_division(a: Array, b: Array) -> bool:
    return bool(b.all()) and not (a.dtype.kind == "i" and ((a == np.iinfo(a.dtype).min) & (b == -1)).any())


def _divide(node: Node, a: Array, b: Array) -> Array | None:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b) if _is_defined_division(a, b) else None


def _modulo(node: Node, a: Array, b: Array) -> Array | None:
    if a.dtype.kind == "f":
        return np.asarray(np.fmod(a, b)) if node.attr("fmod") else None
    if not _is_defined_division(a, b) or (
        node.attr("fmod") and max(abs(a).max(initial=0), abs(b).max(initial=0)) > 2**53
    ):
        return None  # onnxruntime computes fmod in floats
    return np.asarray((np.fmod if node.attr("fmod") else np.mod)(a, b))


def _elementwise(function: Callable[..., Any]) -> Kernel:
    return lambda node, *arrays: function(*arrays)


CORRECTLY_ROUNDED: dict[str, Kernel] = {"Cast": _cast, "CastLike": _cast, "Div": _divide, "Mod": _modulo}
CORRECTLY_ROUNDED |= {
    op: _elementwise(function)
    for op, function in {
        "Abs": np.abs,
        "Add": np.add,
        "And": np.logical_and,
        "Ceil": np.ceil,
        "Equal": np.equal,
        "Floor": np.floor,
        "Greater": np.greater,
        "GreaterOrEqual": np.greater_equal,
        "Less": np.less,
        "LessOrEqual": np.less_equal,
        "Mul": np.multiply,
        "Neg": np.negative,
        "Not": np.logical_not,
        "Or": np.logical_or,
        "Sub": np.subtract,
        "Xor": np.logical_xor,
    }.items()
}

INTEGER_ONLY: dict[str, Kernel] = {
    "Max": lambda node, *arrays: reduce(np.maximum, arrays),
    "Min": lambda node, *arrays: reduce(np.minimum, arrays),
    "Range": lambda node, *limits: np.array(range(*(limit.item() for limit in limits)), limits[0].dtype),
    "Where": _elementwise(np.where),
}
