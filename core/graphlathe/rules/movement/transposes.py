"""Transposes that merge, cancel or move nothing."""

from graphlathe.ir import Node, Value
from graphlathe.matching.layout import cancel_across
from graphlathe.matching.views import reshaped, transposed
from graphlathe.ops.parameters import perm_of
from graphlathe.ops.traits import ANY_LAYOUT, ROUNDS_BY_LAYOUT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var
from graphlathe.rewrite.rule import RuleSet

rule = RuleSet()
_EXACT_IN_ANY_LAYOUT = ANY_LAYOUT - ROUNDS_BY_LAYOUT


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
    return reshaped(build, x, node.output.shape) if moved == sorted(moved) else None


@rule("Transpose")
def cancel_transposes(node: Node, build: Builder) -> Value | None:
    """Transpose(f(Transpose(x), …)) = f(x, …), for a whole region of ops that work in any layout, if Transposes go"""
    return cancel_across(node, build, _EXACT_IN_ANY_LAYOUT)


@rule("Transpose", exact=False)
def cancel_transposes_across_reductions(node: Node, build: Builder) -> Value | None:
    """Transpose(Reduce(Transpose(x))) = Reduce(x), and likewise for Softmax and Pow, within such a region"""
    return cancel_across(node, build, ANY_LAYOUT)
