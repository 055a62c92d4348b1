"""Counting what a model holds, as it would be written."""

import math
from collections import Counter

from onnx import AttributeProto

from graphlathe.ir.graph import Endpoint, Graph, Model, Value
from graphlathe.ir.tensor import SMALL_BYTES, Tensor


def copied_endpoints(graph: Graph) -> list[Endpoint]:
    """The endpoints whose value cannot take their name, because it has another that must stay."""
    names: dict[Value, str | None] = {value: value.name for value in graph.inputs}
    names |= dict.fromkeys(graph.captures)  # a body may not return an outer value directly
    endpoints = graph.endpoints
    for endpoint in sorted(endpoints, key=lambda endpoint: endpoint.name != endpoint.value.name):
        names.setdefault(endpoint.value, endpoint.name)
    return list({e.name: e for e in endpoints if names[e.value] != e.name}.values())


def is_cheap_to_repeat(value: Value) -> bool:
    """Whether a copied endpoint is written as a second constant. Any other costs an Identity."""
    return value.const is not None and value.const.nbytes < SMALL_BYTES


def count_ops(model: Model) -> Counter[str]:
    """Leaves out Constant nodes, includes bodies, and counts a function call as the nodes inside it."""
    counted: dict[Graph, Counter[str]] = {}

    def count(graph: Graph) -> Counter[str]:
        if graph not in counted:
            total = Counter("Identity" for e in copied_endpoints(graph) if not is_cheap_to_repeat(e.value))
            total.update(node.operator.op_type for node in graph.nodes if not model.callee(node))
            for node in graph.nodes:
                if node.bodies or not node.operator.schema:
                    for inner in filter(None, [model.callee(node), *node.bodies]):
                        total.update(count(inner))
            del total["Constant"]
            counted[graph] = total
        return counted[graph]

    return count(model.graph)


def count_parameters(model: Model) -> int:
    def size(data: object) -> int:
        if isinstance(data, AttributeProto):
            return math.prod(data.sparse_tensor.values.dims) if data.HasField("sparse_tensor") else 0
        return data.size if isinstance(data, Tensor) else len(data) if isinstance(data, tuple) else 1

    total = 0
    for graph in model.graphs():
        for value in graph.initializers:
            if stored := value.stored:
                total += stored.size if isinstance(stored, Tensor) else math.prod(stored.values.dims)
        total += sum(size(data) for node in graph.nodes if node.op == "Constant" for data in node.attrs.values())
    return total
