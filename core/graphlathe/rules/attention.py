"""Attention, first as the op on separate heads, which then takes in the ops around it."""

from typing import NamedTuple

import numpy as np

from graphlathe.analysis.op_kinds import RESHAPES
from graphlathe.analysis.parameters import axis_of, perm_of
from graphlathe.ir import Dim, Endpoint, Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.masks import Masking, as_additive, may_empty_a_row, peel_masking
from graphlathe.rules.patterns import as_linear, same_shape, uniform
from graphlathe.rules.views import can_reshape, reshaped, transposed

rule = Family("composites")
_HEADS_FIRST = [0, 2, 1, 3]


class Block(NamedTuple):
    query: Value
    flipped_key: Value
    value: Value
    scale: float
    maskings: list[Masking]


def _unscaled(value: Value) -> tuple[Value, float]:
    scale = 1.0
    while (linear := as_linear(value.made_for_one_by("Div", "Mul"))) and linear.scale > 0:
        value, scale = linear.x, scale * linear.scale
    return value, scale


def _unguarded(weights: Value) -> Value:
    """The p of Where(IsNaN(p), 0, p), with which exporters give zeros for a wholly masked row, as Attention does."""
    guard = weights.made_for_one_by("Where")
    test = guard and guard.inputs[0].made_for_one_by("IsNaN")
    is_guard = guard and test and test.inputs[0] is guard.inputs[2] and uniform(guard.inputs[1]) == 0
    return guard.inputs[2] if guard and is_guard and len(guard.inputs[2].users) == 2 else weights


def match_attention(node: Node) -> Block | None:
    """At the second MatMul of Softmax(q @ kᵀ · scale, masked) @ v."""
    if node.op != "MatMul" or node.output.rank != 4 or len(node.inputs[0].users) != 1:
        return None
    weights, value = _unguarded(node.inputs[0]), node.inputs[1]
    softmax = weights.made_by("Softmax")
    if softmax is None or weights.rank != 4 or axis_of(softmax) != 3:
        return None
    scores, maskings = peel_masking(softmax.inputs[0])
    scores, scale = _unscaled(scores)
    product = scores.made_for_one_by("MatMul")
    if product is None or not same_shape(scores, weights) or (weights is node.inputs[0] and may_empty_a_row(maskings)):
        return None
    (query, query_scale), (flipped_key, key_scale) = map(_unscaled, product.inputs)
    q, k, v = query.shape or (), flipped_key.shape or (), value.shape or ()
    if not (
        len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and k[1] == v[1] and k[1] in (1, q[1]) and k[3] == v[2]
    ):
        return None
    scale *= query_scale * key_scale
    is_static = all(isinstance(dim, int) and dim > 0 for dim in (q[1], q[3], v[3]))
    return Block(query, flipped_key, value, scale, maskings) if is_static and 1e-30 < scale < 1e30 else None


@rule("MatMul", exact=False)
def fuse_attention(node: Node, build: Builder) -> Value | None:
    """Softmax(q @ kᵀ · scale + mask) @ v = Attention(q, k, v, mask), with additive or boolean masks"""
    block = match_attention(node) if build.opset >= 23 else None
    # onnxruntime's float16 Attention rounds at other points than the separate ops, enough to fail ONNX's own test.
    if block is None or node.output.dtype == dtypes.FLOAT16 or not build.can("Attention", node.output.dtype):
        return None
    flip = block.flipped_key.made_by("Transpose")
    source, perm = (flip.inputs[0], perm_of(flip) or []) if flip else (block.flipped_key, [0, 1, 2, 3])
    key = transposed(build, source, [perm[axis] for axis in (0, 1, 3, 2)])
    mask = as_additive(block.maskings, block.query, key, build) if block.maskings else ABSENT
    return build.op("Attention", block.query, key, block.value, mask, scale=float(block.scale))


def _is_plain(node: Node) -> bool:
    return node.attrs.keys() <= {"scale"} and node.inputs[0].rank == 4


