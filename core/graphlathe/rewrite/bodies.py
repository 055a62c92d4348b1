"""Writing a new body, and the node that runs it."""

from collections.abc import Iterable, Sequence
from typing import Any

from onnx import GraphProto, ValueInfoProto

from graphlathe.analysis.control_flow import pass_facts
from graphlathe.ir import Endpoint, Graph, Node, Value, order
from graphlathe.ir.declarations import store_type
from graphlathe.rewrite.builder import Builder


class Body:
    def __init__(self, outer: Builder, name: str, captured: Iterable[Value] = ()) -> None:
        """The bodies of one node must capture the same values, and so name them from the start."""
        self._graph = Graph(outer.graph.opsets, GraphProto(name=name))
        self._captures: dict[Value, Value] = {}
        self.build = Builder(self._graph, outer.context)
        for value in captured:
            self.capture(value)

    @property
    def captured(self) -> list[Value]:
        """The trailing inputs of its node."""
        return list(self._captures)

    def capture(self, outer: Value) -> Value:
        if outer and outer not in self._captures:
            self._captures[outer] = inner = Value(outer.name)
            pass_facts(outer, inner)
            self._graph.captures.append(inner)
        return self._captures.get(outer, outer)

    def row_of(self, scanned: Value) -> Value:
        """A new input, which is one slice along the first axis of an input of a Scan."""
        row = Value(f"row {len(self._graph.inputs)}")
        row.dtype, row.shape = scanned.dtype, scanned.dims[1:]
        row.declared = _declaration(row.name, row)
        self._graph.inputs.append(row)
        return row

    def closed(self, results: Sequence[Value]) -> Graph:
        self._graph.outputs = [Endpoint(value, _declaration(f"result {n}", value)) for n, value in enumerate(results)]
        self.build.sweep()
        order.sort(self._graph)
        return self._graph


def with_bodies(build: Builder, op: str, inputs: Sequence[Value], outputs: int, **attrs: Any) -> Sequence[Value]:
    """`inputs` ends with what the bodies capture."""
    node = Node(build.operator(op), inputs, attrs)
    node.bodies = [value for value in attrs.values() if isinstance(value, Graph)]
    node.outputs = [Value("", node) for _ in range(outputs)]
    return build.insert(node)


def _declaration(name: str, value: Value) -> ValueInfoProto:
    info = ValueInfoProto(name=name)
    store_type(info.type, value, lambda _: "")
    return info
