"""MatMul, Gemm and Conv, joined with their neighbours."""

import numpy as np

from graphlathe.ir import Array, Node, Value, dtypes
from graphlathe.ir.dim import at_least
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import orders, same_shape
from graphlathe.matching.views import reshaped
from graphlathe.matching.weights import is_plain_bias, may_rewrite, narrowed, wide
from graphlathe.ops.parameters import perm_of, static_shape
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, shared, var, weight
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
a, b = var("a"), var("b")
_WORTH_MORE_NODES = 1 << 16


def _suits_gemm(node: Node, build: Builder) -> bool:
    a, b = node.inputs[:2]
    return a.rank == b.rank == 2 and a.dtype in dtypes.FLOATS and build.can("Gemm", a.dtype)


@rule(any_of(["Gemm", "MatMul"], a, b).named("product") + var("c"), emits="Gemm", exact=False)
def fuse_gemm(build: Builder, node: Node, product: Value, a: Value, b: Value, c: Value) -> Value:
    """a @ b + c = Gemm(a, b, c), for matrices"""
    require(a.rank == b.rank == 2 and a.dtype in dtypes.FLOATS, "its operands are not two matrices of floats")
    require(c is not product and c.shape is not None and same_shape(product, node.output), "c may grow the result")
    return build.op("Gemm", a, b, c, **product.maker.attrs | {"beta": None})


def _unflipped(value: Value) -> tuple[Value, int]:
    flip = value.made_by("Transpose")
    return (flip.inputs[0], 1) if flip and perm_of(flip) == [1, 0] else (value, 0)


@rule("Gemm", "MatMul", exact=False)
def fold_transpose_into_gemm(node: Node, build: Builder) -> Value | None:
    """Transpose(a) @ Transpose(b) = Gemm(a, b, transA, transB), for either or both"""
    (a, flips_a), (b, flips_b) = map(_unflipped, node.inputs[:2])
    if not (flips_a or flips_b):
        return None
    require(_suits_gemm(node, build), "its operands are not two matrices of floats")
    require(node.op == "Gemm" or build.opset >= 11, "a Gemm without a bias needs opset 11")
    flags = {"transA": int(bool(node.attr("transA"))) ^ flips_a, "transB": int(bool(node.attr("transB"))) ^ flips_b}
    return build.op("Gemm", a, b, node.input(2), **node.attrs | flags)


@rule("MatMul", exact=False)
def read_tied_weight_transposed(node: Node, build: Builder) -> Value | None:
    """x @ Transpose(w) = Reshape(Gemm(Flatten(x), w, transB)), for a large w that is also read as it is"""
    x, (weight, is_flipped) = node.inputs[0], _unflipped(node.inputs[1])
    if not (is_flipped and weight.const and x.shape and len(x.shape) > 2 and x.dtype in dtypes.FLOATS):
        return None
    is_tied = weight.shared or any(user.op != "Transpose" for user in weight.users)
    # In a computed target a 0 must mean 0, which takes opset 14.
    is_safe = build.opset >= 14 or all(at_least(dim, 1) for dim in x.shape[1:-1])
    require(is_tied and weight.const.size >= _WORTH_MORE_NODES, "the weight is small, or only read transposed")
    require(is_safe, "an axis may be empty, which needs opset 14")
    require(build.opset >= 11 and build.can("Gemm", x.dtype), "there is no Gemm without a bias for it")
    rows = build.op("Gemm", build.op("Flatten", x, axis=len(x.shape) - 1), weight, transB=1)
    if result := reshaped(build, rows, node.output.shape):
        return result
    leading = build.op("Slice", build.op("Shape", x), starts=[0], ends=[-1])
    target = build.op("Concat", leading, weight.const.shape[:1], axis=0)
    return build.op("Reshape", rows, target, allowzero=1 if build.opset >= 14 else None)


@rule(*VIEW, exact=False)
def gemm_without_reshapes(node: Node, build: Builder) -> Value | None:
    """Reshape(Gemm(Reshape(x), w, b)) = x @ w + b"""
    gemm = node.inputs[0].made_for_one_by("Gemm", "MatMul")
    flatten = gemm and gemm.inputs[0].made_by(*VIEW)
    if not (gemm and flatten and flatten.output.shape and flatten.output.rank == 2 and gemm.inputs[1].rank == 2):
        return None
    x, weight, bias, shape = flatten.inputs[0], gemm.inputs[1], gemm.input(2), node.output.shape
    is_plain = not (gemm.attr("transA") or gemm.attr("transB")) and {gemm.attr("alpha"), gemm.attr("beta")} <= {1, None}
    if not (is_plain and x.shape and shape and weight.shape and (not bias or bias.rank in (0, 1))):
        return None
    wanted = (*shape[:-1], weight.shape[0])
    if (flatten.output.shape[1], shape[-1]) != weight.shape or (x.shape != wanted and len(flatten.output.users) > 1):
        raise Mismatch("a Reshape changes the last axis, or the first has other readers")
    rows = reshaped(build, x, wanted)
    product = rows and build.op("MatMul", rows, weight)
    return build.op("Add", product, bias) if product and bias else product


