"""Dealing a graph's nodes out to ordered parts."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ValueInfoProto, helper

from graphlathe.errors import InvalidModel
from graphlathe.frontends.cut import boundary_info
from graphlathe.ir import Endpoint, Graph, Model, Node, Tensor, Value, dtypes, find_operator, order
from graphlathe.ir.clone import clone_node
from graphlathe.ir.graph import ABSENT
from graphlathe.manifest import Manifest, Part, PartInput, PartOutput
from graphlathe.ops.parameters import static_shape
from graphlathe.ops.traits import SHAPE_ONLY
from graphlathe.passes.dead_code import remove_unused_functions


@dataclass
class Split:
    models: list[Model] = field(default_factory=list)
    manifest: Manifest = field(default_factory=lambda: Manifest(parts=[]))
    duplicated_bytes: int = 0


def split(model: Model, groups: Sequence[Sequence[str]]) -> Split:
    """The model must be inferred and freshly read, so that its names are final, and put out every requested value."""
    graph = model.graph
    requested = [
        [next(e for e in graph.outputs if e.name == name) for name in dict.fromkeys(names)] for names in groups
    ]
    owner: dict[Node, int] = {}
    for index, endpoints in enumerate(requested):
        needed = order.dependencies_first(order.producers(endpoint.value for endpoint in endpoints))
        owner |= {node: index for node in needed if node not in owner and not _is_weight(node.output)}
    shapes = _cross_as_shapes(graph, owner, requested)
    members = [_by_priority([node for node in owner if owner[node] == index]) for index in range(len(groups))]
    reads = [
        dict.fromkeys([*(value for node in nodes for value in node.inputs if value), *(e.value for e in endpoints)])
        for nodes, endpoints in zip(members, requested, strict=True)
    ]
    last_reader = {value: index for index, values in enumerate(reads) for value in values}
    result = Split()
    for index, (nodes, endpoints) in enumerate(zip(members, requested, strict=True)):
        inputs = [value for value in graph.inputs if value in reads[index]]
        inputs += [value for value in reads[index] if value.producer and owner.get(value.producer, index) < index]
        forwarded = [value for node in nodes for value in node.outputs if last_reader.get(value, index) > index]
        wanted = {endpoint.value: endpoint.info for endpoint in endpoints}
        outputs = wanted | {value: boundary_info(value) for value in forwarded if value not in wanted}
        result.models.append(_part(model, nodes, inputs, outputs))

        def wiring(value: Value) -> dict[str, str]:
            return {
                "name": value.name,
                "kind": "shape" if value in shapes else "value",
                "of": shapes.get(value, value).name,
            }

        result.manifest.parts.append(
            Part(
                file=f"part_{index}.onnx",
                inputs=[
                    PartInput.model_validate(
                        wiring(v) | {"source": v.producer and owner[v.producer], "optional": v.stored is not None}
                    )
                    for v in inputs
                ],
                outputs=[
                    PartOutput.model_validate(wiring(v) | {"requested": v in wanted, "forwarded": v in forwarded})
                    for v in outputs
                ],
                release=[value.name for value in dict.fromkeys([*inputs, *outputs]) if last_reader[value] == index],
            )
        )
    copies = Counter(value for values in reads for value in values if _is_weight(value) or value.stored)
    tensors = ((value.const or value.stored, count) for value, count in copies.items())
    result.duplicated_bytes = sum(
        (t.nbytes if isinstance(t, Tensor) else t.ByteSize()) * (n - 1) for t, n in tensors if t
    )
    return result


def _is_weight(value: Value) -> bool:
    return value.const is not None and (value.producer is None or value.producer.op == "Constant")


def _cross_as_shapes(graph: Graph, owner: dict[Node, int], requested: list[list[Endpoint]]) -> dict[Value, Value]:
    """Let a part that reads only the shape of an earlier value read a vector. Returns the value behind each vector."""
    vectors: dict[Value, Value] = {}
    taken = {value.name for value in graph.values()}

    def add(op: str, inputs: list[Value], part: int, like: Node, output: Value | None = None, **attrs: object) -> Value:
        node = Node(find_operator("", op, graph.opset), inputs, attrs)
        node.outputs, node.position, owner[node] = [output or Value()], like.position, part
        node.output.producer = node
        return node.output

    for reader in [node for node in owner if node.op in SHAPE_ONLY]:
        x, part = reader.inputs[0], owner[reader]
        maker = owner.get(x.producer, part) if x.producer else 0  # the first part reads the shapes of model inputs
        needs_data = any(owner.get(user) == part and user.op not in SHAPE_ONLY for user in x.users)
        if maker == part or x.stored or needs_data or any(endpoint.value is x for endpoint in requested[part]):
            continue
        if (sizes := static_shape(x)) is not None:
            vector = Value().hold(Tensor.of(np.array(sizes, np.int64)))
        elif (vector := next((v for v, of in vectors.items() if of is x), ABSENT)) is ABSENT:
            vector = add("Shape", [x], maker, reader)
            vector.name, vector.dtype = f"{x.name}.shape", dtypes.INT64
            while vector.name in taken:
                vector.name += "_"
            vector.declared = helper.make_tensor_value_info(vector.name, dtypes.INT64, [x.rank])
            vectors[vector] = x
        reader.set_inputs(())
        del owner[reader]
        start, end = reader.attr("start") or 0, reader.attr("end")
        if reader.op == "Size":
            add("ReduceProd", [vector], part, reader, reader.output, keepdims=0)
        elif start or end is not None:
            bounds = [
                Value().hold(Tensor.of(np.array([n], np.int64))) for n in (start, 2**63 - 1 if end is None else end)
            ]
            add("Slice", [vector, *bounds], part, reader, reader.output)
        else:
            add("Identity", [vector], part, reader, reader.output)
    return vectors


def _priority(node: Node) -> int:
    text = (
        next((entry.value for entry in node.source.metadata_props if entry.key == "priority"), 0) if node.source else 0
    )
    try:
        return int(text)
    except ValueError:
        raise InvalidModel(f"the priority of {node} must be an integer, not {text!r}") from None


def _by_priority(nodes: list[Node]) -> list[Node]:
    """Of the nodes that could run next, the one with the smallest priority does."""
    ranks = {node: (_priority(node), node.position, index) for index, node in enumerate(nodes)}
    waiting = {node: {producer for producer in order.producers(node.inputs) if producer in ranks} for node in nodes}
    ready = sorted(ranks[node] for node in nodes if not waiting[node])
    ordered = []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)[-1]])
        for user in {user: None for value in node.outputs for user in value.users if user in ranks}:
            waiting[user].remove(node)
            if not waiting[user]:
                heapq.heappush(ready, ranks[user])
    return ordered


def _part(model: Model, nodes: list[Node], inputs: list[Value], outputs: dict[Value, ValueInfoProto]) -> Model:
    whole = model.graph
    graph, values = Graph(whole.opsets, whole.source), {ABSENT: ABSENT}
    made = {value for node in nodes for value in node.outputs}
    declared = {endpoint.value: endpoint.info for endpoint in whole.outputs}
    for value in (*inputs, *(value for node in nodes for value in node.inputs), *outputs):
        if value not in values and value not in made:
            values[value] = copy = Value(value.name)
            copy.stored = value.stored if value.stored is not None or value in inputs else value.const
            copy.const = None if value in inputs else value.const
            if copy.stored is not None:
                graph.initializers[copy] = None
    for value in inputs:
        values[value].declared = declared.get(value) or boundary_info(value) if value.producer else value.declared
        graph.inputs.append(values[value])
    for position, node in enumerate(nodes):
        graph.nodes[clone := clone_node(node, values, whole.opsets)] = None
        clone.position = position
    graph.outputs = [Endpoint(values[value], info) for value, info in outputs.items()]
    part = replace(model, graph=graph, functions=dict(model.functions))
    remove_unused_functions(part, [])
    return part
