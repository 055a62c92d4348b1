"""Nodes that do nothing."""

import math

import numpy as np

from graphlathe.analysis.purity import may_be_training
from graphlathe.ir import Endpoint, Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import leaves_shape, may_bypass, may_flip_zero, orders, same_shape, uniform
from graphlathe.matching.indices import grid_lines, strides_of
from graphlathe.matching.views import reshaped
from graphlathe.ops.parameters import axis_of, pad_widths, perm_of, reduced_axes, windows_of
from graphlathe.ops.traits import IDEMPOTENT, INVOLUTION, RECURRENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, var
from graphlathe.rewrite.rule import RuleSet

rule = RuleSet()
x = var("x")


@rule("Identity")
def remove_identity(node: Node, build: Builder) -> Value | None:
    """Identity(x) = x, unless both names must stay"""
    x = node.inputs[0]
    is_named = (x.producer is None and x.stored is None) or x in build.graph.inputs or _is_endpoint(x)
    return None if is_named and _is_endpoint(node.output) else x


def _is_endpoint(value: Value) -> bool:
    return any(isinstance(user, Endpoint) for user in value.users)


@rule("Dropout")
def remove_dropout(node: Node, build: Builder) -> Value | None:
    """Dropout(x) = x outside training, if its mask is unread"""
    return None if may_be_training(node) or any(mask.users for mask in node.outputs[1:]) else node.inputs[0]


@rule("Cast")
def remove_cast(node: Node, build: Builder) -> Value | None:
    """Cast(x) = x, if x has that type"""
    x = node.inputs[0]
    saturates = dtypes.NAMES[x.dtype].startswith("float8")
    return x if x.dtype == node.output.dtype and not saturates else None


@rule("Expand", "Flatten", "Reshape", "Squeeze", "Tile")
def remove_reshape(node: Node, build: Builder) -> Value | None:
    """Reshape, Flatten, Squeeze, Expand or Tile of x = x, if the shape stays"""
    return node.inputs[0] if same_shape(node.inputs[0], node.output) else None


@rule("Transpose")
def remove_transpose(node: Node, build: Builder) -> Value | None:
    """Transpose(x, [0, 1, …]) = x"""
    perm = perm_of(node)
    return node.inputs[0] if perm is not None and perm == sorted(perm) else None


@rule("Pad")
def remove_pad(node: Node, build: Builder) -> Value | None:
    """Pad(x, 0) = x"""
    widths = pad_widths(node)
    return node.inputs[0] if widths is not None and all(width == (0, 0) for width in widths) else None


@rule("Slice")
def remove_slice(node: Node, build: Builder) -> Value | None:
    """Slice(x) = x, if it takes everything in order"""
    windows = windows_of(node) if same_shape(node.inputs[0], node.output) else None
    is_whole = windows is not None and all(taken.step == 1 or taken.length == 1 for taken in windows.values())
    return node.inputs[0] if is_whole else None


@rule("Gather")
def remove_gather(node: Node, build: Builder) -> Value | None:
    """Gather(x, [0, 1, …, n-1]) = x, on an axis of size n"""
    x, indices = node.inputs[0], node.inputs[1].const
    if indices and same_shape(x, node.output) and np.array_equal(indices.array(), np.arange(indices.size)):
        return x
    return None


@rule("Concat", "Max", "Mean", "Min", "Split", "Sum")
def remove_single(node: Node, build: Builder) -> Value | None:
    """Concat, Sum, Mean, Min or Max of x alone = x, and so is a Split into one part"""
    return node.inputs[0] if len(node.outputs if node.op == "Split" else node.inputs) == 1 else None


@rule("Concat")
def remove_empty_operands(node: Node, build: Builder) -> Value | None:
    """Concat(x, empty, y) = Concat(x, y)"""
    axis = node.attr("axis")
    filled = [value for value in node.inputs if not (value.shape and value.shape[axis] == 0)]
    return build.op("Concat", *filled, axis=axis) if 0 < len(filled) < len(node.inputs) else None


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", exact=False)
def remove_reduce(node: Node, build: Builder) -> Value | None:
    """Reduce(x) = Reshape(x), over axes of size 1"""
    x, axes = node.inputs[0], reduced_axes(node)
    if x.shape is None or axes is None or any(x.shape[axis] != 1 for axis in axes) or not may_flip_zero(node):
        return None
    return reshaped(build, x, node.output.shape)


