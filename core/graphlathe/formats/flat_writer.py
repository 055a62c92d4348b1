"""From the IR to flat JSON."""

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from onnx import AttributeProto, SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from graphlathe.formats.encoder import GRAPH_CONTENT, TENSOR_CONTENT, copy_fields
from graphlathe.ir import Graph, Model, Node, Tensor, Value, dtypes
from graphlathe.ir.attributes import store_attribute
from graphlathe.ir.numbering import Numbering
from graphlathe.ir.tensor import SMALL_BYTES

Json = dict[str, Any]
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def flat_json(model: Model, input_mask: list[bool], output_mask: list[bool]) -> Iterator[bytes]:
    """The text in pieces, with one line for each constant, expr and var. The model must be as it was read."""
    writer = _Writer(model.graph)
    body = writer.body(model.graph)
    notes = _notes(model.source, ("ir_version", "opset_import", "graph", "functions"))
    if graph_notes := _rest(model.graph.source, ("name", *GRAPH_CONTENT)):
        notes.setdefault("extra", {})["graph"] = graph_notes
    document: Json = {
        "version": 1,
        "ir_version": model.ir_version,
        "opsets": model.graph.opsets,
        **{key: body[key] for key in ("name", "inputs", "constants", "exprs", "outputs") if key in body},
        "input_mask": input_mask,
        "output_mask": output_mask,
        "functions": [_function(key, function) for key, function in model.functions.items()],
        "vars": writer.vars(),
        "metadata": {},
        **notes,
    }
    for index, (key, value) in enumerate(document.items()):
        yield f'{"," if index else "{"}\n  "{key}": '.encode()
        if key in ("constants", "exprs", "functions", "vars") and value:
            is_map = isinstance(value, dict)
            for place, entry in enumerate(value):
                line = f'"{entry}": {_dumps(value[entry])}' if is_map else _dumps(entry)
                yield f"{',' if place else '[{'[is_map]}\n    {line}".encode()
            yield b"\n  }" if is_map else b"\n  ]"
        else:
            yield _dumps(value).encode()
    yield b"\n}\n"


def _dumps(value: Any) -> str:
    """Large tensors stay on disk until their line is written."""

    def encoded(tensor: Tensor) -> str:
        assert not isinstance(tensor.data, list)
        return base64.b64encode(tensor.raw()).decode()

    return json.dumps(value, allow_nan=False, default=encoded)


def _rest(source: Message, modelled: tuple[str, ...]) -> Json:
    rest = type(source)()
    copy_fields(rest, source, modelled)
    return MessageToDict(rest, preserving_proto_field_name=True)


def _notes(source: Any, modelled: tuple[str, ...]) -> Json:
    """The name, doc string and metadata of a message, and all else that flat JSON has no field for."""
    if source is None:
        return {}
    extra = _rest(source, modelled)
    notes = {key: extra.pop(key, "") for key in ("name", "doc_string")}
    metadata = {entry.get("key", ""): entry.get("value", "") for entry in extra.pop("metadata_props", ())}
    return {key: value for key, value in (notes | {"metadata": metadata, "extra": extra}).items() if value}


