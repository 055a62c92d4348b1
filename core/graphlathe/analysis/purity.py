"""Which nodes are understood well enough to be removed, merged, moved or folded."""

from graphlathe.ir import Model, Node
from graphlathe.ops.traits import RANDOM


def may_be_training(node: Node) -> bool:
    op = node.operator.key
    if op == "Dropout" and (mode := node.operand("training_mode")):
        return mode.const is None or bool(mode.const.array().any())
    if op == "BatchNormalization":
        return bool(node.attr("training_mode")) or any(node.outputs[1:])
    return False


def _with_inner_nodes(node: Node, model: Model) -> list[Node]:
    nodes, seen = [node], set()
    for outer in nodes:
        for graph in (*outer.bodies, model.callee(outer)):
            if graph is not None and graph not in seen:
                seen.add(graph)
                nodes += graph.nodes
    return nodes


def is_understood(node: Node, model: Model) -> bool:
    """Whether the node surely does nothing but compute its outputs."""
    if node.operator.schema and not node.bodies:
        return True
    return all(inner.operator.schema or model.callee(inner) for inner in _with_inner_nodes(node, model))


def is_pure(node: Node, model: Model) -> bool:
    """Whether, in addition, equal inputs give equal outputs."""
    if node.operator.schema and not node.bodies:
        return not _varies(node)
    return is_understood(node, model) and not any(map(_varies, _with_inner_nodes(node, model)))


def holds_kept_values(node: Node) -> bool:
    """Whether a value in the node's bodies, at any depth, must stay."""
    return any(graph.kept for body in node.bodies for graph in body.with_bodies())


def _varies(node: Node) -> bool:
    return node.operator.key in RANDOM or may_be_training(node)
