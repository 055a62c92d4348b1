"""Slice, Split and Concat, where they undo or repeat each other."""

import itertools

from graphlathe.ir import Dim, Node, Value
from graphlathe.matching.views import reshaped
from graphlathe.ops.parameters import Cut, Window, axis_of, cuts_of, windows_of
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_MANY = 128
"""Past this many readers or operands, nothing may take time in proportion to them for each of them."""


def _slice(build: Builder, x: Value, cuts: dict[int, Cut]) -> Value | None:
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    is_strided = any(step != 1 for step in steps)
    if not all(isinstance(bound, int) for bound in starts + ends) or (is_strided and build.opset < 10):
        return None
    return build.op("Slice", x, starts=starts, ends=ends, axes=list(cuts), steps=steps if is_strided else None)


def _stretch(node: Node) -> tuple[int, Dim, Dim] | None:
    """The axis, start and length, if a Slice cuts one unbroken stretch out of one axis."""
    shape = node.inputs[0].shape or ()
    windows = {axis: taken for axis, taken in (windows_of(node) or {}).items() if taken != Window(0, shape[axis], 1)}
    if len(windows) != 1:
        return None
    [(axis, (first, length, step))] = windows.items()
    return (axis, first, length) if step == 1 else None


@rule("Slice")
def merge_slices(node: Node, build: Builder) -> Value | None:
    """Slice(Slice(x)) = Slice(x)"""
    inner = node.inputs[0].made_for_one_by("Slice")
    if inner is None or not (cuts := cuts_of(inner)) or not (outer := cuts_of(node)):
        return None
    first, second = windows_of(inner) or {}, windows_of(node) or {}
    for axis, cut in outer.items():
        if axis not in cuts:
            cuts[axis] = cut
        elif cut.step == cuts[axis].step == 1 and (
            merged := _nested(cuts[axis], cut, first.get(axis), second.get(axis))
        ):
            cuts[axis] = merged
        else:
            raise Mismatch("two cuts of one axis are strided, or count from an end that is unknown")
    return _slice(build, inner.inputs[0], cuts)


def _nested(a: Cut, b: Cut, first: Window | None, second: Window | None) -> Cut | None:
    if first and second and all(isinstance(dim, int) for dim in (*first, *second)):
        return Cut(first.first + second.first, first.first + second.first + second.length, 1)
    if not (
        isinstance(a.start, int) and isinstance(a.end, int) and isinstance(b.start, int) and isinstance(b.end, int)
    ):
        return None
    if min(a.start, a.end, b.start, b.end) < 0:
        return None
    return Cut(min(a.start + b.start, a.end), min(a.start + b.end, a.end), 1)


@rule("Slice")
def slices_as_split(node: Node, build: Builder) -> Value | None:
    """Slices that share out an axis = one Split"""
    x, own = node.inputs[0], _stretch(node)
    if own is None or x.shape is None or x.items is not None or not build.can("Split", x.dtype):
        return None
    if len(x.users) > _MANY and node is not next(reversed(x.users)):
        return None  # one of them looks at all the others
    axis, by_start, end = own[0], {}, 0
    for user in (*x.users, node):
        if user.op == "Slice" and user.inputs[0] is x and (stretch := _stretch(user)) and stretch[0] == axis:
            by_start[stretch[1]] = user, stretch[2]
    parts: dict[Node, int] = {}
    while end in by_start and isinstance(length := by_start[end][1], int) and length:
        parts[by_start[end][0]] = length
        end += length
    if end != x.shape[axis] or len(parts) < 2 or node not in parts:
        raise Mismatch("the Slices do not share out the axis in parts of fixed lengths")
    results = build.multi("Split", len(parts), x, axis=axis, split=list(parts.values()))
    build.also_replaced |= {part.output: result for part, result in zip(parts, results, strict=True)}
    return build.also_replaced[node.output]


@rule("Concat")
def merge_concats(node: Node, build: Builder) -> Value | None:
    """Concat(Concat(a, b), c) = Concat(a, b, c), on one axis"""
    if (axis := axis_of(node)) is None or _joins_its_reader(node.output, axis):
        return None  # the last of a chain takes it all in at once
    operands, pending = [], node.inputs[::-1]
    while pending:
        if _joins_its_reader(value := pending.pop(), axis):
            pending += value.maker.inputs[::-1]
        else:
            operands.append(value)
    require(operands != node.inputs, "no operand is a Concat on the same axis that only it reads")
    return build.op("Concat", *operands, axis=axis)


