"""ONNX's text format."""

import re

import onnx.parser
import onnx.printer
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper

from graphlathe.errors import InvalidModel, InvalidOption
from graphlathe.formats.skeleton import Skeleton, graphs_in, tensors_in

_POSITION = re.compile(r"\[ParseError at position \(line: (\d+) column: (\d+)\)\]")


def parse_text(text: str) -> ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError, DecodeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        cause = _POSITION.sub(r"at line \1, column \2:", " ".join(cause.split()))
        raise InvalidModel(f"the file is text, but not a model in ONNX text: {cause[:400]}") from None


def as_text(skeleton: Skeleton) -> bytes:
    """Refuses a model whose graph or weights the text would not hold. Most doc strings and metadata are lost."""
    proto = skeleton.proto
    for tensor, _ in tensors_in(proto):
        skeleton.inline(tensor)
    weights = _weights(proto)
    for tensor, _ in tensors_in(proto):
        if tensor.raw_data and tensor.data_type != TensorProto.STRING:  # the printer spells few raw types out
            tensor.CopyFrom(
                helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, numpy_helper.to_array(tensor))
            )
    try:
        text = onnx.printer.to_text(proto)
        parsed = parse_text(text)
        is_whole = _weights(parsed) == weights and _outline(parsed) == _outline(proto)
    except (InvalidModel, ValueError, TypeError):
        is_whole = False
    if not is_whole:
        raise InvalidOption("format=text cannot hold this model, for instance a sparse tensor; use format=flat")
    return text.encode() + b"\n"


def _weights(model: ModelProto) -> list[object]:
    arrays = ((tensor, numpy_helper.to_array(tensor)) for tensor, _ in tensors_in(model))
    return [(t.data_type, array.shape, list(t.string_data) or hash(array.tobytes())) for t, array in arrays]


def _outline(model: ModelProto) -> list[object]:
    nodes = (node for graph in graphs_in(model) for node in graph.node)
    return [
        (node.op_type, *node.output, *((a.name, a.i, repr(a.f), a.s, *a.ints, repr(a.floats)) for a in node.attribute))
        for node in nodes
    ]
