"""Nodes that do nothing."""

import math

import numpy as np

from graphlathe.analysis.purity import may_be_training
from graphlathe.ir import Endpoint, Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import (
    FLIPS_ZERO,
    leaves_shape,
    may_bypass,
    may_flip_zero,
    orders,
    same_shape,
    uniform,
)
from graphlathe.matching.indices import grid_lines, strides_of
from graphlathe.matching.views import reshaped
from graphlathe.ops.parameters import axis_of, pad_widths, perm_of, reduced_axes, windows_of
from graphlathe.ops.traits import IDEMPOTENT, INVOLUTION, RECURRENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, var
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
x = var("x")


@rule("Identity")
def remove_identity(node: Node, build: Builder) -> Value | None:
    """Identity(x) = x, unless both names must stay"""
    x = node.inputs[0]
    is_named = (x.producer is None and x.stored is None) or x in build.graph.inputs or _is_endpoint(x)
    require(not (is_named and _is_endpoint(node.output)), "both names must stay")
    return x


def _is_endpoint(value: Value) -> bool:
    return any(isinstance(user, Endpoint) for user in value.users)


@rule("Dropout")
def remove_dropout(node: Node, build: Builder) -> Value | None:
    """Dropout(x) = x outside training, if its mask is unread"""
    require(not may_be_training(node), "it may be training")
    require(not any(mask.users for mask in node.outputs[1:]), "its mask is read")
    return node.inputs[0]


@rule("Cast")
def remove_cast(node: Node, build: Builder) -> Value | None:
    """Cast(x) = x, if x has that type"""
    x = node.inputs[0]
    saturates = dtypes.NAMES[x.dtype].startswith("float8")
    require(x.dtype == node.output.dtype and not saturates, "it changes the type, or saturates")
    return x


@rule("Expand", "Flatten", "Reshape", "Squeeze", "Tile")
def remove_reshape(node: Node, build: Builder) -> Value | None:
    """Reshape, Flatten, Squeeze, Expand or Tile of x = x, if the shape stays"""
    require(same_shape(node.inputs[0], node.output), "the shape may change")
    return node.inputs[0]


@rule("Transpose")
def remove_transpose(node: Node, build: Builder) -> Value | None:
    """Transpose(x, [0, 1, …]) = x"""
    perm = perm_of(node)
    require(perm is not None and perm == sorted(perm), "it moves axes")
    return node.inputs[0]


@rule("Pad")
def remove_pad(node: Node, build: Builder) -> Value | None:
    """Pad(x, 0) = x"""
    widths = pad_widths(node)
    require(widths is not None and all(width == (0, 0) for width in widths), "it may pad or crop")
    return node.inputs[0]


@rule("Slice")
def remove_slice(node: Node, build: Builder) -> Value | None:
    """Slice(x) = x, if it takes everything in order"""
    windows = windows_of(node) if same_shape(node.inputs[0], node.output) else None
    is_whole = windows is not None and all(taken.step == 1 or taken.length == 1 for taken in windows.values())
    require(is_whole, "it may not take everything in order")
    return node.inputs[0]


@rule("Gather")
def remove_gather(node: Node, build: Builder) -> Value | None:
    """Gather(x, [0, 1, …, n-1]) = x, on an axis of size n"""
    x, indices = node.inputs[0], node.inputs[1].const
    if not (indices and same_shape(x, node.output)):
        return None
    require(np.array_equal(indices.array(), np.arange(indices.size)), "its indices are not 0, 1, …")
    return x


@rule("Concat", "Max", "Mean", "Min", "Split", "Sum")
def remove_single(node: Node, build: Builder) -> Value | None:
    """Concat, Sum, Mean, Min or Max of x alone = x, and so is a Split into one part"""
    require(len(node.outputs if node.op == "Split" else node.inputs) == 1, "it has several parts")
    return node.inputs[0]


@rule("Concat")
def remove_empty_operands(node: Node, build: Builder) -> Value | None:
    """Concat(x, empty, y) = Concat(x, y)"""
    axis = node.attr("axis")
    filled = [value for value in node.inputs if not (value.shape and value.shape[axis] == 0)]
    require(0 < len(filled) < len(node.inputs), "no operand is surely empty along its axis, or all are")
    return build.op("Concat", *filled, axis=axis)


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", exact=False)
def remove_reduce(node: Node, build: Builder) -> Value | None:
    """Reduce(x) = Reshape(x), over axes of size 1"""
    x, axes = node.inputs[0], reduced_axes(node)
    require(
        x.shape is not None and axes is not None and all(x.dims[n] == 1 for n in axes), "an axis may be longer than 1"
    )
    require(may_flip_zero(node), FLIPS_ZERO)
    return reshaped(build, x, node.output.shape)


@rule("Resize", "Upsample")
def remove_resize(node: Node, build: Builder) -> Value | None:
    """Resize(x) = x, at scale 1"""
    scales = node.operand("scales")
    is_unscaled = uniform(scales) == 1 or (node.has("sizes") and (not scales or scales.shape == (0,)))
    is_centred = not str(node.attr("coordinate_transformation_mode")).startswith("tf_")
    require(is_unscaled and is_centred and same_shape(node.inputs[0], node.output), "it may scale or shift")
    return node.inputs[0]


