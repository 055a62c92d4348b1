"""The worklist driver: offers each node to the rules for its op, until nothing changes."""

from collections.abc import Sequence

import numpy as np

from graphlathe.analysis.sensitivity import forbids_rounding, mark_graph
from graphlathe.ir import Graph, Node, Value, order
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import doomed
from graphlathe.rewrite.insertion import freed_bytes
from graphlathe.rewrite.registry import Rewrite

_MOST_REWRITES_PER_NODE = 100
_SMALL_CHANGE_BYTES = 256
_MOST_GROWTH = 1.01


@np.errstate(all="ignore")  # rules check the numbers that they compute
def rewrite_graph(graph: Graph, context: Context, rules: dict[str, list[Rewrite]]) -> None:
    """With no rules, this replays the graph through the builder."""
    order.sort(graph)
    if rules:
        mark_graph(graph, context.model)
    build = Builder(graph, context)
    build.sweep()
    build.queue(graph.nodes)
    budget = _MOST_REWRITES_PER_NODE * (len(graph.nodes) + 100)
    while node := build.next_node():
        if simpler := build.settle(node, knows_readers=True):
            changes: dict[Value, Value] | None = _changes(node, simpler)
        else:
            changes = _apply_first(rules[node.op], node, build) if node.op in rules else None
        if changes is not None:
            for old, new in changes.items():
                build.replace(old, new)
            if not any(value.users for value in node.outputs):
                build.erase(node)
            for step in build.steps:
                context.fired[step] += 1
            if (budget := budget - 1) < 0:
                raise RuntimeError(f"the rules do not converge: {build.steps} keeps firing on {node}")
        build.steps.clear()
        build.sweep(requeue=changes is not None)


def _changes(node: Node, results: Sequence[Value]) -> dict[Value, Value]:
    return {old: new for old, new in zip(node.outputs, results, strict=False) if old and new}


def _apply_first(rules: Sequence[Rewrite], node: Node, build: Builder) -> dict[Value, Value] | None:
    """What the first rule that fires wants replaced, and by what."""
    may_round = not any(map(forbids_rounding, node.outputs))
    build.begin_rule()
    for rule in rules:
        if may_round or rule.exact:
            assert rule.function is not None
            if result := rule.function(node, build):
                results = [result] if isinstance(result, Value) else list(result)
                changes = build.further | _changes(node, results)
                is_allowed = rule.exact or not any(map(forbids_rounding, build.further))
                # A body's constants only move.
                if is_allowed and results != node.outputs and (node.bodies or not _grows_the_file(changes, build)):
                    build.steps.append(rule.name)
                    return changes
                build.sweep()
            if build.steps or build.further or build.new_constants:
                build.begin_rule()
    return None


def _grows_the_file(changes: dict[Value, Value], build: Builder) -> bool:
    """Whether a rule has made notably more constants than it frees, as by spreading a scalar or copying a weight."""
    results = set(changes.values())
    made = sum(value.const.nbytes for value in build.new_constants if value.const and (value.users or value in results))
    allowed = _SMALL_CHANGE_BYTES + 8 * build.context.options.fold_limit
    if made <= allowed:
        return False
    dead = doomed(changes, results)
    freed = freed_bytes((value for node in dead for value in node.inputs), dead)
    return made > allowed + freed * _MOST_GROWTH
