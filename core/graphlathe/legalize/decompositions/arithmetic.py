"""Arithmetic, logic and movement in other ops. Where ONNX's own definition is as short, that serves."""

import math
from functools import reduce

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.legalize.decomposer import Decomposer, Decompositions, rank_of, size_of, type_of
from graphlathe.ops.parameters import fill_value, scalar, static_shape, windows_of
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_END = 2**63 - 1


@decomposition("Constant")
def constant(node: Node, build: Decomposer) -> Replacement:
    return build.const(require(node.output.const, "it is sparse"))


@decomposition("Identity")
def identity(node: Node, _: Decomposer) -> Replacement:
    return node.inputs[0]


@decomposition("Dropout")
def dropout(node: Node, _: Decomposer) -> Replacement:
    is_idle = not node.input(2) or node.ints("training_mode") == [0]
    return node.inputs[0] if is_idle and not any(value.users for value in node.outputs[1:]) else None


@decomposition("CastLike")
def cast_like(node: Node, build: Decomposer) -> Replacement:
    x, other = node.inputs
    return x if x.dtype == type_of(other) else build.op("Cast", x, to=other.dtype, **node.attrs)


@decomposition("Shape")
def shape_window(node: Node, build: Decomposer) -> Replacement:
    if not node.attrs:
        return None
    shape, end = build.op("Shape", node.inputs[0]), node.attr("end")
    return build.op("Slice", shape, [node.attr("start")], [_END if end is None else end], [0])


@decomposition("Size")
def size(node: Node, build: Decomposer) -> Replacement:
    return build.op("ReduceProd", build.op("Shape", node.inputs[0]), keepdims=0)


@decomposition("Split")
def split(node: Node, build: Decomposer) -> Replacement:
    x, axis, count = node.inputs[0], node.attr("axis"), len(node.outputs)
    if node.has("split"):
        listed = node.input(1) or build.const(node.attrs["split"])
        sizes = [build.op("Gather", listed, [index]) for index in range(count)]
    else:
        sizes = [build.op("Div", build.op("Add", size_of(x, axis, build), count - 1), count)] * count
    parts, start = [], build.const([0])
    for part in sizes:
        parts.append(build.op("Slice", x, start, start := build.op("Add", start, part), [axis]))
    return parts


