"""Chains of Reshape, Flatten, Squeeze and Unsqueeze, of Reduce and of Cast."""

from graphlathe.analysis.op_kinds import ELEMENTWISE, REDUCTIONS, RESHAPES
from graphlathe.analysis.parameters import perm_of, reduced_axes, vector
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import at_least, nonzero_or
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.registry import Family
from graphlathe.rules.views import can_reshape, reshaped

rule = Family("movement")
_LONGEST_CHAIN = 16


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


@rule(*RESHAPES)
def keep_reduced_dims(node: Node, build: Builder) -> Value | None:
    """Unsqueeze(Reduce(x)) = Reduce(x, keepdims=1), and Squeeze undoes keepdims"""
    reduce = node.inputs[0].made_for_one_by(*REDUCTIONS, "ArgMax", "ArgMin")
    if reduce is None or (axes := reduced_axes(reduce)) is None or (shape := reduce.inputs[0].shape) is None:
        return None
    keeps = not reduce.attr("keepdims")
    other = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keeps or axis not in axes)
    return build.like(reduce, keepdims=int(keeps)) if other == node.output.shape else None


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", exact=False)
def merge_reduces(node: Node, build: Builder) -> Value | None:
    """Reduce(Reduce(x, a), b) = Reduce(x, a and b)"""
    inner = node.inputs[0].made_for_one_by(node.op)
    if inner is None or inner.attr("keepdims") != node.attr("keepdims"):
        return None
    first, second, rank = reduced_axes(inner), reduced_axes(node), inner.inputs[0].rank
    if not (first and second and rank) or (node.op == "ReduceMean" and node.output.dtype not in dtypes.FLOATS):
        return None
    left = [axis for axis in range(rank) if node.attr("keepdims") or axis not in first]
    return build.like(node, inner.inputs[0], axes=sorted({*first, *(left[axis] for axis in second)}))


@rule("Cast")
def merge_casts(node: Node, build: Builder) -> Value | None:
    """Cast(Cast(x)) = Cast(x), if the first loses nothing"""
    inner = node.inputs[0].made_by("Cast")
    if inner is None:
        return None
    x, via, to = inner.inputs[0], inner.output.dtype, node.output.dtype
    # An integer that is too large wraps around, whereas a float that is too large is undefined.
    changes_overflow = x.dtype in dtypes.INTEGERS and via in dtypes.FLOATS and to in dtypes.INTEGERS
    if to == x.dtype and dtypes.holds_every(x.dtype, via):
        return x
    return (
        build.like(node, x)
        if dtypes.holds_every(x.dtype, via) and to in dtypes.NATIVE and not changes_overflow
        else None
    )


@rule(*RESHAPES)
def merge_reshapes_across(node: Node, build: Builder) -> Value | None:
    """Reshape(f(Reshape(x))) = Reshape(f(x)), for elementwise f whose other operands are single numbers"""
    chain, value = list[Node](), node.inputs[0]
    while (step := value.made_for_one_by(*ELEMENTWISE)) and len(chain) < _LONGEST_CHAIN:
        varying = {operand for operand in step.inputs if operand and not (operand.const and operand.shape == ())}
        if len(varying) != 1:
            return None
        chain.append(step)
        [value] = varying
    inner = value.made_for_one_by(*RESHAPES)
    if not (chain and inner and can_reshape(inner.inputs[0].shape, node.output.shape)):
        return None
    new = inner.inputs[0]
    for step in reversed(chain):
        new, value = build.like(step, *(new if operand is value else operand for operand in step.inputs)), step.output
    return reshaped(build, new, node.output.shape)


@rule(*RESHAPES)
def shuffle_as_depth_to_space(node: Node, build: Builder) -> Value | None:
    """Reshape(Transpose(Reshape(x))) = DepthToSpace(x), for a pixel shuffle"""
    transpose = node.inputs[0].made_for_one_by("Transpose")
    spread = transpose and transpose.inputs[0].made_for_one_by("Reshape")
    if not (transpose and spread and (x := spread.inputs[0]).shape and x.rank == 4 and spread.output.shape):
        return None
    batch, channels, height, width = x.shape
    block = spread.output.shape[2] if spread.output.rank == 6 else None
    if not (isinstance(block, int) and block > 1 and isinstance(channels, int) and build.can("DepthToSpace", x.dtype)):
        return None
    depth = channels // block**2
    if node.output.shape != (batch, depth, height * block, width * block):
        return None
    layouts = {"CRD": ((depth, block, block), [0, 1, 4, 2, 5, 3]), "DCR": ((block, block, depth), [0, 3, 4, 1, 5, 2])}
    for mode, (parts, perm) in layouts.items():
        is_spelled = spread.output.shape == (batch, *parts, height, width) and perm_of(transpose) == perm
        if is_spelled and (mode == "DCR" or build.opset >= 11):
            return build.op("DepthToSpace", x, blocksize=block, mode=mode if build.opset >= 11 else None)
    return None
