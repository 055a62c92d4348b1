"""Recognizing what a user sent from its content."""

import codecs
import re
from pathlib import Path

from onnx import ModelProto

from graphlathe.errors import InvalidModel
from graphlathe.formats.data_files import LFS_POINTER
from graphlathe.formats.text import parse_text
from graphlathe.ir import Scratch

_EXPORT = "export it with torch.onnx.export first"
PYTORCH = f"a PyTorch checkpoint; load it into its model and {_EXPORT}"
_PICTURE = "a picture; to validate with one, save the model's input for it as an .npz file, and send that as a sample"
_PAGE = "a web page; did its download fail? Fetch the raw file"
_OTHER_FORMATS = {
    LFS_POINTER: "a Git LFS pointer; run `git lfs pull` to get the model itself",
    b"/annex/objects/": "a git-annex pointer; run `git annex get` to get the model itself",
    rb"\x80[\x02-\x05]": f"a PyTorch checkpoint or another pickle; {_EXPORT}",
    rb'.{4}\0{4}\{\s*"': f"a safetensors file, which has weights but no graph; load it and {_EXPORT}",
    b".{4}TFL3": "a TensorFlow Lite model; convert it with `python -m tf2onnx.convert --tflite` first",
    b".{4}ORTM": "in onnxruntime's own .ort format, which cannot be turned back; send the .onnx that it was made of",
    b"GGUF": "a GGUF model; export the original model to ONNX instead",
    rb"\x89HDF": "an HDF5 (Keras) file; convert it with tf2onnx first",
    rb"\x93NUMPY": "a NumPy array; if it is an input of the model, send it as a sample",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}|II\*\0|MM\0\*": _PICTURE,
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml))": _PAGE,
    rb"\x1f\x8b|PK\x03\x04": "an archive inside an archive",
}
"""By a pattern for their first bytes."""
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def as_onnx_file(path: Path, scratch: Scratch) -> Path:
    """The model as an ONNX binary: the file itself, or a conversion in the scratch folder."""
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise InvalidModel("the model file is empty")
    for magic, what in _OTHER_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            raise not_a_model(what)
    if encoding := _text_encoding(head):
        converted = scratch.new_file()
        converted.write_bytes(_parse(path, encoding).SerializeToString())
        return converted
    return path


def not_a_model(what: str) -> InvalidModel:
    taken = "Graphlathe takes an ONNX model, as a binary or as text, also in a zip or a tar with its data"
    return InvalidModel(f"the file is not an ONNX model: it is {what}. {taken}")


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
    if "=>" not in text:  # every graph has this between its inputs and its outputs
        raise not_a_model("plain text, and not a model in ONNX text")
    return parse_text(text)
