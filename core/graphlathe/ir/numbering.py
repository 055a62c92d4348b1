"""A numbering of a graph's values that depends on its structure alone, and the name-free key that follows from it."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from onnx import ValueInfoProto

from graphlathe.ir import order
from graphlathe.ir.attributes import attribute_key
from graphlathe.ir.declarations import declared_shape
from graphlathe.ir.graph import ABSENT, Graph, Node, Value
from graphlathe.ir.tensor import Tensor


class Numbering:
    """0 is an absent value and the inputs are 1 to n. All else is numbered as a dependency-first walk meets it.

    Bodies share the numbers: a capture has the number of the value it stands for.
    """

    def __init__(self, graph: Graph) -> None:
        self.ids: dict[Value, int] = {ABSENT: 0}
        self.values: list[Value] = []
        """The value that each number from 1 on was given to."""
        self.nodes: dict[Graph, list[Node]] = {}
        self.constants: dict[Graph, list[Value]] = {}
        self._number(graph, ())

    def _take(self, value: Value) -> None:
        if value not in self.ids:
            self.values.append(value)
            self.ids[value] = len(self.values)

    def _number(self, graph: Graph, captured: Sequence[Value]) -> None:
        self.ids.update({capture: self.ids[outer] for capture, outer in zip(graph.captures, captured, strict=False)})
        for value in (*graph.inputs, *graph.captures):
            self._take(value)
        results = [endpoint.value for endpoint in graph.endpoints]
        self.nodes[graph] = nodes = list(order.dependencies_first([*order.producers(results), *graph.nodes]))
        for node in nodes:
            for value in node.inputs:
                self._take(value)
            for body in node.bodies:
                self._number(body, node.captured)
            for value in node.outputs:
                self._take(value)
        for value in (*results, *graph.initializers):
            self._take(value)
        self.constants[graph] = sorted(graph.initializers, key=self.ids.__getitem__)

    def all_nodes(self) -> Iterator[Node]:
        return (node for nodes in self.nodes.values() for node in nodes)

    def reorder(self) -> None:
        """Put nodes and constants in the order of their numbers, so that equal graphs are also laid out alike."""
        for graph, nodes in self.nodes.items():
            graph.nodes, graph.initializers = dict.fromkeys(nodes), dict.fromkeys(self.constants[graph])
            for position, node in enumerate(nodes):
                node.position = position
        for value in self.ids:
            value.users = dict(sorted(value.users.items(), key=lambda user: user[0].position))

    def structure(self, graph: Graph) -> Hashable:
        """Equal for graphs that differ in names alone."""
        ids = self.ids

        def attribute(value: Any) -> Hashable:
            if isinstance(value, Graph | list):
                return tuple(map(self.structure, value if isinstance(value, list) else [value]))
            return attribute_key(value)

        return (
            tuple((ids[value], _outline(value.declared)) for value in graph.inputs),
            tuple(ids[value] for value in graph.captures),
            tuple((ids[value], _content(value)) for value in self.constants[graph]),
            tuple(
                (
                    node.operator,
                    tuple((name, attribute(value)) for name, value in node.attrs.items()),
                    tuple(ids[value] for value in node.inputs),
                    tuple(ids[value] for value in node.outputs),
                )
                for node in self.nodes[graph]
            ),
            tuple((ids[endpoint.value], _outline(endpoint.info)) for endpoint in graph.outputs),
            tuple(ids[endpoint.value] for endpoint in graph.kept),
        )


def _content(value: Value) -> Hashable:
    stored = value.stored
    return stored if stored is None or isinstance(stored, Tensor) else stored.SerializeToString(deterministic=True)


def _outline(declared: ValueInfoProto | None) -> Hashable:
    """A declared type without its names. Runtimes go by it for a loop's counter, and after zero trips."""
    if declared is None:
        return None
    dims = declared_shape(declared.type)
    return declared.type.tensor_type.elem_type, dims is not None and tuple(
        d if isinstance(d, int) else None for d in dims
    )


def structure_of(graph: Graph) -> Hashable:
    return Numbering(graph).structure(graph)
