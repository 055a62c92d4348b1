"""Assignments in place, which exporters spell as a ScatterND with an index for every element."""

import numpy as np

from graphlathe.ir import Node, Value
from graphlathe.matching.indices import grid_lines
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet

rule = RuleSet()


def _assigned(node: Node | None) -> tuple[int, list[int]] | None:
    """The one axis of which a ScatterND assigns only some places, and those."""
    if node is None or node.attr("reduction") not in (None, "none") or not (lines := grid_lines(node.inputs[1])):
        return None
    sizes = node.inputs[0].dims
    partial = [
        axis
        for axis, line in enumerate(lines[: len(sizes)])
        if line != list(range(len(line))) or len(line) != sizes[axis]
    ]
    if len(partial) != 1 or not isinstance(size := sizes[partial[0]], int):
        return None
    line = lines[partial[0]]
    return (partial[0], line) if len(set(line)) == len(line) and min(line) >= 0 and max(line) < size else None


@rule("ScatterND")
def scatter_as_concat(node: Node, build: Builder) -> Value | None:
    """ScatterND(x, a stretch of one axis, y) = Concat(what lies before it, y, what lies after it)"""
    (data, _, updates), assigned = node.inputs, _assigned(node)
    if assigned is None or not build.can("Split", data.dtype):
        raise Mismatch("it does not plainly assign some places on one axis")
    axis, line = assigned
    if line != list(range(line[0], line[-1] + 1)):
        raise Mismatch("the places are no unbroken stretch")
    sizes = [line[0], len(line), data.dims[axis] - line[-1] - 1]
    if sizes[0] != 0 and sizes[2] != 0:
        before, _, after = build.multi("Split", 3, data, axis=axis, split=sizes)
        return build.op("Concat", before, updates, after, axis=axis)
    start, end = (0, line[0]) if line[0] else (len(line), data.dims[axis])
    rest = build.op("Slice", data, starts=[start], ends=[end], axes=[axis])
    return build.op("Concat", *((rest, updates) if line[0] else (updates, rest)), axis=axis)


@rule("ScatterND")
def scatters_as_gather(node: Node, build: Builder) -> Value | None:
    """ScatterND(ScatterND(x, i, a), j, b) = Gather(Concat(a, b)), if i and j share out one axis"""
    inner = node.inputs[0].made_for_one_by("ScatterND")
    if not (inner and (first := _assigned(inner)) and (second := _assigned(node)) and first[0] == second[0]):
        return None
    axis, places = first[0], first[1] + second[1]
    if len(set(places)) != len(places) or len(places) != node.output.dims[axis]:
        raise Mismatch("the two do not share out the axis")
    return build.op(
        "Gather", build.op("Concat", inner.inputs[2], node.inputs[2], axis=axis), np.argsort(places), axis=axis
    )