def _function(key: tuple[str, str, str], function: Graph) -> Json:
    writer, source = _Writer(function), function.source
    attributes: Json = dict.fromkeys(getattr(source, "attribute", ()))
    attributes |= {name: writer.attribute(name, value) for name, value in function.defaults.items()}
    opsets = {entry.domain: entry.version for entry in getattr(source, "opset_import", ())}
    header = {"domain": key[0], "overload": key[2], "opsets": opsets, "attributes": attributes}
    return header | writer.body(function) | {"vars": writer.vars()}


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.numbering = Numbering(graph)
        self.ids = self.numbering.ids

    def body(self, graph: Graph) -> Json:
        modelled = (*GRAPH_CONTENT, "domain", "overload", "opset_import", "attribute", "attribute_proto")
        return _notes(graph.source, modelled) | {
            "inputs": [self.ids[value] for value in graph.inputs],
            "constants": [{"id": self.ids[value]} | _stored(value) for value in self.numbering.constants[graph]],
            "exprs": [self.expr(node) for node in self.numbering.nodes[graph]],
            "outputs": [self.ids[endpoint.value] for endpoint in graph.outputs],
        }

    def vars(self) -> Json:
        declared = {endpoint.value: endpoint.info for graph in self.numbering.nodes for endpoint in graph.outputs}
        described = {}
        for number, value in enumerate(self.numbering.values, 1):
            info = declared.get(value) if value.producer or value.declared is None else value.declared
            info = info or value.declared
            described[str(number)] = {"name": value.name} | _notes(info, ("name", "type"))
            if info and info.HasField("type"):
                described[str(number)]["type"] = _type(info.type)
        return described

    def expr(self, node: Node) -> Json:
        operator = node.operator
        docs = {attribute.name: attribute.doc_string for attribute in node.source.attribute} if node.source else {}
        attributes = {name: self.attribute(name, value) for name, value in node.attrs.items()}
        for name in filter(docs.get, attributes):
            attributes[name]["doc_string"] = docs[name]
        return {
            "op": operator.op_type,
            "domain": operator.domain,
            **({"overload": operator.overload} if operator.overload else {}),
            "attributes": attributes,
            "inputs": [self.ids[value] for value in node.operands],
            "outputs": [self.ids[value] for value in node.outputs],
        } | _notes(node.source, ("op_type", "domain", "overload", "attribute", "input", "output"))

    def attribute(self, name: str, value: Any) -> Json:
        if isinstance(value, Tensor):
            return {"type": "tensor", "value": _tensor(value)}
        if isinstance(value, Graph | list):
            bodies = [self.body(graph) for graph in value] if isinstance(value, list) else self.body(value)
            return {"type": "graphs" if isinstance(value, list) else "graph", "value": bodies}
        store_attribute(proto := AttributeProto(), name, value)
        kind = AttributeProto.AttributeType.Name(proto.type).lower()
        if proto.ref_attr_name:
            return {"type": kind, "ref": proto.ref_attr_name}
        content = helper.get_attribute_value(proto)
        return {"type": kind, "value": list(map(_item, content)) if isinstance(content, list) else _item(content)}


def _item(item: Any) -> Any:
    if isinstance(item, float):
        return item if math.isfinite(item) else _NON_FINITE[str(item)]
    if isinstance(item, bytes):
        try:
            return item.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(item).decode()}
    if isinstance(item, TensorProto):
        return _tensor(_from_proto(item))
    if isinstance(item, SparseTensorProto):
        return _item(item.values) | {"indices": _item(item.indices), "dense_shape": list(item.dims)}
    return _type(item) if isinstance(item, TypeProto) else item


def _from_proto(proto: TensorProto) -> Tensor:
    is_text = proto.data_type == dtypes.STRING
    tensor = Tensor.of(
        np.array(list(proto.string_data), object).reshape(proto.dims) if is_text else numpy_helper.to_array(proto)
    )
    tensor.source = proto
    return tensor


def _stored(value: Value) -> Json:
    described: Json = _tensor(value.stored) if isinstance(value.stored, Tensor) else _item(value.stored)
    described.pop("name", None)  # `vars` has it
    return described


def _tensor(tensor: Tensor) -> Json:
    data: Any = tensor
    if isinstance(tensor.data, list):
        data = list(map(_item, tensor.data))
    elif tensor.dtype in dtypes.NATIVE and tensor.nbytes < SMALL_BYTES:
        array = tensor.array().reshape(-1)
        if array.dtype.kind != "f":
            data = array.tolist()
        elif not np.isnan(array).any():  # a NaN has more bits than its name tells
            data = [_item(float(str(number))) for number in array]
    header = {"dtype": dtypes.NAMES[tensor.dtype], "shape": list(tensor.shape), "data": data}
    return header | _notes(tensor.source, ("data_type", "string_data", *TENSOR_CONTENT))


def _type(proto: TypeProto) -> Json:
    tensor = proto.tensor_type
    if not tensor.elem_type or proto.denotation or any(dim.denotation for dim in tensor.shape.dim):
        return {"onnx": _rest(proto, ())}
    shape = [getattr(dim, dim.WhichOneof("value") or "denotation") for dim in tensor.shape.dim]
    dims = [None if dim == "" else dim for dim in shape] if tensor.HasField("shape") else None
    return {"dtype": dtypes.NAMES[tensor.elem_type], "shape": dims}
