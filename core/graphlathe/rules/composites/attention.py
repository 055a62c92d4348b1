"""Attention, first as the op on separate heads, which then takes in the ops around it."""

import numpy as np

from graphlathe.ir import Dim, Endpoint, Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import same_shape
from graphlathe.matching.masks import Masking, as_additive, masked, may_empty_a_row
from graphlathe.matching.spellings import filled_with, maybe_scaled
from graphlathe.matching.views import can_reshape, reshaped, transposed
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
_HEADS_FIRST = [0, 2, 1, 3]


_SCORES = maybe_scaled(var("query"), var("query_scale")) @ maybe_scaled(var("flipped_key"), var("key_scale"))
_WEIGHTS = op.Softmax(masked(maybe_scaled(_SCORES.named("scores"), var("scale")), var("maskings")), axis=3)
_ZEROED = op.Where(op.IsNaN(_WEIGHTS), filled_with(0), _WEIGHTS).named("guard")
"""With this, exporters give zeros for a wholly masked row, as Attention does."""


@rule(
    (_ZEROED | _WEIGHTS).named("weights") @ var("value"),
    emits="Attention",
    exact=False,
    assumes="the batch, the query and all keys together are never empty, which onnxruntime's Attention refuses, "
    "and queries, keys and values are finite",
)
def fuse_attention(
    build: Builder,
    query: Value,
    flipped_key: Value,
    value: Value,
    scores: Value,
    weights: Value,
    maskings: list[Masking],
    query_scale: float,
    key_scale: float,
    scale: float,
    guard: Value = ABSENT,
) -> Value:
    """Softmax(q @ kᵀ · scale + mask) @ v = Attention(q, k, v, mask), with additive or boolean masks"""
    q, k, v, scale = query.dims, flipped_key.dims, value.dims, scale * query_scale * key_scale
    require(len(q) == len(k) == len(v) == 4, "queries, keys and values do not have four known axes")
    require(same_shape(scores, weights), "the mask may be larger than the scores")
    require(guard or not may_empty_a_row(maskings), "a row may be wholly -∞, which gives NaN here and zeros in the op")
    require(q[0] == k[0] == v[0] and k[1] == v[1] and k[1] in (1, q[1]) and k[3] == v[2], "its batches or heads differ")
    require(all(isinstance(dim, int) and dim > 0 for dim in (q[1], q[3], v[3])), "its heads have no fixed size")
    require(1e-30 < scale < 1e30, "its scale is extreme")
    flip = flipped_key.made_by("Transpose")
    source, perm = (flip.inputs[0], perm_of(flip) or []) if flip else (flipped_key, [0, 1, 2, 3])
    key = transposed(build, source, [perm[axis] for axis in (0, 1, 3, 2)])
    mask = as_additive(maskings, query, key, build) if maskings else ABSENT
    return build.op("Attention", query, key, value, mask, scale=float(scale))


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
    build.also_replaced |= {join.output: present for join, present in zip(joins, presents, strict=True)}
    return result


def _packed(heads: Value) -> tuple[Value, tuple[Dim, ...]] | None:
    """What separate heads [B, H, S, D] were cut from, and its shape [B, S, H·D]."""
    transpose = heads.made_for_one_by("Transpose")
    view = transpose.inputs[0].made_for_one_by(*VIEW) if transpose and perm_of(transpose) == _HEADS_FIRST else None
    if view is None or not heads.shape:
        return None
    batch, count, length, size = heads.shape
    return (
        (view.inputs[0], shape) if can_reshape(view.inputs[0].shape, shape := (batch, length, count * size)) else None
    )


@rule(*VIEW, exact=False)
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
    build.also_replaced |= {old: new for old, new in zip(attention.outputs[1:], presents, strict=True) if old}
    return reshaped(build, result, node.output.shape)
