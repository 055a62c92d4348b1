"""Rotary position embeddings."""

from graphlathe.ir import Node, Value
from graphlathe.matching.arithmetic import same_shape
from graphlathe.matching.tables import half_of
from graphlathe.matching.views import can_reshape, reshaped
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
x = var("x")
_FIRST, _SECOND = (op.Split(x, ..., axis=3, output=index) for index in (0, 1))
_ROTATED = op.Concat(-_SECOND.named("second"), _FIRST.named("first"), axis=3)


@rule(x * var("cos") + _ROTATED * var("sin"), emits="RotaryEmbedding", exact=False)
def fuse_rotary_embedding(
    build: Builder, node: Node, x: Value, cos: Value, sin: Value, first: Value, second: Value
) -> Value | None:
    """x·cos + Concat(-x₂, x₁)·sin = RotaryEmbedding(x, cos, sin), for the halves of x, and tables with equal halves"""
    require(x.rank == 4 and first.maker.outputs == [first, second] and same_shape(first, second), "x is not halved")
    require(cos.shape and same_shape(cos, sin) and same_shape(x, node.output), "the tables' shapes are unknown")
    batch, heads, length, size = (1,) * (4 - len(cos.dims)) + cos.dims
    fits = batch in (1, x.dims[0]) and (heads, length, size) == (1, *x.dims[2:]) and isinstance(size, int)
    require(fits and can_reshape(cos.shape, (batch, length, size)), "the tables are not one row for each position")
    halves = [require(half_of(table), "the two halves of a table may differ") for table in (cos, sin)]
    tables = [reshaped(build, half(build), (batch, length, first.dims[3])) for half in halves]
    if not all(tables):
        return None
    return build.op("RotaryEmbedding", x, *(build.context.target.rotary_table(build, t, x) for t in tables if t))
