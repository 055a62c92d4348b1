"""Attributes as plain Python values: numbers, strings and tuples of them.

Tensors and graphs are the readers' business. Whatever else has no plain form stays an AttributeProto.
"""

import struct
from collections.abc import Hashable
from typing import Any

from onnx import AttributeProto


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _data(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def attribute_value(proto: AttributeProto) -> Any:
    kind = AttributeProto.UNDEFINED if proto.ref_attr_name else proto.type
    if kind == AttributeProto.INT:
        return proto.i
    if kind == AttributeProto.INTS:
        return tuple(proto.ints)
    if kind == AttributeProto.FLOAT:
        return proto.f
    if kind == AttributeProto.STRING:
        return _text(proto.s)
    if kind == AttributeProto.FLOATS and proto.floats:
        return tuple(proto.floats)
    if kind == AttributeProto.STRINGS and proto.strings:
        return tuple(map(_text, proto.strings))
    return proto


def store_attribute(proto: AttributeProto, name: str, value: Any) -> None:
    if isinstance(value, AttributeProto):
        proto.CopyFrom(value)
    elif isinstance(value, int):
        proto.type, proto.i = AttributeProto.INT, value
    elif isinstance(value, float):
        proto.type, proto.f = AttributeProto.FLOAT, value
    elif isinstance(value, str):
        proto.type, proto.s = AttributeProto.STRING, _data(value)
    elif not value or isinstance(value[0], int):
        proto.type = AttributeProto.INTS
        proto.ints.extend(value)
    elif isinstance(value[0], float):
        proto.type = AttributeProto.FLOATS
        proto.floats.extend(value)
    else:
        proto.type = AttributeProto.STRINGS
        proto.strings.extend(map(_data, value))
    proto.name = name


def attribute_key(value: Any) -> Hashable:
    """Equal keys mean equal attributes. Floats compare by their bits, which tells 0.0 from -0.0."""
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return "float", struct.pack("d", value)
    if isinstance(value, AttributeProto):
        return value.SerializeToString(deterministic=True)
    if isinstance(value, tuple) and value and isinstance(value[0], float):
        return "floats", struct.pack(f"{len(value)}d", *value)
    key: Hashable = value
    return key
