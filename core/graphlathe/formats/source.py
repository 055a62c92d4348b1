"""Recognizing what a user sent from its content."""

import codecs
from pathlib import Path

from onnx import ModelProto

from graphlathe.errors import InvalidModel
from graphlathe.formats.text import parse_text
from graphlathe.ir import Scratch

_EXPORT = "export it with torch.onnx.export first"
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the model itself",
    b"/annex/objects/": "a git-annex pointer; run `git annex get` to get the model itself",
    **{bytes([0x80, version]): f"a PyTorch checkpoint or another pickle; {_EXPORT}" for version in (2, 3, 4, 5)},
    b"GGUF": "a GGUF model",
    b"\x89HDF": "an HDF5 (Keras) file; convert it with tf2onnx first",
    b"\x93NUMPY": "a NumPy array",
    **dict.fromkeys((b"\x1f\x8b", b"PK\x03\x04"), "an archive inside an archive"),
}
_FLATBUFFERS = {b"TFL3": "a TensorFlow Lite model", b"ORTM": "in onnxruntime's own .ort format"}
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def as_onnx_file(path: Path, scratch: Scratch) -> Path:
    """The model as an ONNX binary: the file itself, or a conversion in the scratch folder."""
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise InvalidModel("the model file is empty")
    if what := _other_format(head):
        raise InvalidModel(f"the file is not an ONNX model: it is {what}")
    if encoding := _text_encoding(head):
        converted = scratch.new_file()
        converted.write_bytes(_parse(path, encoding).SerializeToString())
        return converted
    return path


def _other_format(head: bytes) -> str | None:
    if head[4:10] == b'\0\0\0\0{"':
        return f"a safetensors file, which has weights but no graph; load it and {_EXPORT}"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "a web page; did its download fail?"
    known = (what for magic, what in _OTHER_FORMATS.items() if head.startswith(magic))
    return next(known, _FLATBUFFERS.get(head[4:8]))


def _text_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # An ONNX binary has control bytes, its field tags, from the very start.
    for encoding, characters, zeros in (
        ("utf-8", head, b""),
        ("utf-16-le", head[::2], head[1:16:2]),
        ("utf-16-be", head[1::2], head[:16:2]),
    ):
        if not any(zeros) and all(byte >= 0x20 or byte in b"\t\r\n" for byte in characters[:256]):
            return encoding
    return None


def _parse(path: Path, encoding: str) -> ModelProto:
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise InvalidModel(f"the file is text, but neither UTF-8 nor UTF-16: {error}") from None
    if text.lstrip().startswith(("{", "[")):
        from graphlathe.formats.flat_reader import parse_flat  # its schema is slow to build

        return parse_flat(text)
    return parse_text(text)
