"""Fused activations, normalizations and attention."""

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import floordiv
from graphlathe.ops.definition import Guess
from graphlathe.ops.microsoft.schemas import define_contrib
from graphlathe.ops.routes import Route, Routes, broadcasting, by_input, keeps_the_batch, mixes_the_last_axis
from graphlathe.ops.shapes import same
from graphlathe.ops.standard.products import rotary_routes
from graphlathe.ops.standard.reductions import layer_routes
from graphlathe.ops.traits import BOUNDED, KEEPS_ELEMENTS, TAKES_WEIGHTS, UNARY


def _rotary_routes(node: Node) -> Routes | None:
    """A single position is that of the first token, from which the others count on."""
    if node.attr("is_packed_batching"):
        return None
    return rotary_routes(node, [1]) if node.inputs[1].rank == 2 else keeps_the_batch(node)


define_contrib("Gelu QuickGelu", UNARY, shape=same)
define_contrib("BiasGelu FastGelu", KEEPS_ELEMENTS, shape=same, routes=mixes_the_last_axis)
define_contrib("RotaryEmbedding", shape=same, routes=_rotary_routes)
define_contrib("MoE QMoE", TAKES_WEIGHTS, shape=same)


def _first(node: Node, *shapes: Guess) -> list[Guess]:
    """These shapes for the first outputs, and unknown ones for the rest."""
    return [*shapes, *[None] * len(node.outputs)][: len(node.outputs)]


@define_contrib("LayerNormalization SimplifiedLayerNormalization", BOUNDED, domain="", routes=layer_routes)
def normalization(node: Node) -> list[Guess]:
    return _first(node, node.inputs[0].shape)


def _skip_routes(node: Node) -> Routes:
    x, skip = broadcasting(node).operands[:2]
    return by_input(node, {0: x[:-1], 1: skip[:-1]})


@define_contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization", BOUNDED, routes=_skip_routes)
def skip_normalization(node: Node) -> list[Guess]:
    return _first(node, node.inputs[0].shape, None, None, node.inputs[0].shape)


def _embedding_routes(node: Node) -> Routes:
    """Without position ids, a token's place is its position. The second output counts each row's real tokens."""
    tokens = [0, 1] if node.input(8) else [0]
    return by_input(node, dict.fromkeys((0, 1, 7, 8), tokens), later_outputs=[[0], tokens])


@define_contrib("EmbedLayerNormalization", TAKES_WEIGHTS, BOUNDED, routes=_embedding_routes)
@define_contrib("QEmbedLayerNormalization", TAKES_WEIGHTS, BOUNDED)
def embedding(node: Node) -> list[Guess]:
    ids, table = node.inputs[0].shape or (None, None), node.inputs[2].shape or (None,)
    return _first(node, (*ids, table[-1]), ids[:1], (*ids, table[-1]))


def _packs_its_mask(node: Node, index: int) -> bool:
    """A vector that is longer than the batch holds several numbers for each row, one block after another."""
    mask = node.input(index)
    return mask.rank == 1 and mask.dims != node.output.dims[:1]


def _projecting_routes(node: Node) -> Routes | None:
    """Its one input gives the keys too, so the sequence is mixed. Its cache stacks the keys on the values."""
    routes: dict[int, Route] = {0: [0], 3: [0], 4: [None, 0], 5: [0]}
    return None if _packs_its_mask(node, 3) else by_input(node, routes, later_outputs=[[1]])


def _projected_dims(node: Node, x: Shape, weight: Shape) -> list[tuple[Dim, Dim]]:
    return [(x[-1], weight[0])]


@define_contrib("Attention", TAKES_WEIGHTS, equal_dims=_projected_dims, routes=_projecting_routes)
@define_contrib("QAttention", TAKES_WEIGHTS, equal_dims=_projected_dims)
def projecting_attention(node: Node) -> list[Guess]:
    x, weight = node.inputs[0].shape or (None, None), node.inputs[1].shape
    hidden = (node.attr("qkv_hidden_sizes") or [weight and floordiv(weight[-1], 3)])[-1]
    return _first(node, (*x[:2], hidden), (2, x[0], node.attr("num_heads"), None, None))


def _caches(node: Node, batch: Dim | None, heads: int) -> list[Guess]:
    """The length of a cache depends on whether it shares its buffer."""
    pasts = (node.operand(name).shape for name in ("past_key", "past_value"))
    return [(batch, heads, None, past[3] if past and len(past) == 4 else None) for past in pasts]


def _multi_head_routes(node: Node) -> Routes | None:
    """Each query is answered by itself, unless the mask is causal or the keys come packed with the queries."""
    if _packs_its_mask(node, 4) or node.operand("cache_indirection"):
        return None
    sequence = 1 if node.input(1) and not node.attr("unidirectional") else None
    padding = [0, sequence] if node.input(4).rank == 3 else [0]
    routes: dict[int, Route] = {0: [0, sequence], 1: [0], 2: [0], 4: padding, 5: [0, None, sequence], 6: [0], 7: [0]}
    return by_input(node, routes, later_outputs=[[0], [0]])


@define_contrib("MultiHeadAttention", BOUNDED, caches=[6, 7], routes=_multi_head_routes)
def multi_head_attention(node: Node) -> list[Guess]:
    query, value, heads = node.inputs[0].shape or (None, None), node.input(2).dims, node.attr("num_heads")
    hidden = value[2] if len(value) == 3 else value[1] * value[3] if len(value) == 4 else None
    return _first(node, (*query[:2], hidden), *_caches(node, query[0], heads))


def _group_query_routes(node: Node) -> Routes:
    """Its queries and its new keys are the same tokens, so only the batch is kept."""
    return by_input(node, dict.fromkeys((0, 1, 2, 3, 4, 5, 9, 10), (0,)))


@define_contrib("GroupQueryAttention", BOUNDED, caches=[3, 4], routes=_group_query_routes)
def group_query_attention(node: Node) -> list[Guess]:
    query: Shape = node.inputs[0].dims
    heads, groups = node.attr("num_heads"), node.attr("kv_num_heads")
    if len(query) != 3 or min(heads, groups) < 1:
        return _first(node)
    hidden = query[2] if node.input(1) else floordiv(query[2], heads + 2 * groups) * heads
    return _first(node, (*query[:2], hidden), *_caches(node, query[0], groups))