@rule("Resize", "Upsample")
def remove_resize(node: Node, build: Builder) -> Value | None:
    """Resize(x) = x, at scale 1"""
    scales = node.operand("scales")
    is_unscaled = uniform(scales) == 1 or (node.has("sizes") and (not scales or scales.shape == (0,)))
    is_centred = not str(node.attr("coordinate_transformation_mode")).startswith("tf_")
    return node.inputs[0] if is_unscaled and is_centred and same_shape(node.inputs[0], node.output) else None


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
    return None


@rule("Add", "Sub", exact=False)
def remove_added_zero(node: Node, build: Builder) -> Value | None:
    """x+0 = x, where the sign of a zero cannot reach a divisor"""
    for x, other in orders(node) if may_flip_zero(node) else ():
        if leaves_shape(x, other, node.output) and uniform(other) == 0:
            return x
    return None


@rule("Conv", "ConvTranspose", "Gemm", "LayerNormalization", exact=False)
def remove_zero_bias(node: Node, build: Builder) -> list[Value] | None:
    """Conv, Gemm or LayerNormalization(x, w, 0) needs no bias"""
    is_optional = node.op != "Gemm" or node.operator.since >= 11
    if is_optional and node.input(2) and may_flip_zero(node) and uniform(node.inputs[2]) == 0:
        return list(build.remake(node, *node.inputs[:2], ABSENT))
    return None


@rule(*RECURRENT, default=False)
def remove_zero_state(node: Node, build: Builder) -> list[Value] | None:
    """An initial state of zeros is the default. OpenCV 4 and MNN need it, so only some targets enable this"""
    zeros = [name for name in ("initial_h", "initial_c") if _is_neutral("Sub", uniform(node.operand(name)), 0)]
    return list(build.remake(node, **dict.fromkeys(zeros))) if zeros else None


@rule(any_of(IDEMPOTENT, any_of(IDEMPOTENT, x).named("inner")), shared=True)
def remove_repeated_op(build: Builder, node: Node, inner: Value) -> Value | None:
    """f(f(x)) = f(x), for Abs, Ceil, Floor, Relu, Round and Sign"""
    return inner if inner.maker.op == node.op else None


@rule(any_of(INVOLUTION, any_of(INVOLUTION, x).named("inner")), shared=True)
def remove_double_negation(build: Builder, node: Node, inner: Value, x: Value) -> Value | None:
    """Neg(Neg(x)) = Not(Not(x)) = x"""
    return x if inner.maker.op == node.op else None


@rule("And", "Or")
def remove_decided_logic(node: Node, build: Builder) -> Value | None:
    """x and false = false, x or true = true, x and x = x or x = x"""
    for x, other in orders(node):
        if x is other or (uniform(other) == (node.op == "Or") and leaves_shape(other, x, node.output)):
            return other
    return None


@rule("Where")
def remove_decided_where(node: Node, build: Builder) -> Value | None:
    """Where(true, x, y) = Where(false, y, x) = Where(c, x, x) = x"""
    condition, x, y = node.inputs
    decided = True if x is y else uniform(condition)
    chosen = x if decided else y
    return chosen if decided is not None and same_shape(chosen, node.output) and may_bypass(node, build) else None


@rule("ScatterND")
def remove_overwritten_data(node: Node, build: Builder) -> Value | None:
    """ScatterND(x, every index in order, y) = y"""
    data, indices, updates = node.inputs
    if not (indices.shape and same_shape(data, updates) and node.attr("reduction") in (None, "none")):
        return None
    grid, stack = indices.dims[:-1], indices.made_by("Concat")
    if indices.shape != (*data.dims[: len(grid)], len(grid)):
        return None
    if lines := grid_lines(indices):
        return updates if all(line == list(range(len(line))) for line in lines) else None
    planes = stack.inputs if stack and axis_of(stack) == len(grid) else [indices]
    wanted = [[int(axis == own and size != 1) for axis, size in enumerate((*grid, 1))] for own in range(len(grid))]
    return updates if [strides_of(plane) for plane in planes] == wanted else None
