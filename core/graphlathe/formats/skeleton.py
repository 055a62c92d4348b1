"""A model's skeleton: its protobuf message, with each large tensor reduced to a note of where its bytes lie."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, numpy_helper

from graphlathe.errors import InvalidModel
from graphlathe.formats import wire
from graphlathe.formats.data_files import find_data_file
from graphlathe.ir import Scratch, Span, Tensor, dtypes
from graphlathe.ir.tensor import SMALL_BYTES

_RAW_DATA, _FLOAT_DATA, _DOUBLE_DATA = 9, 4, 10
_NUMBER_DATA = {_RAW_DATA, _FLOAT_DATA, _DOUBLE_DATA, 5, 7, 11}
"""The fields of a tensor that hold numbers. The last three hold them as varints."""
_FITS_FIELD = {
    _FLOAT_DATA: (TensorProto.FLOAT, TensorProto.COMPLEX64),
    _DOUBLE_DATA: (TensorProto.DOUBLE, TensorProto.COMPLEX128),
}
_ENTRY_VALUE = 2
_LIFTED = "graphlathe:lifted"
_MOST_TENSOR_FIELDS = 256
_MOST_SIZES_BYTES = 1 << 20


@dataclass
class Skeleton:
    proto: ModelProto
    path: Path
    folder: Path
    """Where its external data lies."""
    trusted: bool
    """Whether that data may be behind a symlink that leaves the folder."""
    lifted: list[tuple[Span, Span | None]] = field(default_factory=list)
    """The raw bytes of each lifted tensor, and the varint field that they were decoded from, if any."""
    _data_files: dict[str, tuple[Path, int]] = field(default_factory=dict)

    @property
    def data_bytes(self) -> int:
        """The size of the external data files seen so far."""
        return sum(dict(self._data_files.values()).values())

    def data_locations(self) -> list[str]:
        for proto, _ in tensors_in(self.proto):
            if proto.data_location == TensorProto.EXTERNAL:
                self._locate(proto)
        return list(self._data_files)

    def tensor(self, proto: TensorProto) -> Tensor:
        dtype, shape = proto.data_type, tuple(proto.dims)
        if not dtype or dtype not in dtypes.NAMES or min(shape, default=0) < 0 or len(shape) > 64:
            raise InvalidModel(f"tensor {proto.name!r} has no valid type and shape")
        data: bytes | Span | list[bytes]
        varints = None
        if dtype == dtypes.STRING:
            data = list(proto.string_data)
        elif proto.data_location == TensorProto.EXTERNAL:
            data, varints = self._locate(proto)
            data = data.read().tobytes() if data.length < SMALL_BYTES else data
        else:
            data = proto.raw_data if proto.HasField("raw_data") else _decode(proto)
        tensor = Tensor(dtype, shape, data)
        tensor.source, tensor.varints = proto, varints
        has, needs = tensor.nbytes, dtypes.byte_size(dtype, tensor.size)
        if isinstance(data, list):
            has, needs = len(data), tensor.size
        if has != needs:
            raise InvalidModel(f"tensor {proto.name!r} holds data of length {has}, but {tensor} needs {needs}")
        return tensor

    def lift(self, proto: TensorProto, data: Span, varints: Span | None) -> None:
        refer(proto, **{_LIFTED: len(self.lifted)})
        self.lifted.append((data, varints))

    def _locate(self, proto: TensorProto) -> tuple[Span, Span | None]:
        entries = {entry.key: os.fsdecode(entry.value) for entry in proto.external_data}
        try:
            if _LIFTED in entries:
                return self.lifted[int(entries[_LIFTED])]
            path, size = self._data_file(entries["location"], proto.name)
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or dtypes.byte_size(proto.data_type, math.prod(proto.dims)))
        except (KeyError, IndexError, TypeError, ValueError):
            raise InvalidModel(f"tensor {proto.name!r} does not say where its external data is") from None
        if offset < 0 or length < 0 or offset + length > size:
            raise InvalidModel(
                f"external data file {entries['location']!r} is truncated: it has {size} bytes, "
                f"but tensor {proto.name!r} lies at {offset} to {offset + length}"
            )
        return Span(path, offset, length), None

    def _data_file(self, location: str, tensor: str) -> tuple[Path, int]:
        if location not in self._data_files:
            path = find_data_file(self.folder, location, tensor, trusted=self.trusted)
            self._data_files[location] = path, path.stat().st_size
        return self._data_files[location]

    def inline(self, proto: TensorProto) -> None:
        if proto.data_location == TensorProto.EXTERNAL:
            proto.raw_data = self._locate(proto)[0].read().tobytes()
            proto.ClearField("external_data")
            proto.ClearField("data_location")

    def point_at_files(self) -> Path:
        """Turn the notes into ordinary external-data references, relative to the folder that is returned."""
        spans = []
        for proto, stands_alone in tensors_in(self.proto):
            if proto.data_location == TensorProto.EXTERNAL:
                span = self._locate(proto)[0]
                if span.length < SMALL_BYTES or may_hold_sizes(proto, span.length) or not stands_alone:
                    self.inline(proto)
                else:
                    spans.append((proto, span))
        folder = Path(os.path.commonpath([path.parent for path in {span.path for _, span in spans} or [self.path]]))
        for proto, span in spans:
            refer(proto, location=span.path.relative_to(folder).as_posix(), offset=span.offset, length=span.length)
        return folder


def may_hold_sizes(proto: TensorProto, length: int) -> bool:
    """Shape inference reads a vector of integers, such as the sizes of a Split, and refuses an external one."""
    return proto.data_type in (dtypes.INT64, dtypes.INT32) and len(proto.dims) == 1 and length < _MOST_SIZES_BYTES


def refer(proto: TensorProto, **entries: object) -> None:
    proto.data_location = TensorProto.EXTERNAL
    proto.ClearField("external_data")
    for key, value in entries.items():
        text = os.fsencode(str(value))  # protobuf parses a file name that is not UTF-8, but lets nobody assign one
        proto.external_data.add(key=key).MergeFromString(wire.header(_ENTRY_VALUE, len(text)) + text)


def scan(path: Path, *, folder: Path | None = None, trusted: bool = True, scratch: Scratch | None = None) -> Skeleton:
    """Read an ONNX file without its weights. Varint payloads are decoded into `scratch`, or else stay inline."""
    skeleton = Skeleton(ModelProto(), path.resolve(), folder or path.parent, trusted)
    with path.open("rb") as file:
        scanner = wire.Scanner(file)

        def lift(start: int, end: int) -> list[wire.Piece]:
            fields = scanner.long_fields(start, end, _MOST_TENSOR_FIELDS)
            payload = next((field for field in fields if field.number in _NUMBER_DATA), None)
            if payload is None:
                return [scanner.read(start, end)]
            proto = TensorProto.FromString(scanner.read(start, payload.start) + scanner.read(payload.end, end))
            if proto.data_location or any(field.name.endswith("_data") for field, _ in proto.ListFields()):
                return [scanner.read(start, end)]  # more data in another piece, or elsewhere
            span, varints = Span(skeleton.path, payload.body, payload.end - payload.body), None
            if payload.number != _RAW_DATA and proto.data_type not in _FITS_FIELD.get(payload.number, ()):
                if scratch is None:
                    return [scanner.read(start, end)]
                varints = Span(skeleton.path, payload.start, payload.end - payload.start)
                span = scratch.spill(_decode(TensorProto.FromString(scanner.read(start, end))))
            skeleton.lift(proto, span, varints if varints and varints.length < span.length else None)
            return [proto.SerializeToString()]

        try:
            pieces = scanner.replace_large_tensors(path.stat().st_size, lift)
            skeleton.proto.ParseFromString(b"".join(piece for piece in pieces if isinstance(piece, bytes)))
        except wire.Truncated as error:
            raise InvalidModel(f"the file is truncated, or not an ONNX model: {error}") from None
        except (wire.Malformed, DecodeError, UnicodeDecodeError) as error:  # the last from protobuf in pure Python
            raise InvalidModel(f"the file is not an ONNX model: {error}") from None
    return skeleton


def _decode(proto: TensorProto) -> bytes:
    try:
        return numpy_helper.from_array(numpy_helper.to_array(proto)).raw_data
    except (ValueError, TypeError, KeyError, OverflowError):
        raise InvalidModel(f"the data of tensor {proto.name!r} does not fit its type and shape") from None


def nodes_in(model: ModelProto) -> Iterator[NodeProto]:
    for function in model.functions:
        yield from function.node
    for graph in graphs_in(model):
        yield from graph.node


def graphs_in(model: ModelProto) -> Iterator[GraphProto]:
    def bodies(nodes: Iterator[NodeProto]) -> list[GraphProto]:
        attributes = [a for node in nodes for a in node.attribute]
        return [a.g for a in attributes if a.HasField("g")] + [graph for a in attributes for graph in a.graphs]

    pending = [model.graph, *bodies(node for function in model.functions for node in function.node)]
    while pending:
        yield (graph := pending.pop())
        pending += bodies(iter(graph.node))


def sparse_parts(sparse: SparseTensorProto) -> list[TensorProto]:
    return [sparse.values, sparse.indices]


def listed_tensors(attribute: AttributeProto) -> list[TensorProto]:
    """The tensors of an attribute, other than a plain `t`."""
    sparse = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    return [*attribute.tensors, *itertools.chain.from_iterable(map(sparse_parts, sparse))]


def tensors_in(model: ModelProto) -> Iterator[tuple[TensorProto, bool]]:
    """Each tensor, and whether it is a weight in its own right: an initializer or a Constant's value."""
    for graph in graphs_in(model):
        yield from ((tensor, True) for tensor in graph.initializer)
        yield from ((tensor, False) for sparse in graph.sparse_initializer for tensor in sparse_parts(sparse))
    for node in nodes_in(model):
        for attribute in node.attribute:
            if attribute.type == AttributeProto.TENSOR:
                yield attribute.t, node.op_type == "Constant"
            elif attribute.type > AttributeProto.STRINGS:
                yield from ((tensor, False) for tensor in listed_tensors(attribute))
