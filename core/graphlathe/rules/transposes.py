"""Transposes that merge, cancel or move nothing."""

from graphlathe.analysis.op_kinds import ELEMENTWISE, REDUCTIONS
from graphlathe.analysis.parameters import perm_of
from graphlathe.ir import Node, Value
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.layout import cancel_across
from graphlathe.rules.views import reshaped, transposed

rule = Family("movement")
# onnxruntime multiplies out a square or cube only where the exponent is constant along the innermost axis.
_ROUNDS_BY_LAYOUT = REDUCTIONS | {"LogSoftmax", "Pow", "Softmax"}
_MOVABLE = (ELEMENTWISE - _ROUNDS_BY_LAYOUT) | {"Concat", "Pad", "PRelu", "Slice", "Split"}


@rule("Transpose")
def merge_transposes(node: Node, build: Builder) -> Value | None:
    """Transpose(Transpose(x, p), q) = Transpose(x, p∘q)"""
    inner = node.inputs[0].made_by("Transpose")
    if inner is None or (first := perm_of(inner)) is None or (second := perm_of(node)) is None:
        return None
    return transposed(build, inner.inputs[0], [first[axis] for axis in second])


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
    return cancel_across(node, build, _MOVABLE)


@rule("Transpose", exact=False)
def cancel_transposes_across_reductions(node: Node, build: Builder) -> Value | None:
    """Transpose(Reduce(Transpose(x))) = Reduce(x), and likewise for Softmax and Pow, within such a region"""
    return cancel_across(node, build, _MOVABLE | _ROUNDS_BY_LAYOUT)