def _is_neutral(op: str, number: float | None, dtype: int) -> bool:
    if op not in ("Add", "Sub"):
        return number == (0 if op in ("Or", "Xor") else 1)
    # Only x + -0.0 and x - 0.0 keep the sign of a zero.
    return number == 0 and (dtype in dtypes.INTEGERS or math.copysign(1, number) == (-1 if op == "Add" else 1))


@rule("Add", "And", "Div", "Mul", "Or", "Pow", "Sub", "Xor")
def remove_neutral_operand(node: Node, build: Builder) -> Value | None:
    """x·1 = x/1 = x¹ = x-0 = x and true = x or false = x, and x+0 = x for integers"""
    for x, other in orders(node):
        if leaves_shape(x, other, node.output) and _is_neutral(node.op, uniform(other), other.dtype):
            return x
    raise Mismatch("no operand is neutral and leaves the shape as it is")


@rule("Add", "Sub", exact=False)
def remove_added_zero(node: Node, build: Builder) -> Value | None:
    """x+0 = x, where the sign of a zero cannot reach a divisor"""
    for x, other in orders(node):
        if leaves_shape(x, other, node.output) and uniform(other) == 0:
            require(may_flip_zero(node), FLIPS_ZERO)
            return x
    raise Mismatch("no operand is zero and leaves the shape as it is")


@rule("Conv", "ConvTranspose", "Gemm", "LayerNormalization", exact=False)
def remove_zero_bias(node: Node, build: Builder) -> list[Value] | None:
    """Conv, Gemm or LayerNormalization(x, w, 0) needs no bias"""
    if not node.input(2):
        return None
    require(uniform(node.inputs[2]) == 0, "its bias is not zero")
    require(node.op != "Gemm" or node.operator.since >= 11, "a Gemm without a bias needs opset 11")
    require(may_flip_zero(node), FLIPS_ZERO)
    return list(build.remake(node, *node.inputs[:2], ABSENT))


@rule(*RECURRENT)
def remove_zero_state(node: Node, build: Builder) -> list[Value] | None:
    """An initial state of zeros is the default. One of a fixed size goes only for targets that gain from that"""
    zeros = [name for name in ("initial_h", "initial_c") if _is_neutral("Sub", uniform(node.operand(name)), 0)]
    require(zeros, "it has no initial state of zeros")
    is_fixed = all(isinstance(dim, int) for dim in node.operand(zeros[0]).dims)
    require(
        not (is_fixed and build.context.target.suits_plain_runtimes), "OpenCV 4 and MNN need a state of a fixed size"
    )
    return list(build.remake(node, **dict.fromkeys(zeros)))


@rule(any_of(IDEMPOTENT, any_of(IDEMPOTENT, x).named("inner")), shared=True)
def remove_repeated_op(build: Builder, node: Node, inner: Value) -> Value | None:
    """f(f(x)) = f(x), for Abs, Ceil, Floor, Relu, Round and Sign"""
    require(inner.maker.op == node.op, "the two ops differ")
    return inner


@rule(any_of(INVOLUTION, any_of(INVOLUTION, x).named("inner")), shared=True)
def remove_double_negation(build: Builder, node: Node, inner: Value, x: Value) -> Value | None:
    """Neg(Neg(x)) = Not(Not(x)) = x"""
    require(inner.maker.op == node.op, "the two ops differ")
    return x


@rule("And", "Or")
def remove_decided_logic(node: Node, build: Builder) -> Value | None:
    """x and false = false, x or true = true, x and x = x or x = x"""
    for x, other in orders(node):
        if x is other or (uniform(other) == (node.op == "Or") and leaves_shape(other, x, node.output)):
            return other
    raise Mismatch("no operand decides it and has the shape of its result")


@rule("Where")
def remove_decided_where(node: Node, build: Builder) -> Value | None:
    """Where(true, x, y) = Where(false, y, x) = Where(c, x, x) = x"""
    condition, x, y = node.inputs
    decided = True if x is y else uniform(condition)
    chosen = x if decided else y
    require(decided is not None, "its condition may vary")
    require(same_shape(chosen, node.output), "it may broadcast what it chooses")
    require(may_bypass(node, build), FLIPS_ZERO)
    return chosen


@rule("ScatterND")
def remove_overwritten_data(node: Node, build: Builder) -> Value | None:
    """ScatterND(x, every index in order, y) = y"""
    data, indices, updates = node.inputs
    require(node.attr("reduction") in (None, "none"), "it combines the old elements with the new")
    require(indices.shape and same_shape(data, updates), "it does not assign as many elements as there are")
    grid, stack = indices.dims[:-1], indices.made_by("Concat")
    if indices.shape != (*data.dims[: len(grid)], len(grid)):
        return None
    if lines := grid_lines(indices):
        require(all(line == list(range(len(line))) for line in lines), "its indices are not in order")
        return updates
    planes = stack.inputs if stack and axis_of(stack) == len(grid) else [indices]
    wanted = [[int(axis == own and size != 1) for axis, size in enumerate((*grid, 1))] for own in range(len(grid))]
    require([strides_of(plane) for plane in planes] == wanted, "its indices are not in order")
    return updates
