"""onnxruntime's attention and rotary embedding in standard ops, as its CPU provider computes them."""

import itertools
from collections.abc import Sequence

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, cast, rank_of, size_of, static_size, type_of
from graphlathe.legalize.decompositions.indexing import count_to, is_below, rows_or_zeros
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_PADDING_FILL = -10000.0
_END = 2**63 - 1


def _refuse(node: Node, *names: str) -> None:
    """Inputs and attributes that have no decomposition."""
    for name in names:
        require(not node.operand(name) and node.attr(name) in (None, 0, -1), f"it has {name}")


def _parts(x: Value, sizes: Sequence[int], axis: int, build: Decomposer) -> list[Value]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [build.op("Slice", x, [start], [end], [axis]) for start, end in bounds]


def _heads_apart(x: Value, heads: int, build: Decomposer) -> Value:
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
    return build.op("Transpose", build.op("Reshape", x, [0, 0, heads, static_size(x, 2) // heads]), perm=[0, 2, 1, 3])


def _heads_merged(x: Value, width: int, build: Decomposer) -> Value:
    return build.op("Reshape", build.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, width])


def _scores(node: Node, query: Value, key: Value, build: Decomposer) -> Value:
    scale = node.attr("scale") or static_size(query, 3) ** -0.5
    scores = build.op("Mul", build.op("MatMul", query, build.op("Transpose", key, perm=[0, 1, 3, 2])), scale)
    if cap := node.attr("softcap"):
        scores = build.op("Mul", build.op("Tanh", build.op("Div", scores, cap)), cap)
    return build.op("Add", scores, bias) if (bias := node.operand("attention_bias")) else scores


def _masked(scores: Value, is_hidden: Value, build: Decomposer, fill: float = -np.inf) -> Value:
    dtype = type_of(scores)
    require(dtype in dtypes.FLOATS, "that opset has no such type")
    fill = max(fill, float(np.finfo(dtypes.to_numpy(dtype)).min))
    return build.op("Add", scores, build.op("Mul", cast(is_hidden, dtype, build), fill))


def _weighted(weights: Value, value: Value, heads: int, build: Decomposer) -> Value:
    return _heads_merged(build.op("MatMul", weights, value), heads * static_size(value, 3), build)


def _is_padding(mask: Value, query: Value, keys: Value, build: Decomposer) -> Value:
    """A mask has a flag for each key. Or it has each sample's length, and then perhaps each sample's start."""
    require((rank := rank_of(mask)) <= 3, "its mask has four axes")
    if rank > 1:
        return build.op("Unsqueeze", build.op("Less", mask, 1), [1, 2] if rank == 2 else [1])
    bounds, batch = build.op("Unsqueeze", cast(mask, dtypes.INT64, build), [1, 2, 3]), size_of(query, 0, build)
    if mask.dims[0] == query.dims[0]:
        return build.op("Not", build.op("Less", keys, bounds))
    require(mask.dims[0] != 3 * query.dims[0] + 2, "its mask is for packed sequences")
    with_starts = build.op("Concat", bounds, build.op("Mul", bounds, 0), axis=0)
    ends = build.op("Slice", with_starts, [0], batch, [0])
    starts = build.op("Slice", with_starts, batch, build.op("Add", batch, batch), [0])
    return build.op("Or", build.op("Less", keys, starts), build.op("Not", build.op("Less", keys, ends)))


def _attended(node: Node, query: Value, key: Value, value: Value, mask: Value, build: Decomposer) -> Value:
    """For Attention and MultiHeadAttention. The keys and values include the past."""
    scores, keys = _scores(node, query, key, build), count_to(size_of(key, 2, build), build)
    if mask:
        fill = _PADDING_FILL if node.attr("mask_filter_value") is None else node.attr("mask_filter_value")
        scores = _masked(scores, _is_padding(mask, query, keys, build), build, fill)
    if node.attr("unidirectional"):
        length = size_of(query, 2, build)
        queries = build.op("Add", count_to(length, build), build.op("Sub", size_of(key, 2, build), length))
        scores = _masked(scores, build.op("Less", build.op("Unsqueeze", queries, [1]), keys), build)
    return _weighted(build.op("Softmax", scores, axis=-1), value, node.attr("num_heads"), build)


@decomposition("com.microsoft::Attention")
def projecting_attention(node: Node, build: Decomposer) -> Replacement:
    _refuse(node, "do_rotary", "past_present_share_buffer")
    x, weight, bias, mask, past = map(node.input, range(5))
    projected = build.op("MatMul", x, weight)
    projected = build.op("Add", projected, bias) if bias else projected
    sizes = node.attr("qkv_hidden_sizes") or [static_size(weight, 1) // 3] * 3
    query, *pair = (_heads_apart(part, node.attr("num_heads"), build) for part in _parts(projected, sizes, 2, build))
    if past:
        pair = [build.op("Concat", build.op("Gather", past, np.array(n)), new, axis=2) for n, new in enumerate(pair)]
    result = _attended(node, query, pair[0], pair[1], mask, build)
    if not any(node.outputs[1:]):
        return result
    return result, build.op("Concat", *(build.op("Unsqueeze", half, [0]) for half in pair), axis=0)


@decomposition("com.microsoft::MultiHeadAttention")
def multi_head_attention(node: Node, build: Decomposer) -> Replacement:
    _refuse(node, "past_sequence_length", "cache_indirection")
    require(not any(node.outputs[3:]), "its scores are read")
    query, key, value, bias, mask = map(node.input, range(5))
    require(rank_of(query) == 3 and key and value, "its queries, keys and values are packed")
    is_self_attention = rank_of(key) == 3 and key.dims[1] == query.dims[1]
    require(is_self_attention or not node.attr("unidirectional"), "it is causal, with more or fewer keys than queries")
    width, heads = static_size(query, 2), []
    biases = _parts(bias, [width, width, _END - 2 * width], 0, build) if bias else [ABSENT] * 3
    pasts = ABSENT, node.operand("past_key"), node.operand("past_value")
    for x, shift, past in zip((query, key, value), biases, pasts, strict=True):
        if rank_of(x) == 3:  # keys and values that come in heads have their bias already
            x = _heads_apart(build.op("Add", x, shift) if shift else x, node.attr("num_heads"), build)
        heads.append(build.op("Concat", past, x, axis=2) if past else x)
    query, key, value = heads
    return (_attended(node, query, key, value, mask, build), key, value)[: len(node.outputs)]


def _rotated(x: Value, cos: Value, sin: Value, positions: Value, interleaved: int | None, build: Decomposer) -> Value:
    """x is in heads. The tables say how much of a head turns."""
    turning = 2 * static_size(cos, 1)
    part = None if turning == static_size(x, 3) else turning
    return build.op("RotaryEmbedding", x, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=part)


@decomposition("com.microsoft::RotaryEmbedding")
def rotary_embedding(node: Node, build: Decomposer) -> Replacement:
    _refuse(node, "is_packed_batching")
    require(node.attr("scale") in (None, 1), "runtimes disagree on what its scale does")
    given, positions, cos, sin = node.inputs
    turning, is_merged = 2 * static_size(cos, 1), rank_of(given) == 3
    require(node.attr("rotary_embedding_dim") in (None, 0, turning), "its tables are wider than what it turns")
    x = _heads_apart(given, node.attr("num_heads") or static_size(given, 2) // turning, build) if is_merged else given
    if rank_of(positions) < 2:  # it is the first position
        batch, length = size_of(x, 0, build), size_of(x, 2, build)
        row = build.op("Add", count_to(length, build), positions)
        positions = build.op("Expand", row, build.op("Concat", batch, length, axis=0))
    result = _rotated(x, cos, sin, positions, node.attr("interleaved"), build)
    return _heads_merged(result, static_size(given, 2), build) if is_merged else result


def _cache(past: Value, new: Value, starts: Value, slots: Value, build: Decomposer) -> Value:
    """Each sample's past up to its start, then its new entries, then zeros. `starts` is [batch, 1, 1]."""
    groups, width, length = static_size(new, 1), static_size(new, 3), size_of(new, 2, build)
    require(not past or past.dtype == new.dtype, "its cache is quantized")
    joined = build.op("Concat", past, new, axis=2) if past else new
    skipped = build.op("Sub", size_of(past, 2, build) if past else [0], starts)
    places = build.op("Add", slots, build.op("Mul", skipped, build.op("Sub", 1, is_below(slots, starts, build))))
    heads = build.op("Reshape", count_to(build.op("Mul", size_of(new, 0, build), groups), build), [-1, groups, 1])
    indices = build.op("Add", build.op("Mul", heads, size_of(joined, 2, build)), places)
    return rows_or_zeros(joined, width, indices, is_below(slots, build.op("Add", starts, length), build), build)


def _grouped_heads(node: Node, build: Decomposer) -> list[Value]:
    counts = [node.attr("num_heads"), *[node.attr("kv_num_heads")] * 2]
    if not node.input(1):
        return _parts(_heads_apart(node.inputs[0], sum(counts), build), counts, 1, build)
    return [_heads_apart(x, count, build) for x, count in zip(node.inputs, counts, strict=False)]


def _is_out_of_sight(node: Node, keys: Value, positions: Value, totals: Value, build: Decomposer) -> Value:
    """As [batch, 1, queries, keys]."""
    queries, last = build.op("Unsqueeze", positions, [3]), build.op("Unsqueeze", build.op("Sub", totals, 1), [3])
    is_hidden = build.op("Less", last, keys)
    if node.attr("causal") != 0:
        is_hidden = build.op("Or", is_hidden, build.op("Less", queries, keys))
    if (window := node.attr("local_window_size")) > 0:
        require(node.attr("causal") != 0, "it has a window, and is not causal")
        if node.attr("softcap"):  # onnxruntime then takes a kernel whose window stops at the sample's end
            queries = build.op("Min", queries, last)
        is_hidden = build.op("Or", is_hidden, build.op("Less", keys, build.op("Sub", queries, window - 1)))
    return is_hidden


@decomposition("com.microsoft::GroupQueryAttention")
def group_query_attention(node: Node, build: Decomposer) -> Replacement:
    """`seqlens_k` says where each sample ends. So a cache may be longer than its content, and a prompt be padded."""
    _refuse(node, "head_sink", "smooth_softmax", "sliding_window_cache", "query_seqlens", "position_ids")
    _refuse(node, "k_scale", "v_scale", "q_norm_weight", "k_norm_weight")
    require(not any(node.outputs[3:]), "its scores are read")
    past_key, past_value, ends, longest, cos, sin = map(node.input, range(3, 9))
    (query, key, value), heads = _grouped_heads(node, build), node.attr("num_heads")
    totals = build.op("Add", build.op("Reshape", cast(ends, dtypes.INT64, build), [-1, 1, 1]), 1)
    longest, length = build.op("Reshape", cast(longest, dtypes.INT64, build), [1]), size_of(query, 2, build)
    starts = build.op("Max", build.op("Sub", totals, length), 0)
    positions = build.op("Add", starts, count_to(length, build))
    if node.attr("do_rotary"):
        rows = build.op("Squeeze", positions, [1])
        query, key = (_rotated(x, cos, sin, rows, node.attr("rotary_interleaved"), build) for x in (query, key))
    keys = count_to(build.op("Max", longest, size_of(past_key, 2, build)) if past_key else longest, build)
    seen = present = [_cache(past, new, starts, keys, build) for past, new in ((past_key, key), (past_value, value))]
    if node.operand("attention_bias"):  # it ends with the longest sample
        keys, seen = count_to(longest, build), [build.op("Slice", x, [0], longest, [2]) for x in present]
    if (repeats := heads // node.attr("kv_num_heads")) > 1:
        seen = [build.op("Gather", x, np.arange(heads) // repeats, axis=1) for x in seen]
    is_hidden = _is_out_of_sight(node, keys, positions, totals, build)
    weights = build.op("Softmax", _masked(_scores(node, query, seen[0], build), is_hidden, build), axis=-1)
    if node.attr("local_window_size") > 0:  # the window of a padded query may hold no key
        weights = build.op("Mul", weights, cast(build.op("Not", is_hidden), type_of(weights), build))
    return (_weighted(weights, seen[1], heads, build), *present)[: len(node.outputs)]