@rule(
    any_of(VIEW, shared(any_of(VIEW, a, ...)).named("left") @ shared(any_of(VIEW, b, ...)).named("right"), ...),
    exact=False,
)
def multiply_without_flattening(build: Builder, node: Node, a: Value, b: Value, left: Value, right: Value) -> Value:
    """Reshape(Reshape(a) @ Reshape(b)) = a @ b, if only the batch axes were reshaped"""
    require(
        len(a.dims) > 2 and a.dims[:-2] == b.dims[:-2] and left.dims[:-2] == right.dims[:-2], "their batches differ"
    )
    is_batch_only = (left.dims[-2:], right.dims[-2:]) == (a.dims[-2:], b.dims[-2:])
    require(is_batch_only and node.output.shape == (*a.dims[:-1], b.dims[-1]), "the matrices are reshaped too")
    return build.op("MatMul", a, b)


@rule((var("x") @ weight("v")).named("inner") @ weight("w"), exact=False)
def merge_matmuls(build: Builder, node: Node, x: Value, v: Value, w: Value, inner: Value) -> Value | None:
    """(x @ v) @ w = x @ (v @ w), if that matrix is no larger than the two"""
    require(v.rank == w.rank == 2, "the weights are not two matrices")
    (rows, shared), (_, columns) = v.tensor.shape, w.tensor.shape
    require(rows * columns <= shared * (rows + columns), "one matrix would be larger than the two")
    require(all(may_rewrite(build, value, [inner.maker, node]) for value in (v, w)), "a weight has other readers")
    merged = narrowed(wide(v) @ wide(w), v.dtype)
    return None if merged is None else build.like(node, x, merged)


def _is_rewritable(conv: Node, build: Builder) -> bool:
    return may_rewrite(build, conv.inputs[1], [conv]) and is_plain_bias(conv.input(2))


def _bias(conv: Node) -> Array:
    return wide(conv.inputs[2]) if conv.input(2) else np.zeros(len(wide(conv.inputs[1])))


def _conv(build: Builder, like: Node, weight: Array, bias: Array) -> Value:
    new_weight, new_bias = narrowed(weight, like.output.dtype), narrowed(bias, like.output.dtype)
    if new_weight is None or new_bias is None:
        raise Mismatch("the new weights would not be finite")
    return build.like(like, like.inputs[0], new_weight, new_bias if bias.any() else ABSENT)


@rule("Conv", exact=False)
def merge_pointwise_conv(node: Node, build: Builder) -> Value | None:
    """A 1×1 Conv of a Conv = one Conv, if its weight is no larger than the two"""
    inner = node.inputs[0].made_for_one_by("Conv")
    if inner is None or not ((first := inner.inputs[1].const) and (second := node.inputs[1].const)):
        return None
    is_pointwise = set(second.shape[2:]) | set(node.attr("strides") or ()) == {1} and not any(node.attr("pads") or ())
    if not (is_pointwise and node.attr("group") == inner.attr("group") == 1):
        raise Mismatch("the second is not pointwise, or one has groups")
    if not (_is_rewritable(inner, build) and _is_rewritable(node, build)):
        return None
    if second.shape[0] * first.size // first.shape[0] > first.size + second.size:
        raise Mismatch("one weight would be larger than the two")
    mix = wide(node.inputs[1]).reshape(second.shape[:2])
    return _conv(build, inner, np.tensordot(mix, wide(inner.inputs[1]), 1), mix @ _bias(inner) + _bias(node))


@rule("Add", exact=False)
def merge_parallel_convs(node: Node, build: Builder) -> Value | None:
    """Conv(x, v) + Conv(x, w) = Conv(x, v + w), with the smaller kernel set inside the larger"""
    for a, b in orders(node):
        large, small = a.made_for_one_by("Conv"), b.made_for_one_by("Conv")
        if not (large and small and a is not b and large.inputs[0] is small.inputs[0] and same_shape(a, b)):
            return None
        if _is_rewritable(large, build) and _is_rewritable(small, build) and (margins := _margins(large, small)):
            weight = wide(large.inputs[1]) + np.pad(wide(small.inputs[1]), [(0, 0), (0, 0), *margins])
            return _conv(build, large, weight, _bias(large) + _bias(small))
    raise Mismatch("neither kernel fits inside the other, or a weight has other readers")


def _margins(large: Node, small: Node) -> list[tuple[int, int]] | None:
    """The zeros around the smaller kernel with which it sees the same pixels under the larger one's padding."""
    outer, inner = ((static_shape(conv.inputs[1]) or ())[2:] for conv in (large, small))
    count = len(outer)

    def setting(conv: Node, name: str, default: int) -> tuple[int, ...]:
        return tuple(conv.attr(name) or [default] * (2 * count if name == "pads" else count))

    if large.attr("group") != small.attr("group") or setting(large, "strides", 1) != setting(small, "strides", 1):
        return None
    if any(conv.attr("auto_pad") != "NOTSET" or max(setting(conv, "dilations", 1)) > 1 for conv in (large, small)):
        return None
    gaps = [a - b for a, b in zip(setting(large, "pads", 0), setting(small, "pads", 0), strict=True)]
    margins = list(zip(gaps[:count], gaps[count:], strict=True))
    fits = all(min(margin) >= 0 and b + sum(margin) == a for a, b, margin in zip(outer, inner, margins, strict=True))
    return margins if fits else None
