"""From an ONNX skeleton to the IR."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnx import (
    IR_VERSION,
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    ValueInfoProto,
)
from onnx.defs import onnx_opset_version

from graphlathe.errors import InvalidModel
from graphlathe.formats.skeleton import Skeleton, listed_tensors, sparse_parts
from graphlathe.ir import Endpoint, Graph, Model, Node, Tensor, Value, find_operator, order
from graphlathe.ir.attributes import attribute_value
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.operators import standard_domain

OLDEST_IR_VERSION = 3
_IMPLIED_IMPORTS = {"com.microsoft": 1, "com.microsoft.nchwc": 1, "ai.onnx.ml": 5}
"""onnxruntime runs the ops of these domains, at their newest version, in a model that forgot to import them."""


def read_model(skeleton: Skeleton) -> Model:
    proto = skeleton.proto
    if not proto.HasField("graph"):
        raise InvalidModel("the file is not an ONNX model: it has no graph")
    opsets = _opsets(proto.opset_import)
    if not OLDEST_IR_VERSION <= proto.ir_version <= IR_VERSION:
        raise InvalidModel(f"IR version {proto.ir_version} is not supported, only {OLDEST_IR_VERSION} to {IR_VERSION}")
    if not opsets:
        raise InvalidModel("the model imports no opset; the file may be truncated")
    functions = {
        (standard_domain(function.domain), function.name, function.overload): _GraphReader(
            skeleton, Graph(opsets | _opsets(function.opset_import), function)
        ).read_function(function)
        for function in proto.functions
    }
    graph = _GraphReader(skeleton, Graph(opsets, proto.graph)).read_graph(proto.graph)
    if not graph.outputs:
        raise InvalidModel("the graph has no outputs")
    model = Model(proto, graph, functions, proto.ir_version)
    _refuse_recursion(model)
    return model


def read_function(proto: FunctionProto, folder: Path) -> Graph:
    """A function that is in no model, such as the one by which ONNX defines an op."""
    skeleton = Skeleton(ModelProto(ir_version=IR_VERSION), folder / "function", folder, trusted=False)
    return _GraphReader(skeleton, Graph(_opsets(proto.opset_import), proto)).read_function(proto)


def _require_text(*names: str | bytes) -> None:
    for name in names:
        if isinstance(name, bytes):  # how protobuf hands over what is not UTF-8
            raise InvalidModel(f"the name {name!r} is not valid UTF-8")


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {standard_domain(entry.domain): entry.version for entry in imports}
    _require_text(*opsets)
    if opsets.get("", 0) > onnx_opset_version():
        raise InvalidModel(
            f"opset {opsets['']} is not supported: it is newer than {onnx_opset_version()}, the newest that the "
            "installed onnx knows; upgrade Graphlathe and onnx, or export the model at an older opset"
        )
    if invalid := [domain for domain, version in opsets.items() if not 0 <= version < 2**31]:
        raise InvalidModel(f"the version of opset {invalid[0]!r} is out of range")
    return opsets


def _refuse_recursion(model: Model) -> None:
    calls = {
        key: {
            node.operator.function_id for graph in function.with_bodies() for node in graph.nodes if model.callee(node)
        }
        for key, function in model.functions.items()
    }
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        chain = " calls ".join(repr(name) for _, name, _ in reversed(error.args[1]))
        raise InvalidModel(f"functions may not be recursive, but {chain}") from None


class _GraphReader:
    def __init__(self, skeleton: Skeleton, graph: Graph, outer: _GraphReader | None = None) -> None:
        self.skeleton, self.graph, self.outer = skeleton, graph, outer
        self.values: dict[str, Value] = {}
        self.captures: dict[Value, Value] = {}
        """Outer value to the capture that stands for it here."""

    def read_graph(self, proto: GraphProto) -> Graph:
        graph = self.graph
        _require_text(*(info.name for info in proto.output))
        for info in proto.input:
            graph.inputs.append(self.define(info.name))
            graph.inputs[-1].declared = info
        for tensor in proto.initializer:
            self.initializer(tensor.name).stored = self.skeleton.tensor(tensor)
        for sparse in proto.sparse_initializer:
            self.initializer(sparse.values.name).stored = sparse
            for part in sparse_parts(sparse):
                self.skeleton.inline(part)
        if self.skeleton.proto.ir_version < 4:  # these list every weight as an input, and none can be overridden
            graph.inputs = [value for value in graph.inputs if value.stored is None]
        overridable = set(graph.inputs)
        for value in graph.initializers:
            if value not in overridable and isinstance(value.stored, Tensor):
                value.hold(value.stored)
        return self.read_nodes(proto, proto.output)

    def read_function(self, proto: FunctionProto) -> Graph:
        _require_text(proto.domain, proto.name, proto.overload, *proto.output, *proto.attribute)
        self.graph.inputs = [self.define(name) for name in proto.input]
        self.graph.defaults = {default.name: self.attribute(default, []) for default in proto.attribute_proto}
        return self.read_nodes(proto, [ValueInfoProto(name=name) for name in proto.output])

    def read_nodes(self, proto: GraphProto | FunctionProto, outputs: Iterable[ValueInfoProto]) -> Graph:
        graph = self.graph
        # Outputs first: nodes may be out of order.
        nodes = [self.declare(node_proto, position) for position, node_proto in enumerate(proto.node)]
        for node in nodes:
            self.connect(node)
        graph.nodes = dict.fromkeys(nodes)
        graph.outputs = [Endpoint(self.find(info.name, "the graph's output list"), info) for info in outputs]
        for info in proto.value_info:
            if (value := self.values.get(info.name)) and value.declared is None:
                value.declared = info
        order.sort(graph)
        return graph

    def define(self, name: str, producer: Node | None = None) -> Value:
        _require_text(name)
        if not name:
            raise InvalidModel("an input or an initializer has no name")
        if name in self.values:
            raise InvalidModel(f"value {name!r} is defined twice")
        value = self.values[name] = Value(name, producer)
        return value

    def initializer(self, name: str) -> Value:
        value = self.values.get(name) or self.define(name)
        self.graph.initializers[value] = None
        return value

    def find(self, name: str, reader: object) -> Value:
        if (value := self.values.get(name)) is not None:
            return value
        if self.outer is None:
            raise InvalidModel(f"{reader} reads {name!r}, which nothing defines")
        outer = self.outer.find(name, reader)
        value = self.values[name] = self.captures[outer] = Value(name)
        return value

    def declare(self, proto: NodeProto, position: int) -> Node:
        domain, op_type, overload, name = proto.domain, proto.op_type, proto.overload, proto.name
        _require_text(domain, op_type, overload, name)
        if not op_type:
            raise InvalidModel(f"node {name!r} has no op type")
        if domain in _IMPLIED_IMPORTS:
            self.graph.opsets.setdefault(domain, _IMPLIED_IMPORTS[domain])
        version = self.graph.opsets.get(standard_domain(domain))
        if version is None:
            raise InvalidModel(f"{op_type} node {name!r} is of the domain {domain!r}, which the model does not import")
        # Hands off what is tied to devices, or depends on the caller.
        version = None if proto.device_configurations else version
        for attribute in proto.attribute:
            _require_text(attribute.name)
            version = None if attribute.ref_attr_name else version
        node = Node(find_operator(domain, op_type, version, overload), (), {})
        node.name, node.source, node.position = name, proto, position
        node.outputs = [self.define(output, node) if output else ABSENT for output in proto.output]
        return node

    def connect(self, node: Node) -> None:
        assert node.source is not None
        inputs = [self.find(name, node) if name else ABSENT for name in node.source.input]
        bodies: list[_GraphReader] = []
        node.attrs = {attribute.name: self.attribute(attribute, bodies) for attribute in node.source.attribute}
        if bodies:
            captured = list(dict.fromkeys(outer for body in bodies for outer in body.captures))
            for body in bodies:
                body.graph.captures = [body.captures.get(outer) or Value(outer.name) for outer in captured]
            node.bodies = [body.graph for body in bodies]
            inputs += captured
        node.set_inputs(inputs)

    def attribute(self, proto: AttributeProto, bodies: list[_GraphReader]) -> Any:
        def body(graph: GraphProto) -> Graph:
            bodies.append(_GraphReader(self.skeleton, Graph(self.graph.opsets, graph), self))
            return bodies[-1].read_graph(graph)

        kind = AttributeProto.UNDEFINED if proto.ref_attr_name else proto.type
        if kind == AttributeProto.TENSOR:
            return self.skeleton.tensor(proto.t)
        if kind == AttributeProto.GRAPH:
            return body(proto.g)
        if kind == AttributeProto.GRAPHS and proto.graphs:
            return [body(graph) for graph in proto.graphs]
        if kind > AttributeProto.STRINGS:
            for tensor in listed_tensors(proto):
                self.skeleton.inline(tensor)
        return attribute_value(proto)
