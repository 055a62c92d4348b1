"""A new order of the channels, folded into the weights that read them."""

import numpy as np

from graphlathe.ir import Array, Node, Value
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
_BETWEEN = ("Add", "Div", "Mul", "Sub", "Transpose")
_FURTHEST = 6


@rule("Conv", exact=False)
def fold_channel_order_into_conv(node: Node, build: Builder) -> Value | None:
    """Conv(Gather(x, order), w) = Conv(x, w in the inverse order), also across Transposes, scales and shifts"""
    value, weight, axis, between = node.inputs[0], node.inputs[1], 1, list[tuple[Node, int]]()
    while (step := value.made_for_one_by(*_BETWEEN)) and len(between) < _FURTHEST:
        data = [operand for operand in step.inputs if not operand.const]
        if len(data) != 1 or not value.rank or data[0].rank != value.rank:
            return None
        between.insert(0, (step, axis))
        value, axis = data[0], (perm_of(step) or [])[axis] if step.op == "Transpose" else axis
    gather = value.made_for_one_by("Gather")
    if not (gather and gather.inputs[1].const and gather.inputs[1].rank == 1 and axis_of(gather) == axis):
        return None
    x, indices = gather.inputs[0], gather.inputs[1].tensor.array()
    count = len(indices)
    is_shuffle = count and x.dims[axis:][:1] == (count,) and len(set((indices % count).tolist())) == count
    require(is_shuffle and node.inputs[0].dims[1:2] == (count,), "the Gather drops or repeats channels")
    require(node.attr("group") == 1, "the Conv has groups")
    require(may_rewrite(build, weight, [node]), "the weight is computed, or has other readers")
    inverse = np.argsort(indices % count)
    for step, place in between:
        from_end = place - len(x.dims)
        x = build.like(step, *(_reordered(each, inverse, from_end) if each.const else x for each in step.inputs))
    return build.like(node, x, weight.tensor.array().take(inverse, 1))


def _reordered(constant: Value, order: Array, axis: int) -> Value | Array:
    array = constant.tensor.array()
    return array.take(order, axis) if array.ndim >= -axis and array.shape[axis] > 1 else constant
