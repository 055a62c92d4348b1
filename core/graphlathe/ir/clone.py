"""Copying graphs, and binding a function's attributes while doing so."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from onnx import AttributeProto

from graphlathe.ir import order
from graphlathe.ir.graph import ABSENT, Endpoint, Graph, Model, Node, Value
from graphlathe.ir.operators import find_operator

Bindings = Mapping[str, Any]


def clone_graph(graph: Graph, bindings: Bindings | None = None) -> Graph:
    """A copy of a sorted graph, without what was inferred. Attributes that refer to a caller's take `bindings`."""
    values = {ABSENT: ABSENT}
    for value in (*graph.inputs, *graph.captures, *graph.initializers):
        values[value] = copy = _namesake(value, None)
        if value in graph.initializers:
            copy.stored, copy.const, copy.dtype, copy.shape = value.stored, value.const, value.dtype, value.shape
    nodes = [clone_node(node, values, graph.opsets, bindings) for node in graph.nodes]
    return Graph(
        graph.opsets,
        graph.source,
        [values[value] for value in graph.inputs],
        [values[value] for value in graph.captures],
        {values[value]: None for value in graph.initializers},
        dict.fromkeys(nodes),
        [Endpoint(values[endpoint.value], endpoint.info) for endpoint in graph.outputs],
        [Endpoint(values[endpoint.value], endpoint.info) for endpoint in graph.kept],
        graph.sensitivity,
        defaults=graph.defaults,
    )


def clone_node(
    node: Node, values: dict[Value, Value], opsets: dict[str, int], bindings: Bindings | None = None
) -> Node:
    """A copy that reads what `values` maps its inputs to. Its outputs are added to `values`."""
    bodies = {body: clone_graph(body, bindings) for body in node.bodies}
    operator, attrs = node.operator, {}
    for name, value in node.attrs.items():
        if isinstance(value, Graph | list):
            value = bodies[value] if isinstance(value, Graph) else [bodies[body] for body in value]
        elif bindings is not None and isinstance(value, AttributeProto) and value.ref_attr_name:
            operator = find_operator(operator.domain, operator.op_type, opsets[operator.domain], operator.overload)
            value = bindings.get(value.ref_attr_name)
        if value is not None:
            attrs[name] = value
    copy = Node(operator, [values[value] for value in node.inputs], attrs)
    copy.name, copy.source, copy.position, copy.bodies = node.name, node.source, node.position, list(bodies.values())
    copy.outputs = [_namesake(value, copy) if value else ABSENT for value in node.outputs]
    values.update(zip(node.outputs, copy.outputs, strict=True))
    return copy


def _namesake(value: Value, producer: Node | None) -> Value:
    copy = Value(value.name, producer)
    copy.declared = value.declared
    return copy


def instantiate(function: Graph, call: Node) -> Graph | None:
    """A function's body as one call sees it. None if the call passes a graph, whose captures have no place in it."""
    bindings = function.defaults | call.attrs
    if any(isinstance(value, Graph | list) for value in bindings.values()):
        return None
    return clone_graph(function, bindings)


def clone_model(model: Model) -> Model:
    """A copy that later passes can change freely. It shares the weights, and has to be inferred again."""

    def clone(outer: Graph) -> Graph:
        for graph in outer.with_bodies():
            order.sort(graph)
        copied, opsets = clone_graph(outer), dict(outer.opsets)
        for graph in copied.with_bodies():
            graph.opsets = opsets
            for value in graph.inputs:
                value.declared = deepcopy(value.declared)
            for endpoint in graph.outputs:
                endpoint.info = deepcopy(endpoint.info)
        return copied

    functions = {key: clone(function) for key, function in model.functions.items()}
    return Model(model.source, clone(model.graph), functions, model.ir_version)
