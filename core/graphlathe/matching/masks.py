"""The masks of a spelled-out attention block, and the one mask that Attention needs for them."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import orders, uniform
from graphlathe.ops.parameters import fill_value
from graphlathe.ops.traits import BOUNDED, MOVEMENT, SHAPE_ONLY, TAKES_WEIGHTS, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import Found, Match, Pattern, View

_MOST_MASKINGS = 3
_PRODUCTS = ("MatMul", "com.microsoft::FusedMatMul")
_ABSORBING = {dtypes.FLOAT: -1e12}
"""Filling a score with a number at or below this is as good as adding that number to it. No finite float16 is."""


class Masking(NamedTuple):
    node: Node
    mask: Value
    fill: float | None = None
    """For a boolean mask, what replaces a score. Otherwise the mask is added."""
    keeps: bool = True
    """The truth value at which a score is kept."""


def regrouping(value: Value) -> Node | None:
    """The view that made a value by merging or parting the batch and the heads alone."""
    view = value.made_for_one_by(*VIEW)
    before, after = view.inputs[0].dims if view else (), value.dims
    return view if {len(before), len(after)} == {3, 4} and before[-2:] == after[-2:] else None


def _is_scores(value: Value, reach: int = 7) -> bool:
    node = regrouping(value) or value.made_for_one_by("Add", "Cast", "Div", "Mul", "Where", *_PRODUCTS)
    return bool(node and reach) and (
        value.maker.op in _PRODUCTS or any(_is_scores(v, reach - 1) for v in value.maker.inputs)
    )


def _readings(node: Node) -> list[tuple[Value, Masking]]:
    if node.op == "Add":
        return [(x, Masking(node, mask)) for x, mask in orders(node) if x is not mask]
    condition, a, b = node.inputs
    fills, limit = ((a, uniform(b), True), (b, uniform(a), False)), _ABSORBING.get(a.dtype, -math.inf)
    return [
        (x, Masking(node, condition, fill, keeps)) for x, fill, keeps in fills if fill is not None and fill <= limit
    ]


def _peeled(scores: Value, nodes: list[Node], maskings: list[Masking]) -> Iterator[Found]:
    """Each way to read a value as masked scores, those with the most masks first."""
    if view := regrouping(scores):
        yield from _peeled(view.inputs[0], [*nodes, view], maskings)
    elif (node := scores.made_for_one_by("Add", "Where")) and len(maskings) < _MOST_MASKINGS:
        for x, masking in _readings(node):
            if masking.mask.shape is not None and _is_scores(x):
                yield from _peeled(x, [*nodes, node], [*maskings, masking])
        return
    yield Found(nodes, [scores], {"maskings": maskings})


def may_empty_a_row(maskings: list[Masking]) -> bool:
    """Whether data decides where -∞ stands. A row of nothing else is NaN when spelled out, and zeros in Attention."""
    masks = [masking.mask for masking in maskings]
    has_infinity = any(masking.fill == -math.inf for masking in maskings)
    for value in _sources(
        masks, lambda v: v.dtype in dtypes.FLOATS and not v.made_by(*BOUNDED, *TAKES_WEIGHTS - MOVEMENT)
    ):
        numbers = (
            value.const.array() if value.const else fill_value(value.maker) if value.made_by("ConstantOfShape") else 0
        )
        has_infinity |= bool(value.made_by("Log")) or (
            value.dtype in dtypes.FLOATS and bool(np.isneginf(numbers).any())
        )
    sources = _sources(masks, lambda value: not value.made_by(*SHAPE_ONLY)) if has_infinity else ()
    return any(value.producer is None and value.const is None for value in sources)


def _sources(values: list[Value], is_passed: Callable[[Value], bool]) -> Iterator[Value]:
    """The values and what they are computed from, as far as the walk may pass."""
    seen, pending = set(values), list(values)
    for value in pending:
        yield value
        for operand in value.producer.inputs if value.producer and is_passed(value) else ():
            if operand and operand not in seen:
                seen.add(operand)
                pending.append(operand)


def as_additive(
    maskings: list[Masking], dtype: int, build: Builder, arranged: Callable[[Value, Value], Value]
) -> Value:
    """One mask that does what all do in turn. `arranged` gives each the axes that the op takes."""
    kind, total = dtypes.to_numpy(dtype), ABSENT
    for node, given, fill, keeps in reversed(maskings):
        mask = arranged(given, node.output)
        if fill is None:
            total = build.op("Add", total, mask) if total else mask
        else:
            sides = total or np.zeros((), kind), np.asarray(fill, kind)
            total = build.op("Where", mask, *(sides if keeps else sides[::-1]))
    return total


def masked(scores: Pattern, maskings: Pattern) -> Pattern:
    """Scores after up to three masks, none included."""
    return View("masked scores", None, lambda value, _: _peeled(value, [], []), scores, maskings=maskings)


def regrouped(inner: Pattern) -> Pattern:
    """A value, perhaps with its batch and its heads merged or parted."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        view = regrouping(value)
        yield Found([view], view.inputs[:1]) if view else Found([], [value])

    return View("attention weights", None, find, inner)
