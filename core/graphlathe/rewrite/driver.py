"""The worklist driver: offers each node to the rules for its op, until nothing changes."""

from collections.abc import Sequence

import numpy as np

from graphlathe.analysis.sensitivity import QUANTIZED, mark_graph
from graphlathe.ir import Graph, Node, Value, order
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import doomed
from graphlathe.rewrite.insertion import freed_bytes
from graphlathe.rewrite.registry import Rewrite

_MOST_REWRITES_PER_NODE = 100
_SMALL_CHANGE_BYTES = 256
_MOST_GROWTH = 1.01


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
        simpler = build.settle(node, knows_readers=True)
        changes = _changes(node, simpler) if simpler else _apply_first(rules.get(node.op, ()), node, build)
        if changes is not None:
            for old, new in changes.items():
                build.replace(old, new)
            if not any(value.users for value in node.outputs):
                build.erase(node)
            context.fired.update(build.steps)
            if (budget := budget - 1) < 0:
                raise RuntimeError(f"the rules do not converge: {build.steps} keeps firing on {node}")
        build.steps.clear()
        build.sweep(requeue=changes is not None)


def _changes(node: Node, results: Sequence[Value]) -> dict[Value, Value]:
    return {old: new for old, new in zip(node.outputs, results, strict=False) if old and new}


def _apply_first(rules: Sequence[Rewrite], node: Node, build: Builder) -> dict[Value, Value] | None:
    """What the first rule that fires wants replaced, and by what."""
    for rule in rules:
        if not rule.exact and any(value.sensitivity & QUANTIZED for value in node.outputs):
            continue
        assert rule.function is not None
        build.further, build.new_constants = {}, []
        with np.errstate(all="ignore"):  # rules check the numbers that they compute
            result = rule.function(node, build)
        results = [result] if isinstance(result, Value) else list(result or ())
        if result and results != node.outputs:
            changes = build.further | _changes(node, results)
            if node.bodies or not _grows_the_file(changes, build):  # a body's constants only move
                build.steps.append(rule.name)
                return changes
            build.sweep()
        build.steps.clear()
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
