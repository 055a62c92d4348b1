"""Small edits of a ModelProto."""

import json

import onnx
from onnx import TensorProto, helper, numpy_helper

WITH_TUPLES = "is optimized with its values passed through tuples"
"""A doc string. onnxruntime cannot run tuples, so the model without them is the reference."""
IN_BFLOAT16 = "is optimized with bfloat16 in place of float"
"""A doc string too. onnxruntime has few kernels for that type, so such models run `widened`."""


def copied(proto):
    return onnx.load_from_string(proto.SerializeToString())


def as_text(proto):
    """Without the options, and without the numbers of the weights, which are slow to print."""
    result = copied(proto)
    result.ClearField("metadata_props")
    for tensor in result.graph.initializer:
        tensor.ClearField("raw_data")
    return onnx.printer.to_text(result)


def set_options(proto, options):
    """They travel in the model, so that shrinking keeps them."""
    helper.set_model_props(proto, {"options": json.dumps(options)})


def options_of(proto):
    return json.loads(proto.metadata_props[0].value) if proto.metadata_props else {}


def names(graph):
    return [name for node in graph.node for name in node.output if name]


def graphs_in(graph):
    """The graph or function itself, and all its bodies."""
    yield graph
    for body in (a.g for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from graphs_in(body)


def nodes_in(proto):
    return [node for outer in (proto.graph, *proto.functions) for graph in graphs_in(outer) for node in graph.node]


def rename(graph, old, new):
    """Everywhere but among the graph's own inputs and outputs."""
    for inner in graphs_in(graph):
        for listed in (listed for node in inner.node for listed in (node.input, node.output)):
            listed[:] = [new if name == old else name for name in listed]
        for info in (*inner.value_info, *(() if inner is graph else inner.output)):
            info.name = new if info.name == old else info.name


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


def _retyped(proto, old, new):
    """All but the Casts. Also returns the graphs and functions, in which those are."""
    result = copied(proto)
    graphs = [graph for outer in (result.graph, *result.functions) for graph in graphs_in(outer)]
    attributes = [attribute for node in nodes_in(result) for attribute in node.attribute]
    tensors = [*(a.t for a in attributes), *(t for graph in graphs for t in getattr(graph, "initializer", ()))]
    for tensor in (tensor for tensor in tensors if tensor.data_type == old):
        array = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(new))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for info in (info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)):
        for kind in () if isinstance(info, str) else (info.type, info.type.sequence_type.elem_type):
            if kind.tensor_type.elem_type == old:
                kind.tensor_type.elem_type = new
    return result, graphs


def _target_of(node):
    return next((attribute for attribute in node.attribute if attribute.name == "to"), onnx.AttributeProto())


def in_bfloat16(proto):
    result, _ = _retyped(proto, TensorProto.FLOAT, TensorProto.BFLOAT16)
    for target in map(_target_of, nodes_in(result)):
        target.i = TensorProto.BFLOAT16 if target.i == TensorProto.FLOAT else target.i
    return result


def widened(proto):
    """With float in place of bfloat16. A Cast to bfloat16 still rounds."""
    result, graphs = _retyped(proto, TensorProto.BFLOAT16, TensorProto.FLOAT)
    for graph in graphs:
        for index, node in reversed(list(enumerate(graph.node))):
            if _target_of(node).i == TensorProto.BFLOAT16:
                name, node.output[0] = node.output[0], f"{node.output[0]}~narrow"
                graph.node.insert(index + 1, helper.make_node("Cast", node.output, [name], to=TensorProto.FLOAT))
    return result
