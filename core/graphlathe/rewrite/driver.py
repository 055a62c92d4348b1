"""The worklist driver: offers each node to the rules for its op, until nothing changes."""

from collections.abc import Sequence

from graphlathe.analysis.sensitivity import QUANTIZED, mark_graph
from graphlathe.ir import Graph, Node, Value, order
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.registry import Rewrite

_MOST_REWRITES_PER_NODE = 100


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
        replacement = build.settle(node, knows_readers=True) or _apply_first(rules.get(node.op, ()), node, build)
        if replacement:
            for old, new in zip(node.outputs, replacement, strict=False):
                if old and new:
                    build.replace(old, new)
            if node in graph.nodes and not any(value.users for value in node.outputs):
                build.erase(node)
            context.fired.update(build.steps)
            if (budget := budget - 1) < 0:
                raise RuntimeError(f"the rules do not converge: {build.steps} keeps firing on {node}")
        build.steps.clear()
        build.sweep(requeue=bool(replacement))


def _apply_first(rules: Sequence[Rewrite], node: Node, build: Builder) -> Sequence[Value] | None:
    for rule in rules:
        if not rule.exact and any(value.sensitivity & QUANTIZED for value in node.outputs):
            continue
        assert rule.function is not None
        result = rule.function(node, build)
        if result:
            replacement = [result] if isinstance(result, Value) else result
            if list(replacement) != node.outputs:
                build.steps.append(rule.name)
                return replacement
        build.steps.clear()
    return None
