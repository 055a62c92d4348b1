"""Fused activations, normalizations and attention."""

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import floordiv
from graphlathe.ops.definition import Guess
from graphlathe.ops.microsoft.schemas import define_contrib
from graphlathe.ops.shapes import same
from graphlathe.ops.standard.products import last_axis
from graphlathe.ops.standard.reductions import all_but_the_batch, from_its_axis
from graphlathe.ops.traits import BOUNDED, KEEPS_ELEMENTS, TAKES_WEIGHTS, UNARY

define_contrib("Gelu QuickGelu", UNARY, shape=same)
define_contrib("BiasGelu FastGelu", KEEPS_ELEMENTS, shape=same, mixed_axes=last_axis)
define_contrib("RotaryEmbedding", shape=same, mixed_axes=all_but_the_batch)
define_contrib("MoE QMoE", TAKES_WEIGHTS, shape=same)


def _first(node: Node, *shapes: Guess) -> list[Guess]:
    """These shapes for the first outputs, and unknown ones for the rest."""
    return [*shapes, *[None] * len(node.outputs)][: len(node.outputs)]


@define_contrib("LayerNormalization SimplifiedLayerNormalization", BOUNDED, domain="", mixed_axes=from_its_axis)
def normalization(node: Node) -> list[Guess]:
    return _first(node, node.inputs[0].shape)


@define_contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization", BOUNDED)
def skip_normalization(node: Node) -> list[Guess]:
    return _first(node, node.inputs[0].shape, None, None, node.inputs[0].shape)


@define_contrib("EmbedLayerNormalization QEmbedLayerNormalization", TAKES_WEIGHTS, BOUNDED)
def embedding(node: Node) -> list[Guess]:
    ids, table = node.inputs[0].shape or (None, None), node.inputs[2].shape or (None,)
    return _first(node, (*ids, table[-1]), ids[:1], (*ids, table[-1]))


@define_contrib("Attention QAttention", TAKES_WEIGHTS, equal_dims=lambda node, x, weight: [(x[-1], weight[0])])
def projecting_attention(node: Node) -> list[Guess]:
    x, weight = node.inputs[0].shape or (None, None), node.inputs[1].shape
    hidden = (node.attr("qkv_hidden_sizes") or [weight and floordiv(weight[-1], 3)])[-1]
    return _first(node, (*x[:2], hidden), (2, x[0], node.attr("num_heads"), None, None))


def _caches(node: Node, batch: Dim | None, heads: int) -> list[Guess]:
    """The length of a cache depends on whether it shares its buffer."""
    pasts = (node.operand(name).shape for name in ("past_key", "past_value"))
    return [(batch, heads, None, past[3] if past and len(past) == 4 else None) for past in pasts]


@define_contrib("MultiHeadAttention", BOUNDED, caches=[6, 7])
def multi_head_attention(node: Node) -> list[Guess]:
    query, value, heads = node.inputs[0].shape or (None, None), node.input(2).dims, node.attr("num_heads")
    hidden = value[2] if len(value) == 3 else value[1] * value[3] if len(value) == 4 else None
    return _first(node, (*query[:2], hidden), *_caches(node, query[0], heads))


@define_contrib("GroupQueryAttention", BOUNDED, caches=[3, 4])
def group_query_attention(node: Node) -> list[Guess]:
    query: Shape = node.inputs[0].dims
    heads, groups = node.attr("num_heads"), node.attr("kv_num_heads")
    if len(query) != 3 or min(heads, groups) < 1:
        return _first(node)
    hidden = query[2] if node.input(1) else floordiv(query[2], heads + 2 * groups) * heads
    return _first(node, (*query[:2], hidden), *_caches(node, query[0], groups))
