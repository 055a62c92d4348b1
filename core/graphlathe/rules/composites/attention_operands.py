"""What an Attention node can take in from around it: repeated heads, a cache, and the splitting into heads."""

from collections.abc import Callable

import numpy as np

from graphlathe.ir import Endpoint, Node, Value
from graphlathe.matching.views import can_reshape, reshaped
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_HEADS_FIRST = [0, 2, 1, 3]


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
        raise Mismatch("its keys and values do not repeat each head in its place")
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
    require(is_private, "a Concat has other readers")
    require(len(lengths) == 2 and lengths[0] == lengths[1], "its new keys and values may differ in length")
    require(past_key.producer is past_value.producer is None, "its past is computed")
    if lengths[0] != (node.inputs[0].shape or ())[2] and not (isinstance(lengths[0], int) and lengths[0] > 0):
        raise Mismatch("there may be no new keys, which onnxruntime's Attention refuses")
    result, *presents = build.multi(
        "Attention", 3, node.inputs[0], key, value, node.input(3), past_key, past_value, **node.attrs
    )
    build.also_replaced |= {join.output: present for join, present in zip(joins, presents, strict=True)}
    return result


def _packed(heads: Value) -> Callable[[Builder], Value | None] | None:
    """How to have separate heads [B, H, S, D] as they were before they were cut apart: [B, S, H·D]."""
    if heads.rank != 4:
        return None
    batch, count, length, size = heads.dims
    if (rotation := heads.made_for_one_by("RotaryEmbedding")) and (inner := _packed(rotation.inputs[0])):
        return lambda build: (x := inner(build)) and build.like(rotation, x, num_heads=count)
    transpose = heads.made_for_one_by("Transpose")
    if transpose is None or perm_of(transpose) != _HEADS_FIRST:
        return None
    view, shape = transpose.inputs[0].made_for_one_by(*VIEW), (batch, length, count * size)
    source = view.inputs[0] if view else transpose.inputs[0]
    return (lambda build: reshaped(build, source, shape)) if can_reshape(source.shape, shape) else None


@rule(*VIEW, exact=False)
def pack_attention_heads(node: Node, build: Builder) -> Value | None:
    """Attention on heads that are split off before it and joined after it = Attention(q_num_heads, kv_num_heads)"""
    back = node.inputs[0].made_for_one_by("Transpose")
    attention = back.inputs[0].made_for_one_by("Attention") if back else None
    if not (
        back and attention and _is_plain(attention) and back.inputs[0] is attention.output and attention.output.shape
    ):
        return None
    require(perm_of(back) == _HEADS_FIRST, "its result is transposed in another way")
    batch, count, length, size = attention.output.shape
    sources = [source for value in attention.inputs[:3] if (source := _packed(value))]
    if len(sources) < 3 or not can_reshape((batch, length, count * size), node.output.shape):
        raise Mismatch("its heads are not split off before it and joined after it")
    packed = [new for source in sources if (new := source(build))]
    groups = (attention.inputs[1].shape or ())[1:2]
    if len(packed) < 3 or not all(isinstance(dim, int) for dim in (count, *groups)):
        return None
    result, *presents = build.remake(attention, *packed, q_num_heads=count, kv_num_heads=groups[0])
    build.also_replaced |= {old: new for old, new in zip(attention.outputs[1:], presents, strict=True) if old}
    return reshaped(build, result, node.output.shape)