@decomposition("Slice")
def slice_as_gather(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    for axis, (first, length, step) in require(windows_of(node), "its bounds are computed").items():
        if not (isinstance(first, int) and isinstance(length, int)):
            return None
        x = build.op("Gather", x, first + step * np.arange(length), axis=axis)
    return x


@decomposition("Flatten Squeeze Unsqueeze")
def view(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    if (sizes := static_shape(node.output)) is not None:
        return build.op("Reshape", x, list(sizes), allowzero=1)
    shape, axes = build.op("Shape", x), list(range(rank_of(x)))
    if node.op == "Flatten":
        sides = axes[: node.attr("axis")], axes[node.attr("axis") :]
        sizes_of = [build.op("ReduceProd", build.op("Gather", shape, side)) if side else [1] for side in sides]
        return build.op("Reshape", x, build.op("Concat", *sizes_of, axis=0), allowzero=1)
    named = require(node.ints("axes"), "its axes are computed")
    if node.op == "Squeeze":
        places = [axis for axis in axes if axis not in named and axis - len(axes) not in named]
    else:
        places = axes.copy()
        for axis in sorted(axis % (len(axes) + len(named)) for axis in named):
            places.insert(axis, len(axes))
    return build.op("Reshape", x, build.op("Gather", build.op("Concat", shape, [1], axis=0), places), allowzero=1)


@decomposition("ConstantOfShape")
def constant_of_shape(node: Node, build: Decomposer) -> Replacement:
    return build.op("Expand", fill_value(node), node.inputs[0])


@decomposition("Expand")
def expand(node: Node, build: Decomposer) -> Replacement:
    x, target = node.inputs
    kind = dtypes.to_numpy(type_of(x))
    ones = build.op("ConstantOfShape", target, value=build.const(np.ones(1, kind)).tensor)
    return build.op("And" if x.dtype == dtypes.BOOL else "Mul", x, ones)


@decomposition("Tile")
def tile(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    for axis, count in enumerate(require(node.ints("repeats"), "its repeats are computed")):
        require(0 < count <= 64, "it repeats too often")
        x = build.op("Concat", *[x] * count, axis=axis) if count > 1 else x
    return x


@decomposition("Trilu")
def triangle(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    rows, columns = (build.op("Range", 0, build.op("Squeeze", size_of(x, axis, build), [0]), 1) for axis in (-2, -1))
    diagonal = build.op("Unsqueeze", build.op("Add", rows, node.inputs[1]) if node.input(1) else rows, [1])
    is_outside = build.op("Less" if node.attr("upper") else "Greater", columns, diagonal)
    return build.op("Where", is_outside, build.const(0, type_of(x)), x)


@decomposition("ScatterElements")
def scatter(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(9, node, op="Scatter") if build.opset < 11 and not node.attr("reduction") else None


@decomposition("CumSum")
def running_sum(node: Node, build: Decomposer) -> Replacement:
    """Only for the short lists that shape arithmetic has."""
    x = node.inputs[0]
    shape = static_shape(x) or ()
    require(len(shape) == 1 and shape[0] <= 64 and not node.attrs, "it is no short list")
    return build.op(
        "Concat", *(build.op("ReduceSum", build.op("Slice", x, [0], [n + 1])) for n in range(shape[0])), axis=0
    )


@decomposition("ArgMax ArgMin")
def last_extreme(node: Node, build: Decomposer) -> Replacement:
    x, axis = node.inputs[0], node.attr("axis")
    if not node.attr("select_last_index"):
        return None
    from_behind = build.like(node, build.op("Slice", x, [-1], [-_END], [axis], [-1]), select_last_index=None)
    return build.op("Sub", build.op("Sub", build.op("Squeeze", size_of(x, axis, build), [0]), 1), from_behind)


@decomposition("TopK")
def smallest(node: Node, build: Decomposer) -> Replacement:
    if node.attr("largest") != 0 or node.inputs[0].dtype not in dtypes.FLOATS:
        return None
    values, indices = build.remake(node, build.op("Neg", node.inputs[0]), largest=None)
    return build.op("Neg", values), indices


@decomposition("Clip")
def clip(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    for op, name in (("Max", "min"), ("Min", "max")):
        x = build.op(op, x, node.operand(name) or node.attrs[name]) if node.has(name) else x
    return x


@decomposition("Max Min")
def extreme(node: Node, build: Decomposer) -> Replacement:
    def pick(a: Value, b: Value) -> Value:
        beats = build.op("Greater" if node.op == "Max" else "Less", b, a)
        return build.op(
            "Where", build.op("Or", beats, build.op("IsNaN", b)) if b.dtype in dtypes.FLOATS else beats, b, a
        )

    return reduce(pick, node.inputs)


@decomposition("Mean Sum")
def total(node: Node, build: Decomposer) -> Replacement:
    type_of(node.inputs[0])
    result = reduce(lambda a, b: build.op("Add", a, b), node.inputs)
    return result if node.op == "Sum" else build.op("Div", result, float(len(node.inputs)))


@decomposition("Neg")
def negative(node: Node, build: Decomposer) -> Replacement:
    type_of(node.inputs[0])
    return build.op("Mul", node.inputs[0], -1)


@decomposition("Reciprocal")
def reciprocal(node: Node, build: Decomposer) -> Replacement:
    type_of(node.inputs[0])
    return build.op("Div", 1.0, node.inputs[0])


@decomposition("Pow")
def power(node: Node, build: Decomposer) -> Replacement:
    x, exponent = node.inputs
    if (number := scalar(exponent)) in (2, 3, 4) and len(exponent.dims) <= len(x.dims):
        return reduce(lambda a, b: build.op("Mul", a, b), [x] * int(number or 0))
    is_mixed = x.dtype != exponent.dtype and x.dtype in dtypes.FLOATS and dtypes.bits(x.dtype) > 16
    return build.like(node, x, build.op("Cast", exponent, to=x.dtype)) if is_mixed else None


@decomposition("Mod")
def remainder(node: Node, build: Decomposer) -> Replacement:
    a, b = node.inputs
    require(a.dtype in dtypes.INTEGERS, "no other op gives the exact remainder of floats")
    rest = build.op("Sub", a, build.op("Mul", build.op("Div", a, b), b))
    if node.attr("fmod") or a.dtype not in dtypes.SIGNED:
        return rest
    has_other_sign = build.op("Xor", build.op("Less", rest, 0), build.op("Less", b, 0))
    is_off = build.op("And", has_other_sign, build.op("Not", build.op("Equal", rest, 0)))
    return build.op("Add", rest, build.op("Mul", b, build.op("Cast", is_off, to=a.dtype)))


@decomposition("Round")
def round_to_even(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    below = build.op("Floor", x)
    rest, half = build.op("Sub", x, below), build.op("Mul", below, 0.5)
    is_odd_tie = build.op(
        "And", build.op("Not", build.op("Less", rest, 0.5)), build.op("Greater", half, build.op("Floor", half))
    )
    return build.op(
        "Add", below, build.op("Cast", build.op("Or", build.op("Greater", rest, 0.5), is_odd_tie), to=x.dtype)
    )


def _is_number(x: Value, build: Decomposer) -> Value:
    return build.op("Or", build.op("Greater", x, 0.0), build.op("Less", x, 1.0))


@decomposition("IsNaN")
def is_nan(node: Node, build: Decomposer) -> Replacement:
    type_of(node.inputs[0])
    return build.op("Not", _is_number(node.inputs[0], build))


@decomposition("IsNaN")
def is_unequal_to_itself(node: Node, build: Decomposer) -> Replacement:
    return build.op("Not", build.op("Equal", node.inputs[0], node.inputs[0]))


@decomposition("IsInf")
def is_infinite(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    require(x.dtype in dtypes.FLOATS, "that opset has no such type")
    most = float(np.finfo(dtypes.to_numpy(x.dtype)).max)
    above = build.op("Greater", x, most if node.attr("detect_positive") else math.inf)
    return build.op("Or", above, build.op("Less", x, -most if node.attr("detect_negative") else -math.inf))


@decomposition("Equal")
def equal(node: Node, build: Decomposer) -> Replacement:
    a, b = node.inputs
    if type_of(a) == dtypes.BOOL:
        return build.op("Not", build.op("Xor", a, b))
    require(a.dtype in dtypes.NATIVE, "that opset cannot compare such values")
    is_tied = build.op("Not", build.op("Or", build.op("Less", a, b), build.op("Greater", a, b)))
    if a.dtype in dtypes.INTEGERS:
        return is_tied
    return build.op("And", is_tied, build.op("And", _is_number(a, build), _is_number(b, build)))


@decomposition("Where")
def where(node: Node, build: Decomposer) -> Replacement:
    condition, a, b = node.inputs
    if type_of(a) == dtypes.BOOL:
        return build.op("Or", build.op("And", condition, a), build.op("And", build.op("Not", condition), b))
    require(a.dtype in dtypes.INTEGERS, "arithmetic would let a NaN or an infinity through from the other side")
    return build.op("Add", b, build.op("Mul", build.op("Cast", condition, to=a.dtype), build.op("Sub", a, b)))


@decomposition("Sign")
def sign(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    above, below = (
        build.op("Cast", build.op(op, x, build.const(0, type_of(x))), to=x.dtype) for op in ("Greater", "Less")
    )
    result = build.op("Sub", above, below)
    return build.op("Add", result, build.op("Mul", build.op("Tanh", x), 0.0)) if x.dtype in dtypes.FLOATS else result


@decomposition("BitwiseNot")
def bitwise_not(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    return build.op("Sub", ~np.zeros((), dtypes.to_numpy(type_of(x))), x)


@decomposition("BitwiseAnd BitwiseOr BitwiseXor")
def bit_by_bit(node: Node, build: Decomposer) -> Replacement:
    """The bits go along a new last axis. Sums wrap around, so the sign is a bit like any other."""
    dtype = type_of(node.inputs[0])
    count = dtypes.bits(dtype)
    powers = np.left_shift(np.int64(1), np.arange(count))

    def bits_of(x: Value) -> Value:
        wide = build.op("Unsqueeze", build.op("Cast", x, to=dtypes.INT64), [-1])
        is_negative = build.op("Cast", build.op("Less", wide, 0), to=dtypes.INT64)
        rest = build.op("Sub", wide, build.op("Mul", is_negative, np.array(-_END - 1)))
        shifted = build.op("Div", rest, np.where(powers < 0, _END, powers))
        low = build.op("Sub", shifted, build.op("Mul", build.op("Div", shifted, 2), 2))
        return build.op("Cast", build.op("Where", powers < 0, is_negative, low), to=dtypes.BOOL)

    bits = build.op("Cast", build.op(node.op.removeprefix("Bitwise"), *map(bits_of, node.inputs)), to=dtypes.INT64)
    return build.op("Cast", build.op("MatMul", bits, powers), to=dtype)
