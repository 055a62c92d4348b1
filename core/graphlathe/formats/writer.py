"""Laying a model out as files, with its weights left where they lie until they are written."""

import io
import secrets
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, TensorProto

from graphlathe.errors import InvalidOption
from graphlathe.formats import wire
from graphlathe.formats.copying import write_file
from graphlathe.formats.encoder import Encoder
from graphlathe.formats.skeleton import Skeleton, may_hold_sizes, refer
from graphlathe.ir import Model, Scratch, Span, Tensor
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.report import ResultFile

_PROTOBUF_LIMIT = 2**31 - 1
_RAW_DATA = 9
_ALIGNMENT, _PAGE, _MAPPED_BYTES = 64, 4096, 1 << 20


@dataclass
class Layout:
    """The files of a model before they are written: for each name, its content in pieces."""

    files: dict[str, list[wire.Piece]]

    @property
    def size(self) -> int:
        return sum(map(wire.length_of, self.files.values()))

    def write(self, folder: Path) -> list[ResultFile]:
        """Each `sha256` is empty, since most files that are written are never delivered."""
        return [write_file(folder / name, pieces) for name, pieces in self.files.items()]


def lay_out(model: Model, name: str, external_data: str = "auto") -> Layout:
    return lay_out_parts({name: model}, f"{name}.data", external_data)


def lay_out_parts(models: dict[str, Model], data_name: str, external_data: str) -> Layout:
    """With external data, the models share one file, in which equal weights stand once."""
    if external_data != "always":
        files = {name: _one_file(model) for name, model in models.items()}
        if max(map(wire.length_of, files.values())) <= _PROTOBUF_LIMIT:
            return Layout(files)
        if external_data == "never":
            raise InvalidOption("external_data=never is impossible: the model is over protobuf's limit of 2 GB")
    data = DataFile(data_name)
    files = {
        name: [Encoder(model, data.place, has_external_data=True).encode().SerializeToString()]
        for name, model in models.items()
    }
    return Layout(files | {data.name: data.pieces} if data.pieces else files)


def as_skeleton(model: Model, scratch: Scratch) -> Skeleton:
    """What scanning the written model would give, without writing it. Its names are final."""
    skeleton = Skeleton(ModelProto(), scratch.folder / "unwritten", scratch.folder, trusted=False)

    def place(proto: TensorProto, tensor: Tensor) -> None:
        span = tensor.data if isinstance(tensor.data, Span) else scratch.spill(tensor.raw())
        skeleton.lift(proto, span, tensor.varints)

    skeleton.proto = Encoder(model, place).encode()
    return skeleton


class DataFile:
    """Gathers weights for an external data file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pieces: list[wire.Piece] = []
        self._offsets: dict[Tensor, int] = {}
        self._size = 0

    def place(self, proto: TensorProto, tensor: Tensor) -> None:
        if may_hold_sizes(proto, tensor.nbytes):
            proto.raw_data = bytes(tensor.raw())
            return
        if tensor not in self._offsets:
            # Runtimes map large weights straight from the file.
            padding = -self._size % (_PAGE if tensor.nbytes >= _MAPPED_BYTES else _ALIGNMENT)
            self.pieces += [bytes(padding), _payload(tensor)]
            self._offsets[tensor] = self._size + padding
            self._size += padding + tensor.nbytes
        refer(proto, location=self.name, offset=self._offsets[tensor], length=tensor.nbytes)


def _payload(tensor: Tensor) -> wire.Piece:
    assert not isinstance(tensor.data, list)
    return tensor.data


def _one_file(model: Model) -> list[wire.Piece]:
    marker = secrets.token_bytes(16).ljust(SMALL_BYTES)  # stands in for a payload; none is left in the file
    tensors: list[Tensor] = []

    def place(proto: TensorProto, tensor: Tensor) -> None:
        proto.raw_data = marker + str(len(tensors)).encode()
        tensors.append(tensor)

    skeleton = Encoder(model, place).encode().SerializeToString()
    scanner = wire.Scanner(io.BytesIO(skeleton))

    def splice(start: int, end: int) -> list[wire.Piece]:
        for field in scanner.long_fields(start, end) if skeleton.find(marker, start, end) >= 0 else ():
            if field.number == _RAW_DATA:
                tensor = tensors[int(skeleton[field.body + len(marker) : field.end])]
                raw = [wire.header(_RAW_DATA, tensor.nbytes), _payload(tensor)]
                payload = [tensor.varints] if tensor.varints else raw
                return [skeleton[start : field.start], *payload, skeleton[field.end : end]]
        return [skeleton[start:end]]

    return scanner.replace_large_tensors(len(skeleton), splice) if tensors else [skeleton]
