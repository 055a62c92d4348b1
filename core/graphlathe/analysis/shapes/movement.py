"""Shapes of ops that only move, copy or describe elements."""

from graphlathe.analysis.parameters import (
    axis_of,
    cuts_of,
    dims,
    normalize,
    pad_widths,
    perm_of,
    shape_window,
    static_shape,
    vector,
    window,
)
from graphlathe.analysis.shapes.table import Guess, agree, broadcast_shapes, shape_rule
from graphlathe.analysis.signature import Contradiction
from graphlathe.ir import Dim, Node, Value
from graphlathe.ir.dim import at_least, differ, floordiv, is_size_arithmetic, nonzero_or, product, unknown

_MOST_AXES = 64


def _sizes(value: Value) -> Guess:
    """A vector read as a shape."""
    if (items := vector(value)) is not None:
        return tuple(item if is_size_arithmetic(item) else None for item in items)
    length = static_shape(value)
    return (None,) * length[0] if length and length[0] <= _MOST_AXES else None


@shape_rule("Shape")
def shape_of(node: Node) -> Guess:
    shape = node.inputs[0].shape
    return (None if shape is None else len(shape_window(node, shape)),)


@shape_rule("Size")
def size(node: Node) -> Guess:
    return ()


@shape_rule("ConstantOfShape")
def constant_of_shape(node: Node) -> Guess:
    return _sizes(node.inputs[0])


@shape_rule("Expand")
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


@shape_rule("Reshape")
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


@shape_rule("Flatten")
def flatten(node: Node) -> Guess:
    shape, axis = node.inputs[0].shape, node.attr("axis")
    if shape is None:
        return None, None
    if abs(axis) > len(shape):
        raise Contradiction(f"axis {axis} is out of range for rank {len(shape)}")
    return product(shape[:axis]), product(shape[axis:])


@shape_rule("Squeeze")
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


@shape_rule("Unsqueeze")
def unsqueeze(node: Node) -> Guess:
    shape, axes = node.inputs[0].shape, node.ints("axes")
    if shape is None or axes is None:
        return None
    result = list(shape)
    for axis in sorted(normalize(axis, len(shape) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return tuple(result)


@shape_rule("Transpose")
def transpose(node: Node) -> Guess:
    shape, perm = node.inputs[0].shape, perm_of(node)
    if perm is None:
        return None
    if sorted(perm) != list(range(len(perm if shape is None else shape))):
        raise Contradiction(f"{perm} is no permutation of its axes")
    return tuple(None if shape is None else shape[axis] for axis in perm)


@shape_rule("Concat")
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
    result = list(shapes[0])
    for shape in shapes[1:]:
        result = [a + b if i == axis else agree(a, b) for i, (a, b) in enumerate(zip(result, shape, strict=True))]
    return (*result[:axis], result[axis] if len(shapes) == len(node.inputs) else None, *result[axis + 1 :])


@shape_rule("Split")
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


@shape_rule("Slice")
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


@shape_rule("Gather")
def gather(node: Node) -> Guess:
    shape, indices, axis = node.inputs[0].shape, node.inputs[1].shape, axis_of(node)
    if shape is None or indices is None or axis is None:
        return None
    return *shape[:axis], *indices, *shape[axis + 1 :]


@shape_rule("GatherElements")
def gather_elements(node: Node) -> Guess:
    return node.inputs[1].shape


@shape_rule("GatherND")
def gather_nd(node: Node) -> Guess:
    shape, indices = node.inputs[0].shape, node.inputs[1].shape
    if shape is None or not indices or not isinstance(depth := indices[-1], int):
        return None
    return *indices[:-1], *shape[(node.attr("batch_dims") or 0) + depth :]


@shape_rule("Tile")
def tile(node: Node) -> Guess:
    shape, repeats = node.inputs[0].shape, _sizes(node.inputs[1])
    if shape is None or repeats is None:
        return None if shape is None else (None,) * len(shape)
    if len(shape) != len(repeats):
        raise Contradiction(f"{len(repeats)} repeats do not fit rank {len(shape)}")
    return tuple(None if times is None else dim * times for dim, times in zip(shape, repeats, strict=True))


@shape_rule("Pad")
def pad(node: Node) -> Guess:
    shape, widths = node.inputs[0].shape, pad_widths(node)
    if shape is None or widths is None:
        return None if shape is None else (None,) * len(shape)
    return tuple(dim + before + after for dim, (before, after) in zip(shape, widths, strict=True))
