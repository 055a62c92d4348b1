"""Walks over a graph. None of them recurses, so a chain may be as deep as it likes."""

from collections.abc import Container, Iterable
from operator import attrgetter

from graphlathe.errors import InvalidModel
from graphlathe.ir.graph import Graph, Node, Value


def dependencies_first(roots: Iterable[Node], stop: Container[Value] = ()) -> dict[Node, None]:
    """The roots and all they depend on short of `stop`, each node after those it reads from."""
    done: dict[Node, None] = {}
    open_nodes: set[Node] = set()
    for root in roots:
        for value in root.inputs:
            if value.producer is not None and value.producer not in done:
                break
        else:  # the usual case: it is in order already
            done[root] = None
            continue
        stack = [root]
        while stack:
            node = stack[-1]
            waiting = [
                producer
                for value in node.inputs
                if (producer := value.producer) is not None and producer not in done and value not in stop
            ]
            if not waiting:
                done[stack.pop()] = None
            elif node in open_nodes:
                raise InvalidModel(f"the graph has a cycle through {node}")
            else:
                open_nodes.add(node)
                stack += reversed(waiting)
    return done


def producers(values: Iterable[Value]) -> list[Node]:
    return [value.producer for value in values if value.producer is not None]


def sort(graph: Graph) -> None:
    """Put the nodes in an order of execution, moving as few as need be."""
    graph.nodes = dependencies_first(sorted(graph.nodes, key=attrgetter("position")))
    for position, node in enumerate(graph.nodes):
        node.position = position
