"""From the IR to an ONNX skeleton."""

from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import Message
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from graphlathe.formats.naming import Namer, Scope
from graphlathe.ir import Graph, Model, Node, Tensor, Value, order
from graphlathe.ir.attributes import store_attribute
from graphlathe.ir.census import is_cheap_to_repeat
from graphlathe.ir.operators import standard_domain
from graphlathe.ir.tensor import SMALL_BYTES

GRAPH_CONTENT = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
TENSOR_CONTENT: tuple[str, ...] = ("dims", "external_data", "data_location", "raw_data")
TENSOR_CONTENT += tuple(f"{kind}_data" for kind in ("float", "double", "int32", "int64", "uint64"))


def copy_fields(target: Message, source: Message, leave_out: tuple[str, ...]) -> None:
    for field, value in source.ListFields():
        if field.name in leave_out:
            continue
        if hasattr(value, "extend"):
            getattr(target, field.name).extend(value)
        elif isinstance(value, Message):
            getattr(target, field.name).CopyFrom(value)
        else:  # text that is not UTF-8 arrives as bytes
            is_text = field.type == field.TYPE_STRING and isinstance(value, bytes)
            setattr(target, field.name, value.decode(errors="replace") if is_text else value)


class Encoder:
    """Builds the message. `place` decides what becomes of each large tensor's bytes."""

    def __init__(
        self, model: Model, place: Callable[[TensorProto, Tensor], None], *, has_external_data: bool = False
    ) -> None:
        self.model, self.place, self.has_external_data = model, place, has_external_data
        self.namer = Namer(model)

    def encode(self) -> ModelProto:
        model, proto = self.model, ModelProto()
        copy_fields(proto, model.source, ("graph", "functions", "opset_import"))
        proto.ir_version = model.ir_version
        spellings = {standard_domain(entry.domain): entry.domain for entry in model.source.opset_import}
        for domain, version in model.graph.opsets.items():
            proto.opset_import.add(domain=spellings.get(domain, domain), version=version)
        self.graph(proto.graph, model.graph, {}, set())
        for function in model.functions.values():
            self.function(proto.functions.add(), function)
        return proto

    def graph(self, proto: GraphProto, graph: Graph, captures: Mapping[Value, str], outer: set[str]) -> None:
        scope = self.namer.scope(graph, captures, outer)
        copy_fields(proto, graph.source, GRAPH_CONTENT)
        proto.name = proto.name or "graph"
        for value in graph.inputs:
            self.declare(proto.input.add(), value.declared, scope.names[value])
        self.content(proto, graph, scope)
        for endpoint in graph.outputs:
            self.declare(proto.output.add(), endpoint.info, scope.endpoints[endpoint.name])

    def function(self, proto: FunctionProto, graph: Graph) -> None:
        scope = self.namer.scope(graph, {}, set())
        copy_fields(proto, graph.source, (*GRAPH_CONTENT, "opset_import"))
        used = {node.operator.domain for inner in graph.with_bodies() for node in inner.nodes} | {""}
        for domain, version in graph.opsets.items():
            if domain in used:
                proto.opset_import.add(domain=domain, version=version)
        proto.input.extend(scope.names[value] for value in graph.inputs)
        self.content(proto, graph, scope)
        proto.output.extend(scope.endpoints[endpoint.name] for endpoint in graph.outputs)

    def content(self, proto: GraphProto | FunctionProto, graph: Graph, scope: Scope) -> None:
        names = scope.names
        for value in graph.initializers:
            self.initializer(proto, graph, value, names[value])
        for endpoint in scope.copies:
            if is_cheap_to_repeat(endpoint.value):
                self.initializer(proto, graph, endpoint.value, scope.endpoints[endpoint.name])
        order.sort(graph)
        node_names: set[str] = set()
        for node in graph.nodes:
            self.node(proto.node.add(), node, scope, node.name and self.namer.claim(node.name, node_names))
        for endpoint in scope.copies:
            if not is_cheap_to_repeat(endpoint.value):
                proto.node.add(
                    op_type="Identity", input=[names[endpoint.value]], output=[scope.endpoints[endpoint.name]]
                )
        declared_elsewhere = {*graph.inputs, *graph.captures} if isinstance(proto, GraphProto) else set()
        outputs = {scope.endpoints[endpoint.name] for endpoint in graph.outputs if isinstance(proto, GraphProto)}
        for value in graph.values():
            is_input = value in declared_elsewhere or (value.stored is not None and self.model.ir_version < 4)
            if value.declared is not None and not is_input and names[value] not in outputs:
                self.declare(proto.value_info.add(), value.declared, names[value])

    @staticmethod
    def declare(proto: ValueInfoProto, declared: ValueInfoProto | None, name: str) -> None:
        if declared is not None:
            proto.CopyFrom(declared)
        proto.name = name

    def initializer(self, proto: GraphProto | FunctionProto, graph: Graph, value: Value, name: str) -> None:
        stored = value.stored or value.const
        assert stored is not None
        is_old = self.model.ir_version < 4  # initializers must be inputs, which only the main graph can afford
        if isinstance(proto, FunctionProto) or (is_old and graph is not self.model.graph):
            attribute = proto.node.add(op_type="Constant", output=[name]).attribute.add()
            if isinstance(stored, SparseTensorProto):
                attribute.CopyFrom(helper.make_attribute("sparse_value", stored))
            else:
                self.attribute(attribute, "value", stored)
        elif isinstance(stored, SparseTensorProto):
            proto.sparse_initializer.append(stored)
            proto.sparse_initializer[-1].values.name = name
        else:
            self.tensor(proto.initializer.add(), stored, name)
            if is_old:
                declared = value.declared or helper.make_tensor_value_info(name, stored.dtype, stored.shape)
                self.declare(proto.input.add(), declared, name)

    def node(self, proto: NodeProto, node: Node, scope: Scope, name: str) -> None:
        names, operator, source = scope.names, node.operator, node.source
        proto.op_type = operator.op_type
        proto.input.extend([names[value] for value in node.operands])
        proto.output.extend([names[value] for value in node.outputs])
        for field, text in (("name", name), ("domain", operator.domain), ("overload", operator.overload)):
            if text:
                setattr(proto, field, text)
        docs = {}
        if source is not None:
            docs = {attribute.name: attribute.doc_string for attribute in source.attribute if attribute.doc_string}
            if source.doc_string or source.metadata_props or source.device_configurations:
                copy_fields(proto, source, ("input", "output", "name", "op_type", "domain", "overload", "attribute"))
        captured = [names[value] for value in node.captured] if node.bodies else []
        for key, value in node.attrs.items():
            attribute = proto.attribute.add()
            if isinstance(value, Graph | list):
                attribute.name = key
                attribute.type = AttributeProto.GRAPH if isinstance(value, Graph) else AttributeProto.GRAPHS
                for body in value if isinstance(value, list) else [value]:
                    target = attribute.g if body is value else attribute.graphs.add()
                    self.graph(target, body, dict(zip(body.captures, captured, strict=True)), scope.taken)
            else:
                self.attribute(attribute, key, value)
            if key in docs:
                attribute.doc_string = docs[key]

    def attribute(self, proto: AttributeProto, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            proto.name, proto.type = name, AttributeProto.TENSOR
            self.tensor(proto.t, value, None, is_weight=name == "value")
        else:
            store_attribute(proto, name, value)

    def tensor(self, proto: TensorProto, tensor: Tensor, name: str | None, *, is_weight: bool = True) -> None:
        source, data = tensor.source, tensor.data
        is_small = isinstance(data, list) or tensor.nbytes < SMALL_BYTES
        is_small |= not is_weight and self.has_external_data  # an op may not find its own attribute there
        was_inline = source is not None and source.data_location != TensorProto.EXTERNAL
        if source is not None and was_inline and (is_small or source.ByteSize() < tensor.nbytes):
            proto.CopyFrom(source)  # its varints may be much shorter than raw bytes
        else:
            if source is not None:
                copy_fields(proto, source, TENSOR_CONTENT)
            proto.data_type = tensor.dtype
            proto.dims.extend(tensor.shape)
            if isinstance(data, list):
                proto.string_data.extend(data)
            elif is_small:
                proto.raw_data = bytes(tensor.raw())
            else:
                self.place(proto, tensor)
        if name is not None:
            proto.name = name
