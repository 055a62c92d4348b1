"""Constant scales, shifts and paddings, folded into the weights next to them."""

import math

import numpy as np

from graphlathe.ir import Array, Node, Value
from graphlathe.ir.dim import at_least
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import FLIPS_ZERO, may_flip_zero
from graphlathe.matching.coefficients import REARRANGEMENTS, absorb, through_view
from graphlathe.matching.weights import (
    AFFINE_OPS,
    NO_PLAIN_BIAS,
    Affine,
    as_affine,
    is_modest,
    is_plain_bias,
    may_rewrite,
    narrowed,
    scaled,
    wide,
)
from graphlathe.ops.parameters import pad_widths, scalar
from graphlathe.ops.traits import CONVOLUTION
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var, weight
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_CHAIN_OPS = ("Add", "Div", "Mul", "Sub")


def _is_tail_of_a_fusable_pattern(x: Value, reach: int = 3) -> bool:
    """Whether x comes out of a spelled-out Gelu or normalization, whose last Mul and Add runtimes need to see."""
    node = x.made_by("Erf", "Sqrt", "Tanh", "Cast", "Reciprocal", *_CHAIN_OPS)
    if node is None or reach == 0:
        return False
    if node.op == "Add" and any(value.made_by("Erf", "Tanh") for value in node.inputs):
        return True
    return node.op == "Sqrt" or any(_is_tail_of_a_fusable_pattern(value, reach - 1) for value in node.inputs)


@rule(*AFFINE_OPS, exact=False)
def fold_into_earlier_weights(node: Node, build: Builder) -> Value | None:
    """Conv(x, w, b)·s + t = Conv(x, w·s, b·s + t), and likewise after MatMul, Gemm, a normalization or another
    scale or shift, also across Reshape, Transpose, Split and Relu. BatchNormalization is such a scale and shift"""
    if not (any(value.const for value in node.inputs) and any(value.producer for value in node.inputs[:2])):
        return None
    is_alone = any(value.producer and len(value.users) == 1 for value in node.inputs[:2])
    require(is_alone, "what it scales or shifts has other readers")
    require(may_flip_zero(node), FLIPS_ZERO)
    affine = require(as_affine(node), "it is no fixed scale or shift, or so large a shift that it rounds")
    return absorb(affine, build) if affine.scales or affine.shifts else None


@rule(op.BatchNormalization(op.Conv(var("x"), weight("w"), ...).named("conv"), ...), exact=False)
def fold_into_shared_weight(build: Builder, node: Node, w: Value, conv: Value) -> Value | None:
    """BatchNormalization(Conv(x, w)) = Conv(x, w'), for all readers of w at once, if they are normalized alike"""
    bias, affine = conv.maker.input(2), as_affine(node)
    require(len(w.users) > 1 and not w.shared and affine and is_plain_bias(bias), "the weight has one reader")
    pairs = [(user, user.output.only_user(node.op)) for user in w.users if user.op == "Conv" and user.input(2) is bias]
    alike = {
        norm.output: user
        for user, norm in pairs
        if norm
        and (norm.inputs[1:], norm.attrs) == (node.inputs[1:], node.attrs)
        and as_affine(norm)
        and may_flip_zero(norm)
    }
    require(len(alike) == len(w.users), "another reader of the weight is not normalized alike")
    require(not any(user.inputs[0] is w for user in w.users), "the weight is also an input")
    assert affine is not None
    scale, shift, array = affine.scale.ravel(), affine.shift.ravel(), w.tensor.array()
    carried = (wide(bias) if bias else 0) * scale
    kernel, offset = scaled(array.reshape(len(array), -1), scale[:, None], w.dtype), narrowed(carried + shift, w.dtype)
    if kernel is None or offset is None or not is_modest(carried, w.dtype):
        return None
    operands = build.const(kernel.reshape(array.shape)), build.const(offset)
    build.also_replaced |= {old: build.like(user, user.inputs[0], *operands) for old, user in alike.items()}
    return build.also_replaced[node.output]


