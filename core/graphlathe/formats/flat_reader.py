"""From flat JSON to ONNX. Every error gives the JSON path."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import json_format
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)
from pydantic import TypeAdapter, ValidationError

from graphlathe.errors import InvalidModel
from graphlathe.formats import flat_schema as flat
from graphlathe.formats.wire import MAX_DEPTH
from graphlathe.ir import dtypes

_ITEM_TYPES: dict[str, Any] = {
    "float": flat.Float,
    "int": flat.Int64,
    "string": flat.Text,
    "tensor": flat.FlatTensor,
    "sparse_tensor": flat.FlatTensor,
    "graph": flat.Body,
    "type_proto": flat.TensorType | flat.OtherType,
}


def parse_flat(text: str) -> ModelProto:
    try:
        document = json.loads(text, object_pairs_hook=_unique_keys)
        if "\\ud" in text or "\\uD" in text:  # half a surrogate pair is no character
            json.dumps(document, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InvalidModel(f"the file is not valid JSON: {error}") from None
    if isinstance(document, dict) and document and not document.keys() & {"inputs", "opsets", "outputs"}:
        raise InvalidModel("the file is not an ONNX model: it is JSON, but no flat graph. Send the .onnx file")
    graph: flat.FlatGraph = _checked(flat.FlatGraph, document, "$")
    for side, ids, mask in (("input", graph.inputs, graph.input_mask), ("output", graph.outputs, graph.output_mask)):
        if mask is not None and sum(mask) != len(ids):
            raise _error(f"$.{side}_mask", f"it has {sum(mask)} true entries for {len(ids)} {side}s")
    model = ModelProto()
    _store_notes(model, graph.model_copy(update={"name": ""}), "$")
    model.ir_version, model.graph.name = graph.ir_version, graph.name or "graph"
    with _at("$.opsets"):
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in graph.opsets.items())
    _Reader(graph.vars, "$").body(model.graph, graph, "$", set())
    listed = {info.name for info in model.graph.input}
    for weight in model.graph.initializer if model.ir_version < 4 else ():  # there, every weight is an input too
        if weight.name not in listed:
            model.graph.input.append(helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    for index, function in enumerate(graph.functions):
        _function(model.functions.add(), function, f"$.functions[{index}]")
    return model


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} stands twice in one object")
    return result


def _error(path: str, cause: object) -> InvalidModel:
    return InvalidModel(f"flat graph, at {path}: {cause}")


@contextmanager
def _at(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, json_format.ParseError) as error:
        raise _error(path, error) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _checked(kind: Any, given: Any, path: str) -> Any:
    try:
        checked = _adapter(kind).validate_python(given)
    except ValidationError as error:
        first = max(error.errors(), key=lambda each: len(each["loc"])) if error.error_count() < 5 else error.errors()[0]
        for step in first["loc"]:  # pydantic also lists the members of unions, which are not in the document
            if isinstance(given, list) and isinstance(step, int):
                path, given = f"{path}[{step}]", given[step]
            elif isinstance(given, dict) and (
                step in given or (first["type"] == "missing" and step == first["loc"][-1])
            ):
                path, given = f"{path}.{step}", given.get(step)
        raise _error(path, first["msg"]) from None
    return checked


def _store_notes(proto: Any, part: flat.Noted, path: str) -> None:
    if part.extra:
        with _at(f"{path}.extra"):
            json_format.ParseDict(part.extra, proto)
    with _at(path):
        for field in ("name", "doc_string"):
            if text := getattr(part, field):
                setattr(proto, field, text)
        for key, value in part.metadata.items():
            proto.metadata_props.add(key=key, value=value)


def _function(proto: FunctionProto, function: flat.Function, path: str) -> None:
    _store_notes(proto, function, path)
    if function.constants:
        raise _error(f"{path}.constants", "a function holds its constants in Constant exprs")
    reader, graph = _Reader(function.vars, path), GraphProto()
    reader.body(graph, function, path, set())
    with _at(path):
        proto.domain = function.domain
        if function.overload:
            proto.overload = function.overload
        proto.opset_import.extend(helper.make_opsetid(*entry) for entry in function.opsets.items())
        proto.attribute.extend(name for name, default in function.attributes.items() if default is None)
    proto.input.extend(info.name for info in graph.input)
    proto.output.extend(info.name for info in graph.output)
    proto.node.extend(graph.node)
    proto.value_info.extend(info for info in (*graph.input, *graph.value_info, *graph.output) if info.HasField("type"))
    for name, default in function.attributes.items():
        if default is not None:
            proto.attribute_proto.append(reader.attribute(name, default, f"{path}.attributes.{name}", set()))


class _Reader:
    def __init__(self, described: dict[int, flat.Var], path: str) -> None:
        self.vars, self.path = described, path
        self.names = {0: ""}
        self.taken = {var.name for var in described.values()}
        self.depth = 0

    def body(self, proto: GraphProto, body: flat.Body, path: str, outer: set[int]) -> None:
        visible, local = {0, *outer}, dict[str, int]()
        outer_names = {self.names[number] for number in outer}

        def define(number: int, where: str) -> str:
            if number in self.names:
                raise _error(where, f"id {number} is defined twice")
            name = self.vars[number].name if number in self.vars else ""
            if name in local:
                raise _error(f"{self.path}.vars.{number}.name", f"id {local[name]} has the name {name!r} too")
            if not name or name in outer_names:
                name = f"v{number}"
                while name in self.taken:
                    name += "_"
            self.names[number], local[name] = name, number
            visible.add(number)
            return name

        def use(number: int, where: str) -> str:
            if number not in visible:
                is_later = any(number in expr.outputs for expr in body.exprs)
                raise _error(
                    where,
                    f"id {number} is " + ("used before the expr that defines it" if is_later else "not defined here"),
                )
            return self.names[number]

        for index, number in enumerate(body.inputs):
            define(number, f"{path}.inputs[{index}]")
            proto.input.append(self.info(number))
        defaults = set(body.inputs)
        for index, constant in enumerate(body.constants):
            where = f"{path}.constants[{index}]"
            name = self.names[constant.id] if constant.id in defaults else define(constant.id, f"{where}.id")
            defaults.discard(constant.id)
            tensor = _tensor(constant.model_copy(update={"name": name}), where)
            proto.sparse_initializer.append(tensor) if isinstance(
                tensor, SparseTensorProto
            ) else proto.initializer.append(tensor)
        for index, expr in enumerate(body.exprs):
            where, node = f"{path}.exprs[{index}]", NodeProto()
            _store_notes(node, expr, where)
            with _at(where):
                node.op_type, node.domain, node.overload = expr.op, expr.domain, expr.overload
            node.input.extend([use(number, f"{where}.inputs[{i}]") for i, number in enumerate(expr.inputs)])
            for name, attribute in expr.attributes.items():
                node.attribute.append(self.attribute(name, attribute, f"{where}.attributes.{name}", visible))
            node.output.extend([define(n, f"{where}.outputs[{i}]") if n else "" for i, n in enumerate(expr.outputs)])
            proto.node.append(node)
        for index, number in enumerate(body.outputs):
            use(number, f"{path}.outputs[{index}]")
            proto.output.append(self.info(number))
        ends = {*body.inputs, *body.outputs}
        proto.value_info.extend(
            self.info(n) for n in local.values() if n not in ends and n in self.vars and self.vars[n].type
        )

    def info(self, number: int) -> ValueInfoProto:
        info, var, path = ValueInfoProto(), self.vars.get(number) or flat.Var(), f"{self.path}.vars.{number}"
        _store_notes(info, var, path)
        info.name = self.names[number]
        if var.type:
            info.type.CopyFrom(_type(var.type, f"{path}.type"))
        return info

    def attribute(self, name: str, attribute: flat.Attribute, path: str, visible: set[int]) -> AttributeProto:
        kind: Any = AttributeProto.AttributeType.Value(attribute.type.upper())
        single = attribute.type.removesuffix("s")
        with _at(path):
            if attribute.ref:
                return AttributeProto(
                    name=name, type=kind, ref_attr_name=attribute.ref, doc_string=attribute.doc_string or None
                )
            path += ".value"
            if single == attribute.type:
                value = self.item(single, attribute.value, path, visible)
            else:
                items = _checked(list[Any], attribute.value, path)
                value = [self.item(single, item, f"{path}[{index}]", visible) for index, item in enumerate(items)]
            return helper.make_attribute(name, value, attribute.doc_string or None, kind)

    def item(self, kind: str, given: Any, path: str, visible: set[int]) -> Any:
        item = _checked(_ITEM_TYPES[kind], given, path)
        if kind == "graph":
            if (depth := self.depth + 1) > MAX_DEPTH // 3 - 2:
                raise _error(path, "bodies nest too deeply")
            graph, self.depth = GraphProto(name="body"), depth
            _store_notes(graph, item, path)
            self.body(graph, item, path, visible)
            self.depth -= 1
            return graph
        if kind.endswith("tensor"):
            return _tensor(item, path)
        if kind == "type_proto":
            return _type(item, path)
        return _bytes(item) if kind == "string" else float(item) if kind == "float" else item


def _bytes(text: flat.Text) -> bytes:
    return text.encode() if isinstance(text, str) else base64.b64decode(text.base64, validate=True)


def _dtype(name: str, path: str) -> int:
    dtype = dtypes.NUMBERS.get({"float32": "float", "float64": "double"}.get(name, name))
    if not dtype:
        raise _error(f"{path}.dtype", f"there is no dtype {name!r}")
    return dtype


def _type(described: flat.TensorType | flat.OtherType, path: str) -> TypeProto:
    with _at(path):
        if isinstance(described, flat.OtherType):
            return json_format.ParseDict(described.onnx, TypeProto())
        return helper.make_tensor_type_proto(_dtype(described.dtype, path), described.shape)


def _tensor(tensor: flat.FlatTensor, path: str) -> TensorProto | SparseTensorProto:
    dtype, shape, data = _dtype(tensor.dtype, path), tensor.shape, tensor.data
    if shape and len(shape) > 64:
        raise _error(f"{path}.shape", "a tensor has at most 64 axes")
    with _at(f"{path}.data"):
        if isinstance(data, str) and dtype != dtypes.STRING and data not in ("NaN", "Infinity", "-Infinity"):
            if shape is None:
                raise ValueError("base64 needs a shape")
            proto = TensorProto(data_type=dtype, dims=shape, raw_data=base64.b64decode(data, validate=True))
            if len(proto.raw_data) != (needed := dtypes.byte_size(dtype, int(np.prod(shape, dtype=object)))):
                raise ValueError(f"it has {len(proto.raw_data)} bytes, but its dtype and shape need {needed}")
        else:
            array = _array(np.array(data, object), dtype, f"{path}.data")
            proto = numpy_helper.from_array(array if shape is None else array.reshape(shape))
    _store_notes(proto, tensor, path)
    if tensor.indices is None:
        return proto
    indices = _tensor(tensor.indices, f"{path}.indices")
    if isinstance(indices, SparseTensorProto):
        raise _error(f"{path}.indices", "they cannot be sparse themselves")
    return SparseTensorProto(values=proto, indices=indices, dims=tensor.dense_shape)


def _array(items: Any, dtype: int, path: str) -> Any:
    if dtype == dtypes.STRING:
        return np.array(
            [_bytes(_checked(_ITEM_TYPES["string"], item, path)) for item in items.ravel()], object
        ).reshape(items.shape)
    name = dtypes.NAMES[dtype]
    is_whole = "int" in name or dtype == dtypes.BOOL
    for item in items.ravel():
        if not (
            isinstance(item, int)
            or (isinstance(item, float) and (item.is_integer() or not is_whole))
            or (not is_whole and item in ("NaN", "Infinity", "-Infinity"))
        ):
            raise ValueError(f"{item!r} is no {name}")
    with np.errstate(over="ignore"):
        array = np.array(items.tolist() if is_whole else items.astype(np.float64), dtypes.to_numpy(dtype))
    if is_whole and (array.astype(object) != items).any():
        raise ValueError(f"a number is out of the range of {name}")
    return array
