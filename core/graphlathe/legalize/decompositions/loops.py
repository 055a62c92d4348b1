"""Loops of a fixed length, as their body repeated."""

import math
from collections.abc import Sequence

import numpy as np

from graphlathe.analysis.purity import holds_kept_values, is_pure
from graphlathe.ir import Node, Value
from graphlathe.ir.declarations import declared_shape
from graphlathe.legalize.decomposer import Decomposer, Decompositions, rank_of, static_size
from graphlathe.ops.parameters import scalar
from graphlathe.rewrite.rule import Replacement, require
from graphlathe.rewrite.splicing import inline

decomposition = Decompositions()
MOST_UNROLLED_NODES = 20_000


def stacked(rows: Sequence[Value], axis: int, build: Decomposer) -> Value:
    return build.op("Concat", *(build.op("Unsqueeze", row, [axis]) for row in rows), axis=axis)


def _most_trips(node: Node, build: Decomposer) -> int:
    require(is_pure(node, build.context.model), "its body is random, or has unknown ops")
    require(not holds_kept_values(node), "a value in its body must be kept")
    return MOST_UNROLLED_NODES // (1 + sum(len(graph.nodes) for graph in node.bodies[0].with_bodies()))


def _trip(node: Node, number: int, inputs: Sequence[Value], build: Decomposer) -> list[Value]:
    return inline(node.bodies[0], inputs, node.captured, build, f"{node.name or node.op.lower()}/{number}/")


def _known(value: Value) -> float:
    number = scalar(value)
    require(number is not None, "its number of trips depends on the inputs")
    return number or 0


def _as_declared(number: int, formal: Value, build: Decomposer) -> Value:
    """A body takes its counter and its condition as scalars or as vectors of one."""
    rank = len((formal.declared and declared_shape(formal.declared.type)) or ())
    return build.const(np.full([1] * rank, number))


@decomposition("Loop")
def unrolled_loop(node: Node, build: Decomposer) -> Replacement:
    """The condition may be computed, as long as it folds to a constant on each trip."""
    limit, condition, *state = node.operands
    most, count = _most_trips(node, build), _known(limit) if limit else math.inf
    counter, flag = node.bodies[0].inputs[:2]
    rows: list[list[Value]] = []
    while len(rows) < count and (not condition or _known(condition)):
        require(len(rows) < most, "it is too long to unroll")
        inputs = [_as_declared(len(rows), counter, build), _as_declared(True, flag, build), *state]
        condition, *results = _trip(node, len(rows), inputs, build)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    require(rows or len(state) == len(node.outputs), "it never runs, so the shapes of its scan outputs are open")
    return [*state, *(stacked(column, 0, build) for column in zip(*rows, strict=True))]


@decomposition("Scan")
def unrolled_scan(node: Node, build: Decomposer) -> Replacement:
    require(node.operator.since >= 9, "the first Scan has a batch axis")
    carried = len(node.operands) - node.attr("num_scan_inputs")
    state, scanned = node.operands[:carried], node.operands[carried:]

    def setting(name: str, index: int) -> int:
        return int(node.attrs[name][index]) if node.attr(name) else 0

    axes = [setting("scan_input_axes", index) % rank_of(x) for index, x in enumerate(scanned)]
    fixed = [(x, axis) for x, axis in zip(scanned, axes, strict=True) if isinstance(x.dims[axis], int)]
    count = static_size(*require(fixed, "its length is not fixed")[0])
    require(0 < count <= _most_trips(node, build), "it is empty, or too long to unroll")
    rows = []
    for trip in range(count):
        places = (count - 1 - trip if setting("scan_input_directions", n) else trip for n in range(len(scanned)))
        slices = [
            build.op("Gather", x, np.array(place), axis=axis)
            for x, place, axis in zip(scanned, places, axes, strict=True)
        ]
        results = _trip(node, trip, [*state, *slices], build)
        state = results[:carried]
        rows.append(results[carried:])
    return state + [
        stacked(column[:: -1 if setting("scan_output_directions", n) else 1], setting("scan_output_axes", n), build)
        for n, column in enumerate(zip(*rows, strict=True))
    ]
