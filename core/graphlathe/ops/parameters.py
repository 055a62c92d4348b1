"""Reading an op's parameters one way, however its opset spells them."""

from typing import NamedTuple

import numpy as np
from onnx import AttributeProto

from graphlathe.ir import Array, Dim, Node, Shape, Tensor, Value, dtypes
from graphlathe.ir.dim import at_least, floordiv, maximum, minimum
from graphlathe.ops.signature import Contradiction
from graphlathe.ops.traits import REDUCTION

MOST_ITEMS = 64
ITEM_TYPES = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)


def items_of(value: Value) -> Array | None:
    """The elements of a small integer or bool tensor, as an array of dims."""
    if value.items is None and (tensor := value.const) and tensor.dtype in ITEM_TYPES and tensor.size <= MOST_ITEMS:
        value.items = tensor.array().astype(object)
    return value.items


def vector(value: Value) -> list[Dim] | None:
    items = items_of(value)
    return None if items is None else list(items.flat)


def dims(node: Node, name: str) -> list[Dim] | None:
    """A parameter that may be symbolic."""
    return list(node.attrs[name]) if name in node.attrs else vector(node.operand(name))


def scalar(value: Value) -> float | None:
    """The number in a constant of one element."""
    tensor = value.const
    if tensor is None or tensor.size != 1 or tensor.dtype not in dtypes.NATIVE:
        return None
    number: float = tensor.array().item()
    return number


def static_shape(value: Value) -> tuple[int, ...] | None:
    if value.shape is None:
        return None
    sizes = tuple(dim for dim in value.shape if isinstance(dim, int))
    return sizes if len(sizes) == len(value.shape) else None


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


def normalize(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Contradiction(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_of(node: Node) -> int | None:
    """The attribute `axis`, counted from the front of the first input."""
    axis: int = node.attr("axis")
    rank = node.inputs[0].rank
    return normalize(axis, rank) if rank is not None else axis if axis >= 0 else None


def perm_of(node: Node) -> list[int] | None:
    if (perm := node.ints("perm")) is not None:
        return perm
    rank = node.inputs[0].rank
    return None if rank is None else list(reversed(range(rank)))


def reduced_axes(node: Node) -> list[int] | None:
    """The axes that a Reduce or Arg op works on, sorted and counted from the front."""
    rank = node.inputs[0].rank
    axes = [node.attr("axis")] if node.op.startswith("Arg") else node.ints("axes") if node.has("axes") else []
    if rank is None or axes is None:
        return None
    if not axes:
        return [] if node.attr("noop_with_empty_axes") else list(range(rank))
    return sorted({normalize(axis, rank) for axis in axes})


def parameter(node: Node, name: str) -> object:
    """An attribute, a constant input or a default, with axes counted from the front. None if it is unknown."""
    if name == "perm":
        return perm_of(node)
    if name == "axes" and node.op in REDUCTION:
        return reduced_axes(node)
    if name == "axis" and node.attr(name) is not None and node.op not in ("Flatten", "OneHot"):
        return axis_of(node)
    found = tensor.array().tolist() if (tensor := node.operand(name).const) else node.attr(name)
    return list(found) if isinstance(found, tuple) else found


def pad_widths(node: Node) -> list[tuple[Dim, Dim]] | None:
    """What a Pad adds before and after each axis."""
    rank, pads = node.inputs[0].rank, dims(node, "pads")
    if pads is None or (node.has("axes") and rank is None):
        return None
    rank = len(pads) // 2 if rank is None else rank
    axes = node.ints("axes") if node.has("axes") else range(rank)
    if axes is None:
        return None
    if len(pads) != 2 * len(axes):
        raise Contradiction(f"{len(pads)} pads do not fit {len(axes)} axes")
    widths = {normalize(axis, rank): (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


class Cut(NamedTuple):
    """What a Slice is told to do to one axis."""

    start: Dim
    end: Dim
    step: int


class Window(NamedTuple):
    """What it then takes."""

    first: Dim
    length: Dim
    step: int


def cuts_of(node: Node) -> dict[int, Cut] | None:
    starts, ends, rank = dims(node, "starts"), dims(node, "ends"), node.inputs[0].rank
    if starts is None or ends is None or rank is None:
        return None
    axes = node.ints("axes") if node.has("axes") else range(len(starts))
    steps = node.ints("steps") if node.has("steps") else [1] * len(starts)
    if axes is None or steps is None:
        return None
    if 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        raise Contradiction("its starts, ends, axes and steps do not fit together")
    return {normalize(axis, rank): Cut(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}  # type: ignore[arg-type]


def window(size: Dim, cut: Cut) -> Window | None:
    def clamp(index: Dim, low: Dim, high: Dim) -> Dim | None:
        if isinstance(index, int) and abs(index) >= 2**31 - 1:
            return high if index > 0 else minimum(low, high)
        if at_least(index, 0):
            return minimum(index, high)
        return minimum(maximum(index + size, low), high) if at_least(-1, index) else None

    if cut.step > 0:
        first, stop = clamp(cut.start, 0, size), clamp(cut.end, 0, size)
    elif cut.end in (2**31 - 1, 2**63 - 1):
        return None  # onnxruntime reads these as "to the very front", unlike the specification
    else:
        first, stop = clamp(cut.start, 0, size - 1), clamp(cut.end, -1, size - 1)
    if first is None or stop is None:
        return None
    stride = abs(cut.step)
    distance = maximum(stop - first if cut.step > 0 else first - stop, 0)
    return Window(first, floordiv(distance + stride - 1, stride), cut.step)


def windows_of(node: Node) -> dict[int, Window] | None:
    cuts, shape = cuts_of(node), node.inputs[0].shape
    if cuts is None or shape is None:
        return None
    windows = {axis: taken for axis, cut in cuts.items() if (taken := window(shape[axis], cut))}
    return windows if len(windows) == len(cuts) else None


def shape_window(node: Node, shape: Shape) -> Shape:
    """The dims that a Shape node reports."""
    return shape[node.attr("start") : node.attr("end")]


Labels = list[str | int]


def splits_unlike_the_specification(node: Node) -> bool:
    """With one size for all parts and no `keepdims`, onnxruntime drops the axis, and onnx infers that it stays."""
    return node.op == "SplitToSequence" and node.input(1).rank == 0 and not node.attr("keepdims")


def einsum_labels(node: Node) -> tuple[list[Labels], Labels] | None:
    """The axes of each operand and of the result. Those under an ellipsis are numbered from behind."""
    operands, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(label for label in operands if label.isalpha() and operands.count(label) == 1))

    def labels(term: str, hidden: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        return [*before, *range(-hidden if ellipsis else 0, 0), *after]

    terms = operands.split(",")
    if len(terms) != len(node.inputs):
        raise Contradiction("its equation has another number of operands")
    pairs = list(zip(terms, (value.rank for value in node.inputs), strict=True))
    if any("..." in term and rank is None for term, rank in pairs):
        return None
    hidden = [(rank or 0) - len(term) + 3 if "..." in term else 0 for term, rank in pairs]
    return list(map(labels, terms, hidden)), labels(result, max(hidden))
