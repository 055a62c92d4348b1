"""Einsums that simpler ops can do."""

import math

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import at_least
from graphlathe.matching.views import transposed
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.parameters import Labels, einsum_labels, static_shape
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_UNEQUAL = "its summed axes are not proven equal"
"""Einsum would broadcast a summed axis of size 1, and MatMul does not."""


def _labels(node: Node) -> tuple[list[Labels], Labels]:
    equation = node.attr("equation")
    is_plain = "->" in equation or equation in (equation.lower(), equation.upper())
    require(is_plain, "runtimes sort upper and lower case differently for an implicit result")
    terms, result = require(einsum_labels(node), "the rank of an operand with an ellipsis is unknown")
    require(all(len(set(term)) == len(term) for term in (*terms, result)), "its equation has a diagonal")
    return terms, result


def _arranged(x: Value, labels: Labels, wanted: Labels, build: Builder) -> Value:
    return transposed(build, x, [labels.index(label) for label in wanted])


@rule("Einsum", exact=False)
def einsum_as_matmul(node: Node, build: Builder) -> Value | None:
    """Einsum("…ij,…jk->…ik") = MatMul, and an Einsum that only permutes = Transpose"""
    terms, result = _labels(node)
    if len(terms) == 1:
        return _arranged(node.inputs[0], terms[0], result, build) if set(terms[0]) == set(result) else None
    if len(terms) != 2 or min(map(len, (*terms, result))) < 2 or not build.can("MatMul", node.output.dtype):
        return None
    for first in (0, 1):
        left, right, a, b = terms[first], terms[1 - first], node.inputs[first], node.inputs[1 - first]
        wanted = [*result[len(result) - len(right) : -2], left[-1], result[-1]]
        # A weight is laid out ahead.
        is_right = right == wanted or (set(right) == set(wanted) and may_rewrite(build, b, [node]))
        if is_right and left[:-1] == result[:-1] and left[-1] not in result:
            require(a.shape and b.shape and a.dims[-1] == b.dims[right.index(left[-1])], _UNEQUAL)
            return build.op("MatMul", a, _arranged(b, right, wanted, build))
    raise Mismatch("it is no plain product of matrices")


def _is_weight(value: Value) -> bool:
    decoded = value.made_by("Cast", "DequantizeLinear")
    return bool(value.const or (decoded and all(each.const for each in decoded.inputs if each)))


@rule("Einsum", exact=False)
def einsum_as_dense(node: Node, build: Builder) -> Value | None:
    """Einsum(x, w) = MatMul(x, w) between Reshapes and Transposes, if each axis of the weight is summed or new"""
    if len(node.inputs) != 2 or not build.can("MatMul", node.output.dtype):
        return None
    (terms, result), which = _labels(node), int(_is_weight(node.inputs[1]))
    x, w, own, of_weight = node.inputs[1 - which], node.inputs[which], terms[1 - which], terms[which]
    shape = static_shape(w)
    require(_is_weight(w) and shape and all(shape), "no operand is a weight")
    sizes = dict(zip(of_weight, shape or (), strict=True))
    summed = [label for label in own if label in sizes]
    rows, new = [label for label in own if label not in sizes], [label for label in result if label in sizes]
    is_dense = summed and set(result) == {*rows, *new} and sorted(map(str, summed + new)) == sorted(map(str, sizes))
    require(is_dense, "it is no dense layer, which sums all axes that its operands share, and no others")
    require(x.shape and all(x.dims[own.index(label)] == sizes[label] for label in summed), _UNEQUAL)
    depth, width = (math.prod(sizes[label] for label in group) for group in (summed, new))
    at = own.index(summed[0])
    if len(summed) == len(new) == 1 and result == [*own[:at], *new, *own[at + 1 :]]:  # channels first
        if at == len(own) - 2:
            return build.op("MatMul", _arranged(w, of_weight, new + summed, build), x)
        is_image = at == 1 and x.rank in (4, 5) and x.dtype == dtypes.FLOAT
        if is_image and all(at_least(dim, 1) for dim in x.dims[2:]) and build.can("Conv", x.dtype):
            ones = [1] * (len(own) - 2)
            kernel = build.op("Reshape", _arranged(w, of_weight, new + summed, build), [width, depth, *ones])
            return build.op("Conv", x, kernel, kernel_shape=ones)
    x, w = _arranged(x, own, rows + summed, build), _arranged(w, of_weight, summed + new, build)
    if len(summed) > 1:
        x = build.op("Reshape", x, [*[0] * len(rows), depth])
    if len(of_weight) != 2 or not new:
        w = build.op("Reshape", w, [depth, width])
    y = build.op("MatMul", x, w)
    if len(new) != 1:
        y = build.op("Reshape", y, [*[0] * len(rows), *(sizes[label] for label in new)])
    return _arranged(y, rows + new, result, build)