@rule(*_CHAIN_OPS, exact=False)
def merge_affine_chain(node: Node, build: Builder) -> Value | None:
    """Three or more constant Add, Sub, Mul and Div = x·s + t"""
    if not any(value.made_for_one_by(*_CHAIN_OPS) for value in node.inputs) or not may_flip_zero(node):
        return None
    chain, length = as_affine(node), 1
    while chain and (inner := as_affine(chain.x.made_for_one_by(*_CHAIN_OPS))) and (longer := inner.then(chain)):
        chain, length = longer, length + 1
    if chain is None or length < 3:
        raise Mismatch("fewer than three steps can be joined without lost digits or larger constants")
    scale, shift = narrowed(chain.scale, chain.x.dtype), narrowed(chain.shift, chain.x.dtype)
    return None if scale is None or shift is None else build.op("Add", build.op("Mul", chain.x, scale), shift)


def _incoming(node: Node, axis: int) -> tuple[Affine, list[Node], Array, Array] | None:
    """A scale and shift before a node: itself, the views in between, and its vectors along the node's input axis."""
    views, value = list[Node](), node.inputs[0]
    while view := value.made_for_one_by(*REARRANGEMENTS):
        views.insert(0, view)
        value = view.inputs[0]
    source = as_affine(value.made_for_one_by(*AFFINE_OPS))
    if source is None:
        return None
    require(not source.is_extreme and is_modest(source.shift, value.dtype), "the scale or the shift is extreme")
    require(not _is_tail_of_a_fusable_pattern(source.x, 4), "it ends a Gelu or a normalization, which runtimes fuse")
    here: Affine | None = source._replace(x=value)
    for view in views:
        here = here and through_view(view, here, forward=True)
    vectors = require(here and here.along(axis), "it varies along another axis than the one that is summed")
    return (source, views, *vectors) if node.inputs[0] not in node.inputs[1:] else None


def _viewed(build: Builder, x: Value, views: list[Node]) -> Value:
    for view in views:
        x = build.like(view, x)
    return x


def _has_padding(node: Node) -> bool:
    return any(node.attr("pads") or ()) or node.attr("auto_pad") not in ("NOTSET", "VALID")


