"""Chains of Reshape, Flatten, Squeeze and Unsqueeze, of Reduce and of Cast."""

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import at_least, nonzero_or
from graphlathe.matching.views import can_reshape, reshaped
from graphlathe.ops.parameters import reduced_axes, vector
from graphlathe.ops.traits import ELEMENTWISE, REDUCTION, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, op, var
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
x = var("x")
_LONGEST_CHAIN = 16


@rule(any_of(VIEW, any_of(VIEW, x, ...), ...), shared=True)
def merge_reshapes(build: Builder, node: Node, x: Value) -> Value | None:
    """Reshape(Reshape(x)) = Reshape(x), and likewise with Flatten, Squeeze and Unsqueeze"""
    if merged := reshaped(build, x, node.output.shape):
        return merged
    require(node.op == "Reshape" and target_suits(node, x), "no one view gives its shape at every size")
    return build.like(node, x)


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


@rule(*VIEW)
def keep_reduced_dims(node: Node, build: Builder) -> Value | None:
    """Unsqueeze(Reduce(x)) = Reduce(x, keepdims=1), and Squeeze undoes keepdims"""
    reduce = node.inputs[0].made_for_one_by(*REDUCTION, "ArgMax", "ArgMin")
    if reduce is None or (axes := reduced_axes(reduce)) is None or (shape := reduce.inputs[0].shape) is None:
        return None
    keeps = not reduce.attr("keepdims")
    other = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keeps or axis not in axes)
    require(other == node.output.shape, "the view does more than add or drop the reduced axes")
    return build.like(reduce, keepdims=int(keeps))


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", exact=False)
def merge_reduces(node: Node, build: Builder) -> Value | None:
    """Reduce(Reduce(x, a), b) = Reduce(x, a and b)"""
    inner = node.inputs[0].made_for_one_by(*REDUCTION)
    if inner is None:
        return None
    require(
        inner.op == node.op and inner.attr("keepdims") == node.attr("keepdims"), "the two ops or their keepdims differ"
    )
    first, second, rank = reduced_axes(inner), reduced_axes(node), inner.inputs[0].rank
    if not (first and second and rank) or (node.op == "ReduceMean" and node.output.dtype not in dtypes.FLOATS):
        raise Mismatch("its axes are unknown, or it is a mean of integers")
    left = [axis for axis in range(rank) if node.attr("keepdims") or axis not in first]
    return build.like(node, inner.inputs[0], axes=sorted({*first, *(left[axis] for axis in second)}))


@rule(op.Cast(op.Cast(x, to=var("via")), to=var("to")), shared=True)
def merge_casts(build: Builder, node: Node, x: Value, via: int, to: int) -> Value:
    """Cast(Cast(x)) = Cast(x), if the first loses nothing"""
    require(dtypes.holds_every(x.dtype, via), "the first Cast may change a value")
    if to == x.dtype:
        return x
    # An integer that is too large wraps around, whereas a float that is too large is undefined.
    changes_overflow = x.dtype in dtypes.INTEGERS and via in dtypes.FLOATS and to in dtypes.INTEGERS
    require(to in dtypes.NATIVE and not changes_overflow, "one Cast would overflow or round in another way")
    return build.like(node, x)


@rule(*VIEW)
def merge_reshapes_across(node: Node, build: Builder) -> Value | None:
    """Reshape(f(Reshape(x))) = Reshape(f(x)), for elementwise f whose other operands are single numbers"""
    chain, value = list[Node](), node.inputs[0]
    while (step := value.made_for_one_by(*ELEMENTWISE)) and len(chain) < _LONGEST_CHAIN:
        varying = {operand for operand in step.inputs if operand and not (operand.const and operand.shape == ())}
        require(len(varying) == 1, "an op before it has another operand that is no single number")
        chain.append(step)
        [value] = varying
    inner = value.made_for_one_by(*VIEW)
    if not (chain and inner and can_reshape(inner.inputs[0].shape, node.output.shape)):
        return None
    new = inner.inputs[0]
    for step in reversed(chain):
        new, value = build.like(step, *(new if operand is value else operand for operand in step.inputs)), step.output
    return reshaped(build, new, node.output.shape)


_SPREAD = op.Reshape(x, ...).named("spread")


@rule(any_of(VIEW, op.Transpose(_SPREAD, perm=var("perm")), ...), emits="DepthToSpace")
def shuffle_as_depth_to_space(build: Builder, node: Node, x: Value, spread: Value, perm: list[int]) -> Value:
    """Reshape(Transpose(Reshape(x))) = DepthToSpace(x), for a pixel shuffle"""
    require(x.rank == 4 and spread.rank == 6, "it does not spread four axes into six")
    (batch, channels, height, width), block = x.dims, spread.dims[2]
    if not (isinstance(block, int) and block > 1 and isinstance(channels, int)):
        raise Mismatch("its channels or its block size are not fixed")
    depth = channels // block**2
    layouts = {"CRD": ((depth, block, block), [0, 1, 4, 2, 5, 3]), "DCR": ((block, block, depth), [0, 3, 4, 1, 5, 2])}
    modes = [
        m for m, (parts, order) in layouts.items() if (spread.shape, perm) == ((batch, *parts, height, width), order)
    ]
    require(modes and node.output.shape == (batch, depth, height * block, width * block), "it is no pixel shuffle")
    require(modes[0] == "DCR" or build.opset >= 11, "this order of channels needs opset 11")
    return build.op("DepthToSpace", x, blocksize=block, mode=modes[0] if build.opset >= 11 else None)
