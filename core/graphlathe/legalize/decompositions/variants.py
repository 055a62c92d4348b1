"""Other ways to write the plainest ops, for a runtime that fails on one of them or on what it fuses that into."""

import math

import numpy as np

from graphlathe.ir import Node, dtypes
from graphlathe.legalize.decomposer import Decomposer, Decompositions, rank_of
from graphlathe.ops.parameters import scalar
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()


@decomposition("MatMul")
def vector_as_matrix(node: Node, build: Decomposer) -> Replacement:
    a, b = node.inputs
    if rank_of(b) == 1:
        return build.op("Squeeze", build.like(node, a, build.op("Unsqueeze", b, [1])), [-1])
    require(rank_of(a) == 1, "no operand is a vector")
    return build.op("Squeeze", build.like(node, build.op("Unsqueeze", a, [0])), [-2])


@decomposition("Add Div Equal Greater Less Mul Pow Sub Where")
def equal_ranks(node: Node, build: Decomposer) -> Replacement:
    """A runtime with a layout of its own may line up a shorter operand with the wrong axes."""
    rank = max(map(rank_of, node.inputs))
    require(any(0 < rank_of(value) < rank for value in node.inputs), "its operands have one rank")
    missing = [list(range(rank - rank_of(value))) for value in node.inputs]
    return build.like(
        node, *(build.op("Unsqueeze", v, n) if n else v for v, n in zip(node.inputs, missing, strict=True))
    )


@decomposition("Mul")
def product_as_quotient(node: Node, build: Decomposer) -> Replacement:
    """Only a power of two has an exact reciprocal."""
    for x, factor in (node.inputs, node.inputs[::-1]):
        number = scalar(factor) if x.dtype in dtypes.FLOATS and not factor.dims else None
        if number and abs(math.frexp(number)[0]) == 0.5 and 2**-14 <= abs(number) <= 2**14:
            return build.op("Div", x, 1 / number)
    return None


@decomposition("Add Sub")
def with_the_other_sign(node: Node, build: Decomposer) -> Replacement:
    a, b = node.inputs[:: -1 if node.op == "Add" and node.inputs[0].const else 1]
    require(a.dtype in dtypes.FLOATS | dtypes.SIGNED, "its type has no sign")
    return build.op("Sub" if node.op == "Add" else "Add", a, build.op("Neg", b))


@decomposition("Erf")
def mirrored(node: Node, build: Decomposer) -> Replacement:
    """That hides a Gelu from a runtime which would approximate it."""
    return build.op("Neg", build.like(node, build.op("Neg", node.inputs[0])))


@decomposition("And Or")
def logic_as_arithmetic(node: Node, build: Decomposer) -> Replacement:
    a, b = (
        build.const(v.const.array().astype(np.float32)) if v.const else build.op("Cast", v, to=dtypes.FLOAT)
        for v in node.inputs
    )
    return build.op("Greater", build.op("Mul" if node.op == "And" else "Add", a, b), 0.5)