def _joins_its_reader(value: Value, axis: int) -> bool:
    inner, outer = value.made_by("Concat"), value.only_user("Concat")
    return bool(inner and outer and value.users[outer] == 1 and axis_of(inner) == axis_of(outer) == axis)


@rule("Concat")
def rejoin_split(node: Node, build: Builder) -> Value | None:
    """Concat(…, Split(x), …) = Concat(…, x, …), with all parts in order on one axis"""
    axis, operands, start = axis_of(node), [], 0
    while start < len(node.inputs):
        split = node.inputs[start].made_by("Split")
        is_first = split and axis is not None and split.output is node.inputs[start] and axis_of(split) == axis
        if split and is_first and node.inputs[start : start + len(split.outputs)] == split.outputs:
            operands.append(split.inputs[0])
            start += len(split.outputs)
        else:
            operands.append(node.inputs[start])
            start += 1
    require(operands != node.inputs, "it does not join all parts of a Split in order")
    return build.op("Concat", *operands, axis=axis)


def _parts(concat: Node | None, axis: int | None) -> list[tuple[Value, Dim, Dim]]:
    """Each operand of a Concat on this axis, with where it starts and its length."""
    if concat is None or axis is None or axis_of(concat) != axis or len(concat.inputs) > _MANY:
        return []
    if any(value.shape is None for value in concat.inputs):
        return []
    lengths = [(value.shape or ())[axis] for value in concat.inputs]
    return list(zip(concat.inputs, itertools.accumulate(lengths, initial=0), lengths, strict=False))


@rule("Slice")
def slice_of_concat(node: Node, build: Builder) -> Value | None:
    """Slice(Concat(a, b)) = a or Slice(a), if it lies within a"""
    concat = node.inputs[0].made_by("Concat")
    if concat is None or (stretch := _stretch(node)) is None:
        return None
    axis, first, length = stretch
    for part, start, size in _parts(concat, axis):
        if (start, size) == (first, length):
            return part
        offset = first - start
        if (
            isinstance(offset, int)
            and isinstance(length, int)
            and isinstance(size, int)
            and 0 <= offset <= size - length
        ):
            return _slice(build, part, {axis: Cut(offset, offset + length, 1)})
    raise Mismatch("it may not lie within one operand of the Concat")


@rule("Split")
def split_of_concat(node: Node, build: Builder) -> list[Value] | None:
    """Split(Concat(a, b)) = a, b, if it cuts at the seams"""
    concat, axis = node.inputs[0].made_by("Concat"), axis_of(node)
    if concat is None or axis is None or axis_of(concat) != axis or len(concat.inputs) != len(node.outputs):
        return None
    is_at_seams = all(
        a.shape is not None and a.shape == b.shape for a, b in zip(concat.inputs, node.outputs, strict=True)
    )
    require(is_at_seams, "it does not cut at the seams")
    return list(concat.inputs)


@rule("Gather")
def gather_of_concat(node: Node, build: Builder) -> Value | None:
    """Gather(Concat(a, b), i) = Gather(a, i), if all of the constant i lie within a"""
    x, indices, axis = node.inputs[0], node.inputs[1].const, axis_of(node)
    parts = _parts(x.made_by("Concat"), axis) if indices and indices.size and x.items is None else []
    for part, start, size in parts:
        if indices and isinstance(start, int) and isinstance(size, int):
            offsets = indices.array().astype("int64") - start
            if offsets.min() >= 0 and offsets.max() < size:
                return build.like(node, part, build.const(offsets))
    require(not parts, "its indices may not lie within one operand of the Concat")
    return None


@rule("Gather")
def gather_of_single(node: Node, build: Builder) -> Value | None:
    """Gather(x, 0) = Squeeze(x), on an axis of size 1"""
    x, index, axis = node.inputs[0], node.inputs[1].const, axis_of(node)
    if not (x.shape and axis is not None and x.items is None and index and index.size == 1):
        return None
    require(x.shape[axis] == 1 and index.array().item() in (0, -1), "it does not take the only slice of its axis")
    return reshaped(build, x, node.output.shape)
