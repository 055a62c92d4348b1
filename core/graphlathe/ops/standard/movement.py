"""Ops that only move, copy or describe elements."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np

from graphlathe.ir import Array, Dim, Node, Shape, Value, dtypes
from graphlathe.ir.dim import (
    Poly,
    at_least,
    differ,
    divide_exactly,
    floordiv,
    is_size_arithmetic,
    nonzero_or,
    product,
    unknown,
)
from graphlathe.ir.storage import transposed_matrix
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.layouts import AXES, AXIS, AXIS_OF_ALL_INPUTS, Layout
from graphlathe.ops.parameters import (
    axis_of,
    cuts_of,
    dims,
    fill_value,
    normalize,
    pad_widths,
    perm_of,
    shape_window,
    static_shape,
    vector,
    window,
    windows_of,
)
from graphlathe.ops.routes import Routes, keeps_all_axes, mixing, without
from graphlathe.ops.shapes import agree, always, broadcast_shapes, same
from graphlathe.ops.signature import Contradiction
from graphlathe.ops.traits import (
    BROADCAST,
    KEEPS_DIMS,
    KEEPS_ELEMENTS,
    MOVEMENT,
    SELECTS,
    SHAPE_ARITHMETIC,
    SHAPE_ONLY,
    VIEW,
)

_MOST_AXES = _MOST_TERMS = 64


def _sizes(value: Value) -> Guess:
    """A vector read as a shape."""
    if (items := vector(value)) is not None:
        return tuple(item if is_size_arithmetic(item) else None for item in items)
    length = static_shape(value)
    return (None,) * length[0] if length and length[0] <= _MOST_AXES else None


@define("Shape", SHAPE_ONLY, SHAPE_ARITHMETIC)
def shape_of(node: Node) -> Guess:
    shape = node.inputs[0].shape
    return (None if shape is None else len(shape_window(node, shape)),)


@define("Size", SHAPE_ONLY, SHAPE_ARITHMETIC)
def size(node: Node) -> Guess:
    return ()


def _expand(node: Node, x: Array, *_: object) -> Array | None:
    shape = static_shape(node.output)
    return None if shape is None else np.broadcast_to(x, shape)


def _fill_type(node: Node) -> int:
    return (
        dtypes.from_numpy(fill_value(node).dtype) if node.attr("value") is None or node.attr("value").size == 1 else 0
    )


@define("ConstantOfShape", BROADCAST, move=lambda node, _: _expand(node, fill_value(node)), dtype=_fill_type)
def constant_of_shape(node: Node) -> Guess:
    return _sizes(node.inputs[0])


@define("Expand", BROADCAST, SELECTS, move=_expand, routes=keeps_all_axes, layout=Layout(per_axis=["shape"]))
def expand(node: Node) -> Guess:
    shape, target = node.inputs[0].shape, _sizes(node.inputs[1])
    if shape is None or target is None:
        return None
    stand_in = unknown()
    result = broadcast_shapes([shape, tuple(stand_in if dim is None else dim for dim in target)]) or ()
    is_open = [False] * (len(result) - len(target)) + [dim is None for dim in target]
    return tuple(
        None if open_ and not isinstance(dim, int) else dim for dim, open_ in zip(result, is_open, strict=True)
    )


def _reshape(node: Node, x: Array, *_: object) -> Array | None:
    shape = static_shape(node.output)
    return None if shape is None else x.reshape(shape)


def _has_constant_parameters(node: Node, *_: object) -> bool:
    return all(value.const for value in node.inputs[1:] if value)


def _target_fits(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    if not node.inputs[1].const:
        return False
    rest = [dim for dim, entry in zip(result, vector(node.inputs[1]) or (), strict=True) if entry != -1]
    return product(result) == product(shapes[0]) and (len(rest) == len(result) or at_least(product(rest), 1))


def _cuts_static_axes(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    axes = [axis_of(node) or 0] if node.op == "Split" else node.ints("axes") or ()
    is_whole = product(shapes[0]) == sum(product(value.shape or ()) for value in node.outputs)
    return _has_constant_parameters(node) and is_whole and all(isinstance(shapes[0][axis], int) for axis in axes)


def _needed_by_reshape(node: Node, result: Guess) -> Iterator[Dim | None]:
    target, shape = _sizes(node.inputs[1]) or (), node.inputs[0].shape
    if -1 in target:  # which has no meaning beside an empty axis
        dims = target if node.attr("allowzero") else result or ()
        yield from (dim for dim, entry in zip(dims, target, strict=False) if entry != -1 and at_least(dim or 0, 0))
    if node.attr("allowzero") or shape is None or result is None:
        return
    for axis, dim in enumerate(target):
        if isinstance(dim, Poly) and at_least(dim, 0) and not at_least(dim, 1):
            # A 0 copies the input's dim. There may be none, or it may give elements that the input then lacks.
            others = [shape[axis] if k == axis else size for k, size in enumerate(result)] if axis < len(shape) else []
            if all(at_least(size or 0, 1) for size in others) and -1 not in (target if others else ()):
                yield dim if not others or divide_exactly(product(shape), dim) is not None else None


@define("Reshape", VIEW, nonempty_dims=_needed_by_reshape, move=_reshape, cannot_fail=_target_fits)
def reshape(node: Node) -> Guess:
    shape, target = node.inputs[0].shape, _sizes(node.inputs[1])
    if target is None:
        return None
    if target.count(-1) > 1:
        raise Contradiction("its target has more than one -1")

    def resolve(axis: int, dim: Dim | None) -> Dim | None:
        if dim is None or not at_least(dim, 0):
            return None
        if node.attr("allowzero") or at_least(dim, 1):
            return dim
        if shape is None:
            return None
        return nonzero_or(dim, shape[axis]) if axis < len(shape) else dim

    result = [resolve(axis, dim) for axis, dim in enumerate(target)]
    known = [dim for dim in result if dim is not None]
    if shape is not None and len(known) == len(result):
        agree(product(shape), product(known))
    elif shape is not None and len(known) == len(result) - 1:
        total, rest, axis = product(shape), product(known), result.index(None)
        if isinstance(total, int) and isinstance(rest, int) and rest and total % rest:
            raise Contradiction(f"shape {list(shape)} cannot become {list(target)}")
        if rest != 0 and (target[axis] == -1 or at_least(rest, 1)):
            result[axis] = floordiv(total, rest)
    return tuple(result)


@define("Flatten", VIEW, move=_reshape, cannot_fail=always)
def flatten(node: Node) -> Guess:
    shape, axis = node.inputs[0].shape, node.attr("axis")
    if shape is None:
        return None, None
    if abs(axis) > len(shape):
        raise Contradiction(f"axis {axis} is out of range for rank {len(shape)}")
    return product(shape[:axis]), product(shape[axis:])


def _squeezed_routes(node: Node) -> Routes | None:
    """Dims alone would not tell one axis of size 1 from the next."""
    if not (axes := node.ints("axes")):
        return None
    rank = max(len(node.inputs[0].dims), len(node.output.dims))
    kept = [axis for axis in range(rank) if axis not in axes and axis - rank not in axes]
    return Routes([kept if node.op == "Unsqueeze" else [kept.index(n) if n in kept else None for n in range(rank)]])


@define("Squeeze", VIEW, move=_reshape, cannot_fail=_cuts_static_axes, routes=_squeezed_routes, layout=AXES)
def squeeze(node: Node) -> Guess:
    shape, axes = node.inputs[0].shape, node.ints("axes")
    if shape is None:
        return None
    if not node.has("axes"):
        return tuple(dim for dim in shape if dim != 1) if all(dim == 1 or differ(dim, 1) for dim in shape) else None
    if not axes:
        return None  # runtimes disagree about an empty list
    gone = {normalize(axis, len(shape)) for axis in axes}
    for axis in gone:
        agree(shape[axis], 1)
    return tuple(dim for axis, dim in enumerate(shape) if axis not in gone)


@define(
    "Unsqueeze",
    VIEW,
    KEEPS_DIMS,
    move=_reshape,
    cannot_fail=_has_constant_parameters,
    routes=_squeezed_routes,
    layout=Layout(new_axes="axes"),
)
def unsqueeze(node: Node) -> Guess:
    shape, axes = node.inputs[0].shape, node.ints("axes")
    if shape is None or axes is None:
        return None
    result = list(shape)
    for axis in sorted(normalize(axis, len(shape) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return tuple(result)


def _transpose(node: Node, x: Array) -> Array:
    perm = node.ints("perm")
    return transposed_matrix(x) if x.ndim == 2 and perm in (None, [1, 0]) else x.transpose(perm)


def _permuted_routes(node: Node) -> Routes:
    perm = perm_of(node) or []
    return Routes([[perm.index(axis) for axis in range(len(perm))]])


@define("Transpose", MOVEMENT, SELECTS, KEEPS_DIMS, move=_transpose, cannot_fail=always, routes=_permuted_routes)
def transpose(node: Node) -> Guess:
    shape, perm = node.inputs[0].shape, perm_of(node)
    if perm is None:
        return None
    if sorted(perm) != list(range(len(perm if shape is None else shape))):
        raise Contradiction(f"{perm} is no permutation of its axes")
    return tuple(None if shape is None else shape[axis] for axis in perm)


def _concat(node: Node, *arrays: Array) -> Array:
    return np.concatenate(arrays, node.attr("axis"))


def _outlines_agree(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    axis = axis_of(node) or 0
    return all(shape[:axis] + shape[axis + 1 :] == result[:axis] + result[axis + 1 :] for shape in shapes)


def _along_its_axis(node: Node) -> Routes:
    route = without(range(len(node.output.dims)), [axis_of(node)])
    return Routes([route] * (len(node.inputs) if node.op == "Concat" else 1), broadcasts=False)


@define(
    "Concat", MOVEMENT, layout=AXIS_OF_ALL_INPUTS, move=_concat, cannot_fail=_outlines_agree, routes=_along_its_axis
)
def concat(node: Node) -> Guess:
    shapes = [value.shape for value in node.inputs if value.shape is not None]
    if not shapes:
        return None
    if len({len(shape) for shape in shapes}) > 1:
        raise Contradiction("its inputs differ in rank")
    axis = normalize(node.attr("axis"), len(shapes[0]))
    outlines = {shape[:axis] + shape[axis + 1 :] for shape in shapes}
    if len(outlines) > 1 and any(0 in outline for outline in outlines):
        return (None,) * len(shapes[0])  # onnxruntime lets an empty operand have any shape
    outline = [
        reduce(agree, dims) for dims in zip(*dict.fromkeys(s[:axis] + s[axis + 1 :] for s in shapes), strict=True)
    ]
    lengths = Counter(shape[axis] for shape in shapes)
    is_short = len(shapes) == len(node.inputs) and sum(isinstance(dim, Poly) for dim in lengths) <= _MOST_TERMS
    return (*outline[:axis], sum(dim * count for dim, count in lengths.items()) if is_short else None, *outline[axis:])


def _split(node: Node, x: Array, *_: object) -> list[Array] | None:
    axis = node.attr("axis")
    sizes = [shape[axis] for value in node.outputs if (shape := static_shape(value))]
    if len(sizes) != len(node.outputs) or sum(sizes) != x.shape[axis]:
        return None
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis)


@define("Split", MOVEMENT, SELECTS, layout=AXIS, move=_split, cannot_fail=_cuts_static_axes, routes=_along_its_axis)
def split(node: Node) -> list[Guess]:
    shape, axis, count = node.inputs[0].shape, axis_of(node), len(node.outputs)
    if shape is None or axis is None:
        return [None] * count
    sizes = dims(node, "split")
    if not node.has("split"):
        chunk = floordiv(shape[axis] + (count - 1 if node.has("num_outputs") else 0), count)
        sizes = [*[chunk] * (count - 1), shape[axis] - chunk * (count - 1) if node.has("num_outputs") else chunk]
    if sizes and len(sizes) != count:
        raise Contradiction(f"{len(sizes)} sizes do not fit {count} outputs")
    return [(*shape[:axis], sizes[index] if sizes else None, *shape[axis + 1 :]) for index in range(count)]


def _slice(node: Node, x: Array, *_: object) -> Array | None:
    if (windows := windows_of(node)) is None:
        return None
    for axis, (first, length, step) in windows.items():
        if not (isinstance(first, int) and isinstance(length, int)):
            return None
        x = x[(slice(None),) * axis + (slice(first, None, step),)][(slice(None),) * axis + (slice(length),)]
    return x


def _cut_axes(node: Node, rank: int) -> Iterable[int] | None:
    if (windows := windows_of(node)) is not None:
        return [axis for axis, taken in windows.items() if taken != (0, node.inputs[0].dims[axis], 1)]
    axes = node.ints("axes")
    return cuts_of(node) if axes is None else [axis % rank for axis in axes]


@define(
    "Slice", MOVEMENT, SELECTS, layout=AXES, move=_slice, cannot_fail=_has_constant_parameters, routes=mixing(_cut_axes)
)
def slice_(node: Node) -> Guess:
    shape, cuts = node.inputs[0].shape, cuts_of(node)
    if shape is None:
        return None
    result: list[Dim | None] = list(shape)
    if cuts is None:
        for axis in node.ints("axes") or range(len(shape)):
            result[normalize(axis, len(shape))] = None
    for axis, cut in (cuts or {}).items():
        taken = window(shape[axis], cut)
        result[axis] = taken.length if taken else None
    return tuple(result)


def _tile(node: Node, x: Array, *_: object) -> Array | None:
    repeats = node.ints("repeats")
    return None if repeats is None else np.tile(x, repeats)


def _repeated_axes(node: Node, rank: int) -> list[int] | None:
    repeats = vector(node.inputs[1])
    return None if repeats is None else [axis for axis, times in enumerate(repeats) if times != 1]


@define("Tile", MOVEMENT, SELECTS, move=_tile, routes=mixing(_repeated_axes), layout=Layout(per_axis=["repeats"]))
def tile(node: Node) -> Guess:
    shape, repeats = node.inputs[0].shape, _sizes(node.inputs[1])
    if shape is None or repeats is None:
        return None if shape is None else (None,) * len(shape)
    if len(shape) != len(repeats):
        raise Contradiction(f"{len(repeats)} repeats do not fit rank {len(shape)}")
    return tuple(None if times is None else dim * times for dim, times in zip(shape, repeats, strict=True))


def _padded_axes(node: Node, rank: int) -> list[int] | None:
    widths = pad_widths(node)
    return None if widths is None else [axis for axis, width in enumerate(widths) if width != (0, 0)]


@define("Pad", KEEPS_ELEMENTS, routes=mixing(_padded_axes), layout=Layout(["axes"], ["pads"]))
def pad(node: Node) -> Guess:
    shape, widths = node.inputs[0].shape, pad_widths(node)
    if shape is None or widths is None:
        return None if shape is None else (None,) * len(shape)
    return tuple(dim + before + after for dim, (before, after) in zip(shape, widths, strict=True))


define("CenterCropPad", layout=Layout(["axes"], ["shape"]))
define("Identity", MOVEMENT, SELECTS, shape=same, move=lambda node, x: x, routes=keeps_all_axes)
define("Trilu", KEEPS_ELEMENTS, shape=same, routes=mixing(lambda node, rank: [rank - 2, rank - 1]))
