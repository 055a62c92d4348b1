"""Unpacking a gzipped model, or a zip of a model with its external data."""

import gzip
import lzma
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from graphlathe.errors import InvalidModel
from graphlathe.ir import Scratch
from graphlathe.task import Limits

_CHUNK_BYTES = 1 << 20
_MOST_MEMBERS = 50_000
_MODEL_SUFFIXES = ((".onnx",), (".onnxtxt", ".onnxtext", ".json", ".txt"))
_DAMAGE = (
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


def unpack(path: Path, scratch: Scratch, limits: Limits) -> tuple[Path, Path]:
    """The model's file, and the folder of its external data. Anything but an archive stays where it is."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InvalidModel(f"cannot read {path.name!r}: {error.strerror}") from None
    try:
        if magic.startswith(b"\x1f\x8b"):
            with gzip.open(path) as packed:
                _copy(packed, target := scratch.new_file(), limits)
            return target, path.parent
        if magic == b"PK\x03\x04":
            with zipfile.ZipFile(path) as archive:
                model = _extract(archive, scratch.new_file(), limits)
            return model, model.parent
    except _DAMAGE as error:
        raise InvalidModel(f"the archive is damaged, truncated or encrypted: {error}") from None
    return path, path.parent


def _copy(source: IO[bytes] | gzip.GzipFile, target: Path, limits: Limits) -> None:
    with target.open("xb") as file:
        while chunk := source.read(_CHUNK_BYTES):
            limits.check("max_unpacked_size", file.tell() + len(chunk), "the unpacked bytes")
            file.write(chunk)


def _extract(archive: zipfile.ZipFile, folder: Path, limits: Limits) -> Path:
    members = {
        PurePosixPath(info.filename.replace("\\", "/")): info
        for info in archive.infolist()
        if not info.is_dir() and not info.filename.startswith("__MACOSX/")
    }
    if any(name.name == "data.pkl" for name in members):
        raise InvalidModel(
            "the file is not an ONNX model: it is a PyTorch checkpoint; export it with torch.onnx.export first"
        )
    if len(members) > _MOST_MEMBERS:
        raise InvalidModel(f"the zip has more than {_MOST_MEMBERS:,} files")
    model = _model_among([name for name in members if name.name != "report.json"])
    # zipfile reads no more than a member declares.
    limits.check("max_unpacked_size", sum(info.file_size for info in members.values()), "the unpacked bytes")
    for name, info in members.items():
        if name.is_absolute() or ".." in name.parts or len(bytes(Path(name))) > 255:
            raise InvalidModel(f"the zip's file {info.filename!r} is not a short relative path inside it")
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as packed:
                _copy(packed, folder / name, limits)
        except (FileExistsError, NotADirectoryError):
            raise InvalidModel(f"the zip's file {info.filename!r} collides with another") from None
    return folder / model


def _model_among(names: list[PurePosixPath]) -> PurePosixPath:
    groups = ([name for name in names if name.suffix.lower() in suffixes] for suffixes in _MODEL_SUFFIXES)
    candidates = next(filter(None, groups), names)
    if len(candidates) != 1:
        raise InvalidModel(f"a zip must hold exactly one .onnx model, but has {[str(name) for name in candidates[:5]]}")
    return candidates[0]
