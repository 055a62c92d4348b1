"""Rotary position embeddings."""

from graphlathe.ir import Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import same_shape
from graphlathe.matching.tables import half_of
from graphlathe.matching.views import can_reshape, reshaped
from graphlathe.ops.parameters import windows_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, op, var
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
x = var("x")
_FIRST, _SECOND = (op.Split(x, ..., axis=3, output=index) for index in (0, 1))
_BY_HALVES = op.Concat(-_SECOND.named("second"), _FIRST.named("first"), axis=3)
_EVEN, _ODD = op.Slice(x, ...).named("first"), op.Slice(x, ...).named("second")
_ODD_COLUMN = op.Unsqueeze(-_ODD, ...) | -op.Unsqueeze(_ODD, ...)
_BY_PAIRS = any_of(VIEW, op.Concat(_ODD_COLUMN, op.Unsqueeze(_EVEN, ...), axis=4).named("pairs"), ...)


def _takes_every_other(part: Value, first: int) -> bool:
    x = part.maker.inputs[0]
    windows = {axis: taken for axis, taken in (windows_of(part.maker) or {}).items() if taken != (0, x.dims[axis], 1)}
    return windows == {3: (first, part.dims[-1], 2)} and part.dims[-1] * 2 == x.dims[3]


@rule(x * var("cos") + (_BY_HALVES | _BY_PAIRS).named("turned") * var("sin"), emits="RotaryEmbedding", exact=False)
def fuse_rotary_embedding(
    build: Builder,
    node: Node,
    x: Value,
    cos: Value,
    sin: Value,
    first: Value,
    second: Value,
    turned: Value,
    pairs: Value = ABSENT,
) -> Value | None:
    """x·cos + Concat(-x₂, x₁)·sin = RotaryEmbedding(x, cos, sin), for the halves of x or its interleaved pairs"""
    require(x.rank == 4 and same_shape(first, second) and same_shape(x, turned), "x is not cut into equal parts")
    is_paired = pairs.shape == (*first.dims, 2) and _takes_every_other(first, 0) and _takes_every_other(second, 1)
    require(is_paired if pairs else first.maker.outputs == [first, second], "the parts are neither halves nor pairs")
    require(cos.shape and same_shape(cos, sin) and same_shape(x, node.output), "the tables' shapes are unknown")
    batch, *middle, size = (1,) * (4 - len(cos.dims)) + cos.dims
    has_heads_first = middle == [1, x.dims[2]]
    heads, length = x.dims[1:3] if has_heads_first else x.dims[2:0:-1]
    fits = batch in (1, x.dims[0]) and (has_heads_first or middle == [length, 1]) and size == x.dims[3]
    require(fits and can_reshape(cos.shape, (batch, length, size)), "the tables are not one row for each position")
    require(isinstance(size * heads, int), "its heads have no fixed number and size")
    halves = [require(half_of(table, bool(pairs)), "a table may not hold each angle twice") for table in (cos, sin)]
    tables = [reshaped(build, half(build), (batch, length, first.dims[3])) for half in halves]
    source = x if has_heads_first else reshaped(build, x, (x.dims[0], length, heads * size))
    if not (source and all(tables)):
        return None
    operands = [build.context.target.rotary_table(build, table, x) for table in tables if table]
    attributes = {"interleaved": 1 if pairs else None, "num_heads": None if has_heads_first else heads}
    return reshaped(build, build.op("RotaryEmbedding", source, *operands, **attributes), x.shape)


_ROTATED_PART = op.RotaryEmbedding(_FIRST.named("first"), ..., rotary_embedding_dim=0).named("rotated")


@rule(op.Concat(_ROTATED_PART, _SECOND, axis=3), exact=False)
def fuse_partial_rotary_embedding(build: Builder, x: Value, first: Value, rotated: Value) -> Value:
    """Concat(RotaryEmbedding(x₁), x₂) = RotaryEmbedding(x, rotary_embedding_dim), for x₁, x₂ = Split(x)"""
    require(x.rank == 4 and len(first.maker.outputs) == 2, "x is not cut in two along the size of its heads")
    require(isinstance(first.dims[3], int) and first.dims[3], "the rotated part has no fixed size")
    return build.like(rotated.maker, x, rotary_embedding_dim=first.dims[3])
