"""Exact identities around QuantizeLinear and DequantizeLinear, which keep their places around all other ops."""

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import any_of, op, var, weight
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
scale = weight("scale")
_SAFE_SCALES = 1e-30, 1e30


def _parameters(node: Node) -> object:
    return [value.const for value in node.inputs[1:]], node.attr("axis"), node.attr("block_size")


@rule(
    op.QuantizeLinear(op.DequantizeLinear(op.QuantizeLinear(var("x"), ...).named("q"), scale, ...).named("real"), ...),
    shared=True,
)
def remove_repeated_quantization(build: Builder, node: Node, q: Value, real: Value, scale: Value) -> Value:
    """Quantize(Dequantize(q)) = q, for a q that was just quantized, and equal scales and zero points"""
    is_known = all(value.const for value in node.inputs[1:])
    require(is_known and _parameters(node) == _parameters(real.maker), "their scales or zero points differ")
    is_narrow = q.dtype == node.output.dtype and q.dtype in dtypes.INTEGERS and dtypes.bits(q.dtype) <= 16
    require(
        is_narrow and scale.dtype == real.dtype == dtypes.FLOAT and not node.attr("precision"),
        "a level may round to another",
    )
    sizes = np.abs(scale.tensor.array())
    require(((sizes > _SAFE_SCALES[0]) & (sizes < _SAFE_SCALES[1])).all(), "a scale is extreme")
    return q


@rule(any_of([*VIEW, "Transpose"], op.DequantizeLinear(weight("q"), scale, ...).named("real"), ...))
def move_stored_integers(build: Builder, node: Node, q: Value, scale: Value, real: Value) -> Value | None:
    """Transpose(Dequantize(w)) = Dequantize(Transpose(w)) for a stored w, and likewise for Reshape"""
    require(
        len(q.users) == 1 and not q.shared and q.dtype in dtypes.NATIVE, "the weight is packed or has other readers"
    )
    require(all(value.const for value in node.inputs[1:]), "the new shape is computed")
    is_per_axis = scale.tensor.size > 1
    require(
        not real.maker.attr("block_size") and (node.op == "Transpose" or not is_per_axis), "its scales would move too"
    )
    moved = build.compute(node, [value.const for value in (q, *node.inputs[1:])])
    axis = {"axis": (perm_of(node) or []).index(axis_of(real.maker) or 0)} if is_per_axis else {}
    return build.like(real.maker, build.const(moved), **axis) if moved else None