def _unrepeated(value: Value) -> Value | None:
    gather = value.made_by("Gather")
    if gather is None or axis_of(gather) != 1 or not (indices := gather.inputs[1].const):
        return None
    heads = (gather.inputs[0].shape or (0, 0))[1]
    if not isinstance(heads, int) or not heads:
        return None
    return gather.inputs[0] if np.array_equal(indices.array(), np.arange(heads).repeat(indices.size // heads)) else None


@rule("Attention", exact=False)
def group_attention_heads(node: Node, build: Builder) -> Value | None:
    """Attention(q, repeat(k), repeat(v)) = Attention(q, k, v)"""
    if not _is_plain(node) or len(node.inputs) > 4 or len(node.outputs) > 1:
        return None
    key, value = map(_unrepeated, node.inputs[1:3])
    if not (key and value and key.shape and value.shape and key.shape[1] == value.shape[1]):
        return None
    return build.like(node, node.inputs[0], key, value)


@rule("Attention", exact=False)
def move_cache_into_attention(node: Node, build: Builder) -> Value | None:
    """Attention(q, Concat(past_k, k), Concat(past_v, v)) = Attention(q, k, v, past_k, past_v), which puts both out"""
    joins = [join for value in node.inputs[1:3] if (join := value.made_by("Concat")) and len(join.inputs) == 2]
    if (
        not _is_plain(node)
        or len(node.inputs) > 4
        or len(node.outputs) > 1
        or [axis_of(join) for join in joins] != [2, 2]
    ):
        return None
    (past_key, key), (past_value, value) = (join.inputs for join in joins)
    lengths = [part.shape[2] for part in (key, value) if part.shape]
    # Any other reader of a Concat might feed the query or the mask.
    is_private = all(user is node or isinstance(user, Endpoint) for join in joins for user in join.output.users)
    is_private &= all(join.output not in (node.inputs[0], node.input(3)) for join in joins)
    if not (
        is_private
        and len(lengths) == 2
        and lengths[0] == lengths[1]
        and past_key.producer is past_value.producer is None
    ):
        return None
    # onnxruntime refuses a step without new keys, even after a past.
    if lengths[0] != (node.inputs[0].shape or ())[2] and not (isinstance(lengths[0], int) and lengths[0] > 0):
        return None
    result, *presents = build.multi(
        "Attention", 3, node.inputs[0], key, value, node.input(3), past_key, past_value, **node.attrs
    )
    build.further |= {join.output: present for join, present in zip(joins, presents, strict=True)}
    return result


def _packed(heads: Value) -> tuple[Value, tuple[Dim, ...]] | None:
    """What separate heads [B, H, S, D] were cut from, and its shape [B, S, H·D]."""
    transpose = heads.made_for_one_by("Transpose")
    view = transpose.inputs[0].made_for_one_by(*RESHAPES) if transpose and perm_of(transpose) == _HEADS_FIRST else None
    if view is None or not heads.shape:
        return None
    batch, count, length, size = heads.shape
    return (
        (view.inputs[0], shape) if can_reshape(view.inputs[0].shape, shape := (batch, length, count * size)) else None
    )


@rule(*RESHAPES, exact=False)
def pack_attention_heads(node: Node, build: Builder) -> Value | None:
    """Attention on heads that are split off before it and joined after it = Attention(q_num_heads, kv_num_heads)"""
    back = node.inputs[0].made_for_one_by("Transpose")
    attention = back.inputs[0].made_for_one_by("Attention") if back and perm_of(back) == _HEADS_FIRST else None
    if not (
        back and attention and _is_plain(attention) and back.inputs[0] is attention.output and attention.output.shape
    ):
        return None
    batch, count, length, size = attention.output.shape
    sources = [source for value in attention.inputs[:3] if (source := _packed(value))]
    if len(sources) < 3 or not can_reshape((batch, length, count * size), node.output.shape):
        return None
    packed = [new for value, shape in sources if (new := reshaped(build, value, shape))]
    groups = (attention.inputs[1].shape or ())[1:2]
    if len(packed) < 3 or not all(isinstance(dim, int) for dim in (count, *groups)):
        return None
    result, *presents = build.remake(attention, *packed, q_num_heads=count, kv_num_heads=groups[0])
    build.further |= {old: new for old, new in zip(attention.outputs[1:], presents, strict=True) if old}
    return reshaped(build, result, node.output.shape)
