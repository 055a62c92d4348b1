"""A model without its weights, for a viewer."""

from collections.abc import Iterable
from pathlib import Path

from onnx import TensorProto

from graphlathe.formats.archives import unpack
from graphlathe.formats.skeleton import nodes_in, scan, tensors_in
from graphlathe.formats.source import as_onnx_file
from graphlathe.ir import Scratch
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.limits import Limits
from graphlathe.report import Change

_LONGEST_LIST = 256


def outline(path: Path, scratch: Scratch, limits: Limits, changes: Iterable[Change] = ()) -> bytes:
    """Large tensors keep their names, types and shapes. Tree ensembles hold their weights in lists, which are cut.

    A node that has changed says how in its metadata, which any viewer shows.
    """
    unpacked, folder = unpack(path, scratch, limits)
    proto = scan(as_onnx_file(unpacked, scratch), folder=folder, trusted=False, scratch=scratch).proto
    for tensor, _ in tensors_in(proto):
        if tensor.data_location == TensorProto.EXTERNAL or tensor.ByteSize() > SMALL_BYTES:
            tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    for node in nodes_in(proto):
        node.ClearField("metadata_props")
        for attribute in node.attribute:
            del attribute.floats[_LONGEST_LIST:], attribute.ints[_LONGEST_LIST:], attribute.strings[_LONGEST_LIST:]
    marks = {change.value: change for change in changes}
    for node in proto.graph.node if marks else ():
        if change := marks.get(next(filter(None, node.output), "")):
            node.metadata_props.add(key="change", value=change.kind)
            node.metadata_props.add(key="rules", value=", ".join(change.rules))
    return proto.SerializeToString()
