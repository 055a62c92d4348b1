"""The masks of a spelled-out attention block, and the one mask that onnxruntime's Attention needs for them."""

import math
from typing import NamedTuple

import numpy as np

from graphlathe.analysis.numpy_ops import fill_value
from graphlathe.analysis.parameters import scalar
from graphlathe.ir import Array, Value, dtypes
from graphlathe.rewrite.builder import Builder
from graphlathe.rules.patterns import orders, same_shape, uniform

_MOST_MASKINGS = 3
_ABSORBING = {dtypes.FLOAT: -1e12}
"""Filling a score with a number at or below this is as good as adding that number to it. No finite float16 is."""


class Masking(NamedTuple):
    mask: Value
    fill: float | None = None
    """For a boolean mask, what replaces a score. Otherwise the mask is added."""
    keeps: bool = True
    """The truth value at which a score is kept."""


def _leads_to_product(value: Value, reach: int = 5) -> bool:
    node = value.made_for_one_by("Add", "Div", "MatMul", "Mul", "Where")
    return (
        node is not None
        and reach > 0
        and (node.op == "MatMul" or any(_leads_to_product(v, reach - 1) for v in node.inputs))
    )


def peel_masking(scores: Value) -> tuple[Value, list[Masking]]:
    maskings: list[Masking] = []
    while (node := scores.made_for_one_by("Add", "Where")) and len(maskings) < _MOST_MASKINGS:
        if node.op == "Add":
            options = [(x, Masking(mask)) for x, mask in orders(node) if x is not mask]
        else:
            condition, a, b = node.inputs
            fills = ((a, uniform(b), True), (b, uniform(a), False))
            limit = _ABSORBING.get(scores.dtype, -math.inf)
            options = [
                (x, Masking(condition, fill, keeps)) for x, fill, keeps in fills if fill is not None and fill <= limit
            ]
        found = next(
            (
                o
                for o in options
                if same_shape(o[0], scores) and o[1].mask.shape is not None and _leads_to_product(o[0])
            ),
            None,
        )
        # A fill replaces what was added before it, which adding cannot do.
        if found is None or any(masking.fill is not None for masking in maskings):
            break
        scores = found[0]
        maskings.append(found[1])
    return scores, maskings


def may_empty_a_row(maskings: list[Masking]) -> bool:
    """Whether data decides where -∞ stands. A row of nothing else is NaN when spelled out, and zeros in Attention."""
    has_infinity = any(masking.fill == -math.inf for masking in maskings)
    has_data, seen = False, [masking.mask for masking in maskings]
    known = set(seen)
    for value in seen:
        node = value.producer
        if value.dtype in dtypes.FLOATS and (value.const or value.made_by("ConstantOfShape")):
            numbers = value.const.array() if value.const else fill_value(node) if node else np.zeros(0)
            has_infinity |= bool(np.isneginf(numbers).any())
        has_infinity |= bool(value.made_by("Log"))
        has_data |= node is None and value.const is None and bool(value)
        if node and node.op not in ("Shape", "Size"):
            seen += [operand for operand in node.inputs if operand not in known]
            known.update(node.inputs)
    return has_infinity and has_data


def _above_lowest(numbers: Array) -> Array:
    lowest = np.finfo(numbers.dtype).min
    return np.where(numbers == lowest, np.nextafter(lowest, lowest.dtype.type(0)), numbers)


def as_additive(maskings: list[Masking], query: Value, key: Value, build: Builder) -> Value:
    """onnxruntime takes the type's lowest value for -∞, where the spelled-out block averages a row that has nothing
    else. The next value above it behaves. It also wants the last two axes in full."""
    kind = dtypes.to_numpy(query.dtype)
    terms = []
    for mask, fill, keeps in reversed(maskings):
        zero, filler = np.zeros((), kind), np.asarray(fill or 0, kind)
        terms.append(mask if fill is None else build.op("Where", mask, *((zero, filler) if keeps else (filler, zero))))
    total = terms[0]
    for term in terms[1:]:
        total = build.op("Add", total, term)
    choice = total.made_by("Where")
    if total.const and total.const.size < build.context.options.fold_limit:
        total = build.const(_above_lowest(total.const.array()))
    elif choice and all(scalar(value) is not None for value in choice.inputs[1:]):
        total = build.op(
            "Where", choice.inputs[0], *(_above_lowest(v.const.array()) for v in choice.inputs[1:] if v.const)
        )
    else:
        lowest = np.asarray(np.finfo(kind).min)
        total = build.op("Where", build.op("Equal", total, lowest), _above_lowest(lowest), total)
    if (total.shape or ())[-2:] == tuple((value.shape or ())[2] for value in (query, key)):
        return total
    lengths = [build.op("Shape", value, start=2, end=3) for value in (query, key)]
    return build.op("Expand", total, build.op("Concat", *lengths, axis=0))
