"""The masks of a spelled-out attention block, and the one mask that Attention needs for them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.matching.arithmetic import orders, same_shape, uniform
from graphlathe.ops.parameters import fill_value
from graphlathe.ops.traits import SHAPE_ONLY
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import Found, Match, Pattern, View

_MOST_MASKINGS = 3
_ABSORBING = {dtypes.FLOAT: -1e12}
"""Filling a score with a number at or below this is as good as adding that number to it. No finite float16 is."""


class Masking(NamedTuple):
    node: Node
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
            options = [(x, Masking(node, mask)) for x, mask in orders(node) if x is not mask]
        else:
            condition, a, b = node.inputs
            fills = ((a, uniform(b), True), (b, uniform(a), False))
            limit = _ABSORBING.get(scores.dtype, -math.inf)
            options = [
                (x, Masking(node, condition, fill, keeps))
                for x, fill, keeps in fills
                if fill is not None and fill <= limit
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
        if node and node.op not in SHAPE_ONLY:
            seen += [operand for operand in node.inputs if operand not in known]
            known.update(node.inputs)
    return has_infinity and has_data


def as_additive(maskings: list[Masking], query: Value, key: Value, build: Builder) -> Value:
    kind = dtypes.to_numpy(query.dtype)
    terms = []
    for _, mask, fill, keeps in reversed(maskings):
        zero, filler = np.zeros((), kind), np.asarray(fill or 0, kind)
        terms.append(mask if fill is None else build.op("Where", mask, *((zero, filler) if keeps else (filler, zero))))
    total = terms[0]
    for term in terms[1:]:
        total = build.op("Add", total, term)
    return build.context.target.attention_mask(build, total, query, key)


def masked(scores: Pattern, maskings: Pattern) -> Pattern:
    """Scores after up to three masks, none included."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        bare, found = peel_masking(value)
        yield Found([masking.node for masking in found], [bare], {"maskings": found})

    return View("masked scores", None, find, scores, maskings=maskings)
