"""Einsums that simpler ops can do."""

from graphlathe.ir import Node, Value
from graphlathe.matching.views import transposed
from graphlathe.matching.weights import may_rewrite
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()


@rule("Einsum", exact=False)
def einsum_as_matmul(node: Node, build: Builder) -> Value | None:
    """Einsum("…ij,…jk->…ik") = MatMul, and an Einsum that only permutes = Transpose"""
    operands, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    terms = operands.split(",")
    if not arrow or not all(term.isalpha() and len(set(term)) == len(term) for term in (*terms, result)):
        raise Mismatch("its equation is implicit, or has an ellipsis or a diagonal")
    if len(terms) == 1:
        is_permutation = sorted(terms[0]) == sorted(result)
        return transposed(build, node.inputs[0], [terms[0].index(axis) for axis in result]) if is_permutation else None
    if len(terms) != 2 or min(map(len, terms)) < 2 or not build.can("MatMul", node.output.dtype):
        return None
    (left, right), (a, b) = terms, node.inputs
    summed = left[-1]
    order = list(range(len(right)))
    if b.const and summed in right and result and may_rewrite(build, b, [node]):  # a weight is laid out ahead
        order = sorted(range(len(right)), key=lambda axis: (result[:-1] + summed + result[-1]).find(right[axis]))
        right = "".join(right[axis] for axis in order)
    is_product = left[-1] == right[-2] and result == left[:-1] + right[-1] and left[:-2].endswith(right[:-2])
    # Einsum would broadcast a summed axis of size 1, and MatMul does not.
    sums_alike = bool(a.shape and b.shape) and a.dims[-1] == b.dims[order[-2]]
    require(is_product and left[-1] not in result, "it is no plain product of matrices")
    require(sums_alike, "its summed axes are not proven equal")
    return build.op("MatMul", a, transposed(build, b, order))
