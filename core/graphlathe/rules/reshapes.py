"""Chains of Reshape, Flatten, Squeeze and Unsqueeze."""

from graphlathe.analysis.op_kinds import RESHAPES
from graphlathe.analysis.parameters import vector
from graphlathe.ir import Node, Value
from graphlathe.ir.dim import at_least, nonzero_or
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.views import reshaped

rule = Family("movement")


@rule(*RESHAPES)
def merge_reshapes(node: Node, build: Builder) -> Value | None:
    """Reshape(Reshape(x)) = Reshape(x), and likewise with Flatten, Squeeze and Unsqueeze"""
    inner = node.inputs[0].made_by(*RESHAPES)
    if inner is None:
        return None
    x = inner.inputs[0]
    if merged := reshaped(build, x, node.output.shape):
        return merged
    return build.like(node, x) if node.op == "Reshape" and target_suits(node, x) else None


def target_suits(reshape: Node, x: Value) -> bool:
    """Whether a Reshape gives the same shape for another input of as many elements. A 0 would copy another dim."""
    target, result = vector(reshape.inputs[1]), reshape.output.shape
    if target is None or result is None:
        return False
    if reshape.attr("allowzero"):
        return -1 not in target or all(dim == -1 or at_least(dim, 1) for dim in target)
    shape = x.shape or ()
    return all(
        dim == -1
        or at_least(dim, 1)
        or (at_least(dim, 0) and axis < len(shape) and nonzero_or(dim, shape[axis]) == result[axis])
        for axis, dim in enumerate(target)
    )
