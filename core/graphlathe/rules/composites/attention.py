"""Spelled-out attention."""

from typing import Any

from graphlathe.ir import Dim, Value, dtypes
from graphlathe.ir.dim import product as dim_product
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.masks import Masking, as_additive, masked, may_empty_a_row, regrouped
from graphlathe.matching.spellings import filled_with, maybe_scaled
from graphlathe.matching.views import transposed
from graphlathe.ops.parameters import perm_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, op, var
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()


_QUERY, _KEY = maybe_scaled(var("query"), var("query_scale")), maybe_scaled(var("key"), var("key_scale"))
_FUSED_PRODUCT = any_of(
    ["com.microsoft::FusedMatMul"],
    _QUERY,
    _KEY,
    alpha=var("alpha"),
    transB=var("is_upright"),
    transA=0,
    transBatchA=0,
    transBatchB=0,
)
_SCORES = masked(maybe_scaled((_QUERY @ _KEY | _FUSED_PRODUCT).named("product"), var("scale")), var("maskings"))
_SOFTMAX = op.Softmax(op.Cast(_SCORES, to=dtypes.FLOAT) | _SCORES, axis=var("axis")).named("softmax")
_WEIGHTS = op.Cast(_SOFTMAX) | _SOFTMAX
_ZEROED = op.Where(op.IsNaN(_WEIGHTS), filled_with(0), _WEIGHTS).named("guard")
"""With this, exporters give zeros for a wholly masked row, as Attention does."""


@rule(
    regrouped(_ZEROED | _WEIGHTS) @ var("value"),
    emits="Attention",
    exact=False,
    assumes="the batch, the query and all keys together are never empty, which onnxruntime's Attention refuses, "
    "and queries, keys and values are finite",
)
def fuse_attention(
    build: Builder,
    query: Value,
    key: Value,
    value: Value,
    product: Value,
    softmax: Value,
    axis: int,
    maskings: list[Masking],
    query_scale: float,
    key_scale: float,
    scale: float,
    alpha: float = 1,
    is_upright: int = 0,
    guard: Value = ABSENT,
) -> Value:
    """Softmax(q @ kᵀ · scale + mask) @ v = Attention(q, k, v, mask), with additive or boolean masks"""
    q, k, v, scale = query.dims, key.dims, value.dims, scale * query_scale * key_scale * alpha
    require(
        len(q) == len(k) and {len(q), len(v)} <= {3, 4},
        "queries, keys and values do not all have three or four known axes",
    )
    require(query.dtype == value.dtype, "its queries and values differ in type")
    require(axis + 1 == softmax.rank, "its Softmax is not over the keys")
    stages = [product, *(masking.node.output for masking in maskings), softmax]
    sizes = {(dim_product(stage.dims[:-2]), stage.dims[-2:]) for stage in stages}
    require(len(sizes) == 1, "a mask may be larger than the scores")
    require(guard or not may_empty_a_row(maskings), "a row may be wholly -∞, which gives NaN here and zeros in the op")
    rows, is_mixed = dim_product(q[:-2]), len(q) != len(v)
    has_heads = (
        k[:-2] == q[:-2] and dim_product(v[:-2]) == rows if is_mixed else k[:-2] == v[:-2] in (q[:-2], (q[0], 1))
    )
    require(
        has_heads and k[-1 - is_upright] == v[-2],
        "the batches or heads of its queries, keys and values are not proven to fit",
    )
    # With three axes, the first is the batch times the heads. A stage with four tells how many those are.
    splits = {stage.dims[1] for stage in (*stages, *[value] * is_mixed, *_unmerged(query)) if stage.rank == 4}
    heads = min(splits, key=str, default=1)
    is_fixed = all(isinstance(dim, int) and dim > 0 for dim in (heads, q[-1], v[-1]))
    require(is_fixed and len(splits) < 2, "its heads have no fixed number and size")
    require(1e-30 < scale < 1e30, "its scale is extreme")

    def arranged(operand: Value, stage: Value | None = None) -> Value:
        """A mask of three axes is one for each head, unless the scores that it is applied to have three too."""
        is_merged = (stage or operand).rank == operand.rank == 3 and operand.dims[0] == rows
        return _with_heads(build, operand, heads) if is_merged else operand

    key = key if is_upright else _swap_last_axes(build, key)
    mask = as_additive(maskings, query.dtype, build, arranged)
    if mask:
        mask = build.context.target.attention_mask(build, mask, query, key)
    if len(q) == len(v) == 3 and heads == 1:
        return build.op("Attention", query, key, value, mask, scale=float(scale), q_num_heads=1, kv_num_heads=1)
    result = build.op("Attention", *map(arranged, (query, key, value)), mask, scale=float(scale))
    return result if len(v) == 4 else _with_leading_dims(build, result, [-1])


def _unmerged(x: Value) -> list[Value]:
    view = x.made_by(*VIEW) if x.rank == 3 else None
    return [view.inputs[0]] if view and view.inputs[0].rank == 4 and view.inputs[0].dims[2:] == x.dims[1:] else []


def _with_heads(build: Builder, x: Value, heads: Dim) -> Value:
    if heads == 1:
        return build.op("Unsqueeze", x, axes=[1])
    sources = [source for source in _unmerged(x) if source.dims[1] == heads]
    return sources[0] if sources else _with_leading_dims(build, x, [-1, heads])


def _with_leading_dims(build: Builder, x: Value, leading: list[Any]) -> Value:
    return build.op("Reshape", x, build.op("Concat", leading, build.op("Shape", x, start=-2), axis=0), allowzero=1)


def _swap_last_axes(build: Builder, x: Value) -> Value:
    flip = x.made_by("Transpose")
    source, perm = (flip.inputs[0], perm_of(flip) or []) if flip else (x, list(range(len(x.dims))))
    return transposed(build, source, [*perm[:-2], perm[-1], perm[-2]])