@rule("Conv", exact=False)
def fold_into_later_conv(node: Node, build: Builder) -> Value | None:
    """Conv(x·s + t, w, b) = Conv(x, w·s, b + w·t), with t only where there is no padding"""
    weight, bias, incoming = node.inputs[1], node.input(2), _incoming(node, 1)
    if not (incoming and weight.const and may_rewrite(build, weight, [node])):
        return None
    source, views, scale, shift = incoming
    require(is_plain_bias(bias), NO_PLAIN_BIAS)
    require(not (source.shifts and _has_padding(node)), "the shift would also apply to the padding")
    groups, (filters, channels, *_) = node.attr("group"), weight.const.shape
    grouped = weight.const.array().reshape(groups, filters // groups, channels, -1)
    scale, shift = (np.broadcast_to(v, groups * channels).reshape(groups, 1, channels, 1) for v in (scale, shift))
    new_weight = scaled(grouped, scale, weight.dtype)
    carried = (grouped * shift).sum((2, 3)).reshape(-1)
    new_bias = narrowed(carried + (wide(bias) if bias else 0), weight.dtype)
    if new_weight is None or new_bias is None:
        raise Mismatch("the new weights would not be finite, or would flush to zero")
    x = _viewed(build, source.x, views)
    return build.like(node, x, new_weight.reshape(weight.const.shape), new_bias if bias or source.shifts else ABSENT)


@rule("Gemm", "MatMul", exact=False)
def fold_into_later_matmul(node: Node, build: Builder) -> Value | None:
    """(x·s + t) @ w + b = x @ (s·w) + (t @ w + b), with t only where there is a b"""
    weight, incoming = node.inputs[1], None if node.attr("transA") else _incoming(node, -1)
    if not (incoming and weight.const and weight.rank == 2 and may_rewrite(build, weight, [node])):
        return None
    source, views, scale, shift = incoming
    matrix = weight.const.array().T if node.attr("transB") else weight.const.array()
    adder = node.output.only_user("Add")
    biases = [value for value in (node.input(2), *(adder.inputs if adder else ())) if value.const]
    require(not source.shifts or biases or node.op == "Gemm", "there is no bias to take the shift")
    require(not source.shifts or all(map(is_plain_bias, biases)), NO_PLAIN_BIAS)
    new_weight = scaled(matrix, scale[:, None], weight.dtype)
    carried = (
        np.broadcast_to(shift, len(matrix)) @ matrix * (node.attr("alpha") or 1) if source.shifts else np.zeros(())
    )
    offset = narrowed(carried, weight.dtype)
    if new_weight is None or offset is None or node.attr("alpha") == 0:
        raise Mismatch("the new weights would not be finite, or would flush to zero")
    result = build.like(node, _viewed(build, source.x, views), new_weight.T if node.attr("transB") else new_weight)
    return build.op("Add", result, offset) if source.shifts else result  # this joins b next


@rule("AveragePool", "Conv", exact=False)
def fold_pad(node: Node, build: Builder) -> Value | None:
    """Conv(Pad(x, 0)) = Conv(x, pads), and likewise for AveragePool"""
    return _with_own_padding(node, build, 0)


@rule("MaxPool", exact=False, assumes="no window of a MaxPool holds only -∞, for which it may now give a finite number")
def fold_pad_into_max_pool(node: Node, build: Builder) -> Value | None:
    """MaxPool(Pad(x, -∞)) = MaxPool(x, pads)"""
    return _with_own_padding(node, build, -math.inf)


@rule("ConvInteger")
def fold_pad_into_integer_conv(node: Node, build: Builder) -> Value | None:
    """ConvInteger(Pad(x, zero point)) = ConvInteger(x, pads)"""
    zero = scalar(node.inputs[2]) if node.input(2) else 0
    return None if zero is None else _with_own_padding(node, build, zero)


def _with_own_padding(node: Node, build: Builder, neutral: float) -> Value | None:
    pad = node.inputs[0].made_by("Pad")
    if pad is None or not (widths := pad_widths(pad)) or len(node.outputs) > 1:
        return None
    fill = scalar(pad.operand("constant_value")) if pad.operand("constant_value") else pad.attrs.get("value", 0)
    added = [width[side] for side in (0, 1) for width in widths[2:]]
    amounts = [amount for amount in added if isinstance(amount, int) and amount >= 0]
    require(pad.attr("mode") == "constant" and fill == neutral, "the Pad fills with something else than the op does")
    require(amounts == added, "the Pad crops, or its widths are computed")
    require(widths[:2] == [(0, 0), (0, 0)], "the Pad widens the batch or the channels")
    if node.attr("auto_pad") not in ("NOTSET", "VALID") or node.attr("ceil_mode"):
        raise Mismatch("the op works out its own padding")
    own = node.attr("pads") if node.attr("auto_pad") == "NOTSET" else None
    pads = [a + b for a, b in zip(amounts, own or [0] * len(amounts), strict=True)]
    changes: dict[str, object] = {"pads": pads, "auto_pad": None}
    if node.op not in CONVOLUTION:
        # A pool refuses a window of nothing but padding, and an empty input.
        fits = all(amount < size for amount, size in zip(pads, node.attr("kernel_shape") * 2, strict=True))
        shape = pad.inputs[0].shape
        is_filled = shape is not None and all(
            width == (0, 0) or at_least(dim, 1) for dim, width in zip(shape, widths, strict=True)
        )
        if not (fits and is_filled) or max(node.attr("dilations") or [1]) > 1:
            raise Mismatch("a window may hold only padding, or the input may be empty")
    if node.op == "AveragePool":
        if _has_padding(node) and not node.attr("count_include_pad"):
            raise Mismatch("its own padding does not count, and that of the Pad does")
        changes["count_include_pad"] = 1
    return build.like(node, pad.inputs[0], **changes)
