"""The ops of the domain `ai.graphlathe`, which read and write state."""

from graphlathe.ir import Graph, Model

DOMAIN, KERNEL_DOMAIN, VERSION = "ai.graphlathe", "ai.graphlathe.kernel", 1


def holds_effects(graph: Graph, model: Model) -> bool:
    """Whether these ops occur in a graph, its bodies or the functions it calls."""
    nodes = [node for inner in graph.with_bodies() for node in inner.nodes if not node.operator.schema]
    callees = {callee for node in nodes if (callee := model.callee(node))}
    return any(node.operator.domain == DOMAIN for node in nodes) or any(holds_effects(c, model) for c in callees)
