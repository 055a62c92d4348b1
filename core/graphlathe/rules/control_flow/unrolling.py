"""Loops with a constant trip count, as their body repeated."""

from collections.abc import Iterable, Sequence

import numpy as np

from graphlathe.analysis.purity import holds_kept_values, is_pure
from graphlathe.ir import Graph, Node, Value, dtypes, order
from graphlathe.matching.bodies import carried_values, origin
from graphlathe.ops.parameters import scalar
from graphlathe.ops.traits import QUANTIZATION_MARK
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require
from graphlathe.rewrite.splicing import inline

rule = RuleSet()

_SEQUENCES_IN_SIGHT = ("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
_MOST_TRIPS = 64
_MOST_UNROLLED_NODES = 4096


def _constant_trips(node: Node) -> int | None:
    [body], (trips, go) = node.bodies, node.operands[:2]
    count, starts, goes_on = scalar(trips), scalar(go) if go else True, body.outputs[0].value
    if starts == 0 or (count is not None and count <= 0):
        return 0
    never_breaks = count == 1 or origin(goes_on) is body.inputs[1] or scalar(goes_on)
    return int(count) if count is not None and starts and never_breaks else None


def _reads_only_scalars(body: Graph) -> bool:
    """Whether scalars can stand for the counter and the condition, which a body may also declare as vectors."""
    (counter, condition), end = body.inputs[:2], body.outputs[0]
    is_handed_on = all(user in (end, end.value.producer) for user in condition.users)
    return (counter.shape == () or not counter.users) and (condition.shape == () or is_handed_on)


def _trip_count(node: Node, build: Builder) -> int:
    """How often a Loop runs. That must be constant, and its body must be fit to repeat."""
    [body], count = node.bodies, _constant_trips(node)
    if count is None:
        raise Mismatch("its number of trips is not constant")
    require(is_pure(node, build.context.model) and not holds_kept_values(node), "it is not pure, or holds a kept value")
    if count == 0:
        require(len(node.outputs) == len(carried_values(node)), "the runtime makes up its empty scan output's shape")
        return 0
    require(count <= _MOST_TRIPS and count * len(body.nodes) <= _MOST_UNROLLED_NODES, "it is too long")
    require(_reads_only_scalars(body), "its body reads the counter or the condition as a vector")
    copies_marks = count > 1 and any(n.op in QUANTIZATION_MARK for graph in body.with_bodies() for n in graph.nodes)
    require(not copies_marks, "its quantizers would be copied")
    return count


def _unrolled(node: Node, trips: int, build: Builder) -> list[Value]:
    [body], state = node.bodies, node.operands[2:]
    rows: list[Sequence[Value]] = []
    for trip in range(trips):
        inputs = [build.const(trip, dtypes.INT64), build.const(np.array(True)), *state]
        results = inline(body, inputs, node.captured, build, f"{node.name or 'loop'}/{trip}/")[1:]
        state = results[: len(state)]
        rows.append([build.op("Unsqueeze", value, axes=[0]) for value in results[len(state) :]])
    return state + [
        build.op("Concat", *column, axis=0) if trips > 1 else column[0] for column in zip(*rows, strict=True)
    ]


@rule("Loop")
def unroll_small_loops(node: Node, build: Builder) -> list[Value] | None:
    """A Loop with a constant trip count = its body repeated, if that comes to fewer nodes"""
    results = _unrolled(node, _trip_count(node, build), build)
    inputs = set(node.inputs)
    made = order.dependencies_first(order.producers(value for value in results if value not in inputs), inputs)
    if all(value.made_by(*_SEQUENCES_IN_SIGHT) for value in inputs if value.container):  # their ops are done ahead
        made = {inner: None for inner in made if not inner.op.startswith("Sequence")}
    return results if _size(made) < _size([node]) else None


def _size(nodes: Iterable[Node]) -> int:
    return sum((node.op != "Constant") + sum(_size(body.nodes) for body in node.bodies) for node in nodes)


@rule("Loop", default=False)
def unroll_loops(node: Node, build: Builder) -> list[Value] | None:
    """A Loop of up to 64 constant trips = its body repeated, however many nodes that takes"""
    return _unrolled(node, _trip_count(node, build), build)
