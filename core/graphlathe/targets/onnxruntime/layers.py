"""Normalizations with the sum before them, activations with their bias, and rotary embeddings."""

from graphlathe.ir import Node, Value
from graphlathe.ir.dim import minimum
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, number, op, shared, var, weight
from graphlathe.rewrite.rule import RuleSet, require
from graphlathe.targets.onnxruntime.operands import KERNEL_TYPES, Lookup, as_ids, biased, looked_up, positions_into

rule = RuleSet()
x, axis, scale, bias = var("x"), var("axis"), weight("scale"), var("bias")
_NOT_FLOAT = "the op takes only float32 and float16"


def _require_plain_normalization(node: Node, total: Value, axis: int) -> None:
    """The conditions that both fused normalizations share."""
    require(total.dtype in KERNEL_TYPES, _NOT_FLOAT)
    require(total.rank in (2, 3) and axis + 1 == total.rank, "it is not over the last of two or three axes")
    are_rows = all(v.const and (v.shape, v.dtype) == (total.dims[-1:], total.dtype) for v in node.inputs[1:] if v)
    require(are_rows, "its scale and bias are no constant rows")
    require(not any(node.outputs[1:]), "its statistics are read")


_TWO_LOOKUPS = looked_up(var("first")) + looked_up(var("second"))
_EMBEDDINGS = shared(_TWO_LOOKUPS.named("pair") + looked_up(var("third")) | _TWO_LOOKUPS).named("total")


@rule(
    op.LayerNormalization(_EMBEDDINGS, scale, weight("shift"), axis=axis),
    exact=False,
    assumes="token, segment and position ids are not negative, which EmbedLayerNormalization refuses",
)
def fuse_embed_layer_normalization(
    build: Builder,
    node: Node,
    total: Value,
    axis: int,
    first: Lookup,
    second: Lookup,
    third: Lookup | None = None,
    pair: Value = ABSENT,
) -> Value:
    """LayerNormalization(Gather(words) + Gather(positions) + Gather(segments)) = EmbedLayerNormalization"""
    _require_plain_normalization(node, total, axis)
    require(len(pair.users) < 2, "the sum of two of its tables' rows has other readers")
    tokens, width = node.output.dims[:-1], node.output.dims[-1]
    lookups = [first, second, third] if third else [first, second]
    lookups.sort(key=lambda lookup: (lookup.indices.shape != tokens, -lookup.table.tensor.size))
    words, *segments, places = lookups
    require(all(lookup.rows.dims[-1] == width for lookup in lookups), "its tables differ in width")
    lengths = (tokens[-1], minimum(tokens[-1], places.table.dims[-2]))  # a longer text fails in both forms
    fits = all(rows.dims[-2] in lengths and rows.dims[:-2] in ((), (1,), tokens[:1]) for rows, _, _ in lookups)
    has_ids = len(tokens) == 2 and all(lookup.indices.shape == tokens for lookup in (words, *segments))
    require(fits and has_ids, "the ids have other shapes than the op takes")
    [kinds] = segments or [Lookup(ABSENT, ABSENT, ABSENT)]
    table = places.table
    table = table if table.rank == 2 else build.const(table.tensor.reshaped(table.tensor.shape[-2:]))
    ids, kind_ids, positions = (as_ids(build, lookup.indices) for lookup in (words, kinds, places))
    operands = ids, kind_ids, words.table, table, kinds.table, *node.inputs[1:], ABSENT, positions
    is_read = len(total.users) > 1
    result, *rest = build.multi(
        "com.microsoft::EmbedLayerNormalization", 2 + is_read, *operands, epsilon=node.attr("epsilon")
    )
    build.also_replaced |= {total: rest[-1]} if is_read else {}
    return result


_RESIDUAL = shared(biased(x, bias) + var("skip") | x + var("skip")).named("total")


@rule(
    any_of(["LayerNormalization", "RMSNormalization"], _RESIDUAL, scale, ..., axis=axis),
    emits="com.microsoft::SkipLayerNormalization",
    exact=False,
)
def fuse_skip_normalization(
    build: Builder, node: Node, total: Value, axis: int, x: Value, skip: Value, scale: Value, bias: Value = ABSENT
) -> Value:
    """LayerNormalization(x + bias + skip) = SkipLayerNormalization, and likewise for RMSNormalization"""
    _require_plain_normalization(node, total, axis)
    shape = total.dims
    skips = (shape, shape[-2:], (1, *shape[1:])) if len(shape) == 3 else (shape,)
    require(x.shape == shape and skip.shape in skips, "its operands have other shapes than the op takes")
    require(not any(value.const for value in total.maker.inputs), "it adds a constant")
    is_rms, is_read = node.op == "RMSNormalization", len(total.users) > 1
    result, *rest = build.multi(
        f"com.microsoft::Skip{'Simplified' * is_rms}LayerNormalization",
        [True, False, False, True] if is_read else 1,
        x,
        skip,
        *([scale] if is_rms else [scale, node.input(2)]),
        bias,
        epsilon=node.attr("epsilon"),
    )
    build.also_replaced |= {total: rest[-1]} if is_read else {}
    return result


@rule(op.Gelu(biased(x, bias) | x, approximate=var("approximate")), exact=False)
def fuse_bias_gelu(build: Builder, x: Value, approximate: str, bias: Value = ABSENT) -> Value:
    """Gelu(x + bias) = BiasGelu(x, bias), or FastGelu for the approximation with Tanh"""
    require(x.dtype in KERNEL_TYPES, _NOT_FLOAT)
    require(x.rank, "its input has no known axes")
    name = "FastGelu" if approximate == "tanh" else "BiasGelu" if bias else "Gelu"
    return build.op(f"com.microsoft::{name}", x, bias)


@rule(x * (op.Sigmoid(x * number("alpha")) | op.Sigmoid(x)), emits="com.microsoft::QuickGelu", exact=False)
def fuse_quick_gelu(build: Builder, x: Value, alpha: float = 1) -> Value:
    """x · Sigmoid(x · k) = QuickGelu(x, k)"""
    require(x.dtype in KERNEL_TYPES, _NOT_FLOAT)
    require(not x.made_by("Conv"), "it would keep a Conv out of onnxruntime's blocked layout")
    return build.op("com.microsoft::QuickGelu", x, alpha=float(alpha))


_ROTARY_OPERANDS = x, var("cos"), var("sin")


@rule(
    op.RotaryEmbedding(*_ROTARY_OPERANDS, var("positions")) | op.RotaryEmbedding(*_ROTARY_OPERANDS),
    emits="com.microsoft::RotaryEmbedding",
    exact=False,
)
def use_runtime_rotary_embedding(
    build: Builder, node: Node, x: Value, cos: Value, sin: Value, positions: Value = ABSENT
) -> Value:
    """RotaryEmbedding with tables for each token = onnxruntime's, which looks positions up in its tables"""
    require(x.dtype in KERNEL_TYPES, _NOT_FLOAT)
    require(x.rank in (3, 4) and cos.dims and isinstance(cos.dims[-1], int), "its tables have no fixed width")
    heads = node.attr("num_heads") if x.rank == 3 else x.dims[1]
    require(isinstance(heads, int), "its heads have no fixed number")
    positions, tables = (positions, [cos, sin]) if positions else positions_into(build, [cos, sin])
    return build.op("com.microsoft::RotaryEmbedding", x, positions, *tables, **node.attrs | {"num_heads": heads})
