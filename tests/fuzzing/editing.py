"""Small edits of a ModelProto."""

import json

import onnx
from onnx import helper

WITH_TUPLES = "is optimized with its values passed through tuples"
"""A doc string. onnxruntime cannot run tuples, so the model without them is the reference."""


def copied(proto):
    return onnx.load_from_string(proto.SerializeToString())


def set_options(proto, options):
    """They travel in the model, so that shrinking keeps them."""
    helper.set_model_props(proto, {"options": json.dumps(options)})


def options_of(proto):
    return json.loads(proto.metadata_props[0].value) if proto.metadata_props else {}


def names(graph):
    return [name for node in graph.node for name in node.output if name]


def with_outputs(proto, outputs):
    result = copied(proto)
    del result.graph.output[:]
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    return result


def out_of_bodies(proto):
    """The model with each If whose branches are equal replaced by that branch."""

    def flat(nodes):
        for node in nodes:
            body = node.attribute[0].g if node.op_type == "If" else None
            if body and body.node == node.attribute[1].g.node and not body.initializer:
                yield from flat(body.node)
                for inner, outer in zip(body.output, node.output, strict=True):
                    if inner.name != outer:
                        yield helper.make_node("Identity", [inner.name], [outer])
            else:
                yield node

    result = copied(proto)
    del result.graph.node[:]
    result.graph.node.extend(flat(proto.graph.node))
    return result


def without_dead_code(proto):
    def read_by(node):
        inner = [a.g for a in node.attribute if a.HasField("g")]
        return [*node.input, *(name for body in inner for n in body.node for name in read_by(n))]

    graph, needed = proto.graph, {info.name for info in proto.graph.output}
    for node in reversed(list(graph.node)):
        needed.update(read_by(node)) if needed.intersection(node.output) else graph.node.remove(node)
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in needed]:
        graph.initializer.remove(tensor)
    return proto


def through_tuples(proto):
    """Each node's first input goes into a nested tuple, beside the first of the node before, and comes out again."""
    result, domain, earlier = copied(proto), "ai.graphlathe", []
    result.opset_import.add(domain=domain, version=1)
    del result.graph.node[:]
    for k, node in enumerate(copied(proto).graph.node):
        if node.input and node.input[0]:
            result.graph.node.extend(
                [
                    helper.make_node("MakeTuple", [*earlier, node.input[0]], [f"in{k}"], domain=domain),
                    helper.make_node("MakeTuple", [f"in{k}", *earlier], [f"out{k}"], domain=domain),
                    helper.make_node("TupleGetItem", [f"out{k}"], [f"back{k}"], domain=domain, index=0),
                    helper.make_node("TupleGetItem", [f"back{k}"], [f"item{k}"], domain=domain, index=len(earlier)),
                ]
            )
            earlier, node.input[0] = [node.input[0]], f"item{k}"
        result.graph.node.append(node)
    return result
