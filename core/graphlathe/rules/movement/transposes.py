"""Transposes that merge, cancel or move nothing."""

from graphlathe.ir import Node, Value
from graphlathe.matching.layout import cancel_across
from graphlathe.matching.views import merged_axes, reshaped, transposed
from graphlathe.ops.parameters import perm_of
from graphlathe.ops.traits import REDUCTION, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, op, var
from graphlathe.rewrite.rule import Replacement, RuleSet, require

rule = RuleSet()


@rule(op.Transpose(op.Transpose(var("x"), perm=var("p")), perm=var("q")), shared=True)
def merge_transposes(build: Builder, x: Value, p: list[int], q: list[int]) -> Value:
    """Transpose(Transpose(x, p), q) = Transpose(x, p∘q)"""
    return transposed(build, x, [p[axis] for axis in q])


@rule("Transpose")
def transpose_as_reshape(node: Node, build: Builder) -> Value | None:
    """Transpose(x) = Reshape(x), if only axes of size 1 move"""
    x, perm = node.inputs[0], perm_of(node)
    if x.shape is None or perm is None:
        return None
    moved = [axis for axis in perm if x.shape[axis] != 1]
    require(moved == sorted(moved), "it swaps axes that may be longer than 1")
    return reshaped(build, x, node.output.shape)


@rule(any_of(REDUCTION, op.Transpose(var("x"), perm=var("perm")), axes=var("axes"), keepdims=0), exact=False)
def reduce_without_transpose(build: Builder, node: Node, x: Value, perm: list[int], axes: list[int]) -> Value:
    """Reduce(Transpose(x)) = Reduce(x), if the axes that are left keep their order"""
    left = [axis for place, axis in enumerate(perm) if place not in axes]
    require(axes and left == sorted(left), "the axes that are left change their order")
    return build.like(node, x, axes=sorted(perm[axis] for axis in axes))


@rule("Transpose", "ArgMax", "ArgMin", "Gather", "OneHot", "Squeeze", "Unsqueeze")
def cancel_transposes(node: Node, build: Builder) -> Replacement:
    """Transpose(f(Transpose(x), …)) = f(x, …), for a whole region of ops that work in any layout, if Transposes go

    A region needs no Transpose at its end if an op there drops the axes that were out of order.
    """
    return cancel_across(node, build, may_round=False)


@rule("Transpose", "ArgMax", "ArgMin", *REDUCTION, exact=False)
def cancel_transposes_across_reductions(node: Node, build: Builder) -> Replacement:
    """Transpose(Reduce(Transpose(x))) = Reduce(x), and likewise for Softmax and Pow, within such a region"""
    return cancel_across(node, build, may_round=True)


_MERGED = any_of(VIEW, var("x"), ...).named("merged")


@rule(any_of(VIEW, op.Transpose(_MERGED, perm=var("perm")), ...))
def transpose_without_merging(build: Builder, node: Node, x: Value, merged: Value, perm: list[int]) -> Value | None:
    """Reshape(Transpose(Reshape(x))) = Transpose(x), if the second Reshape parts the axes that the first has merged"""
    groups = require(merged_axes(x.dims, merged.dims), "the first view does more than merge axes")
    order = [axis for group in perm for axis in groups[group]]
    require(tuple(x.dims[axis] for axis in order) == node.output.shape, "the second view does not undo the first")
    return transposed(build, x, order)
