"""Unpacking a gzipped model, or a zip or a tar of a model with its external data."""

import errno
import gzip
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from graphlathe.errors import InvalidModel
from graphlathe.formats.source import PYTORCH, not_a_model
from graphlathe.ir import Scratch
from graphlathe.limits import Limits
from graphlathe.option_types import TEXT_SUFFIXES

_CHUNK_BYTES = 1 << 20
MOST_MEMBERS = 50_000
_MODEL_SUFFIXES = ((".onnx",), TEXT_SUFFIXES, (".json", ".txt"))
_TAR_MAGIC = slice(257, 262)
_GZIP, _ZIP, _OTHER_COMPRESSORS = b"\x1f\x8b", b"PK\x03\x04", (b"\xfd7zXZ", b"BZh")
_DAMAGE = (
    OSError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


class Member(NamedTuple):
    name: str
    size: int
    is_plain: bool
    open: Callable[[], IO[bytes] | None]


def unpack(path: Path, scratch: Scratch, limits: Limits) -> tuple[Path, Path]:
    """The model's file, and the folder of its external data. Anything but an archive stays where it is."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for a writer
            raise InvalidModel(f"cannot read {path.name!r}: it is not a regular file")
        head = _head(path)
    except OSError as error:
        raise InvalidModel(f"cannot read {path.name!r}: {error.strerror}") from None
    try:
        if head.startswith(_GZIP):
            with gzip.open(path) as packed:
                head = packed.read(_TAR_MAGIC.stop)
                if head[_TAR_MAGIC] != b"ustar":
                    packed.rewind()
                    _copy(packed, target := scratch.new_file(), limits)
                    return target, path.parent
        if head.startswith(_ZIP):
            with zipfile.ZipFile(path) as archive:
                members = list(_zipped(archive))
                _check(members, limits)  # a zip lists its files, so nothing need be unpacked to refuse it
                return _extract(members, scratch.new_file(), limits)
        if head[_TAR_MAGIC] == b"ustar" or head.startswith(_OTHER_COMPRESSORS):
            with tarfile.open(path) as tar:
                found = _extract(_tarred(tar), scratch.new_file(), limits)
                while tar.fileobj.read(_CHUNK_BYTES):  # the checksum comes after the tar's last block
                    limits.check("max_unpacked_size", tar.fileobj.tell() - tar.offset, "the unpacked bytes")
                return found
    except _DAMAGE as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # such as a full disk
            raise
        raise InvalidModel(f"the archive is damaged, truncated or encrypted: {error}") from None
    return path, path.parent


@contextmanager
def members_of(path: Path, limits: Limits) -> Iterator[list[Member]]:
    """The files of a zip or a tar, which can be read meanwhile."""
    try:
        with zipfile.ZipFile(path) if _head(path).startswith(_ZIP) else tarfile.open(path) as archive:
            listed = _zipped(archive) if isinstance(archive, zipfile.ZipFile) else _tarred(archive)
            yield [member._replace(name=str(name)) for name, member in _checked(listed, limits)]
    except _DAMAGE as error:
        raise InvalidModel(f"the archive is damaged, truncated or encrypted: {error}") from None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_TAR_MAGIC.stop)


def is_archive(path: Path) -> bool:
    return _head(path).startswith(_GZIP) or is_bundle(path)


def is_bundle(path: Path) -> bool:
    """Whether it is an archive that may hold more than the model."""
    head = _head(path)
    may_be_tar = head[_TAR_MAGIC] == b"ustar" or head.startswith((_GZIP, *_OTHER_COMPRESSORS))
    with suppress(*_DAMAGE):
        return head.startswith(_ZIP) or (may_be_tar and tarfile.is_tarfile(path))
    return False


def _zipped(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        if not info.filename.endswith(("/", "\\")):
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            yield Member(info.filename, info.file_size, not is_link, partial(archive.open, info))


def _tarred(archive: tarfile.TarFile) -> Iterator[Member]:
    for count, info in enumerate(archive):
        if not info.isdir() or count > MOST_MEMBERS:
            yield Member(info.name, info.size, info.isfile(), partial(archive.extractfile, info))


def _checked(members: Iterable[Member], limits: Limits) -> Iterator[tuple[PurePosixPath, Member]]:
    """Neither reader gives more of a member than it declares."""
    size = 0
    for count, member in enumerate(members):
        name, size = PurePosixPath(member.name.replace("\\", "/")), size + member.size
        limits.check("max_unpacked_size", size, "the unpacked bytes")
        if count >= MOST_MEMBERS:
            raise InvalidModel(f"the archive has more than {MOST_MEMBERS:,} files")
        if name.is_absolute() or ".." in name.parts or len(bytes(Path(name))) > 255:
            raise InvalidModel(f"the archive's file {member.name!r} is not a short relative path inside it")
        if not member.is_plain:
            raise InvalidModel(
                f"the archive's {member.name!r} is a link or a device; pack the file itself, as tar -h does"
            )
        if name.name == "data.pkl":
            raise not_a_model(PYTORCH)
        if not is_finder_file(name):
            yield name, member


def _check(members: Iterable[Member], limits: Limits) -> None:
    _model_among([name for name, _ in _checked(members, limits)])


def is_finder_file(path: PurePosixPath | Path) -> bool:
    """macOS keeps a file's attributes in a second file of nearly the same name."""
    return "__MACOSX" in path.parts or path.name.startswith("._") or path.name == ".DS_Store"


def _copy(source: IO[bytes] | gzip.GzipFile, target: Path, limits: Limits) -> None:
    with target.open("xb") as file:
        while chunk := source.read(_CHUNK_BYTES):
            limits.check("max_unpacked_size", file.tell() + len(chunk), "the unpacked bytes")
            file.write(chunk)


def _extract(members: Iterable[Member], folder: Path, limits: Limits) -> tuple[Path, Path]:
    names = []
    for name, member in _checked(members, limits):
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            packed = member.open()
            assert packed is not None
            with packed:
                _copy(packed, folder / name, limits)
        except (FileExistsError, NotADirectoryError):
            raise InvalidModel(f"the archive's file {member.name!r} collides with another") from None
        names.append(name)
    model = folder / _model_among(names)
    return model, model.parent


def _model_among(names: list[PurePosixPath]) -> PurePosixPath:
    names = [name for name in names if name.name != "report.json"]
    groups = ([name for name in names if name.suffix.lower() in suffixes] for suffixes in _MODEL_SUFFIXES)
    candidates = next(filter(None, groups), names)
    if len(candidates) != 1:
        listed = [str(name) for name in candidates[:5]]
        raise InvalidModel(f"an archive must hold exactly one .onnx model, but has {listed}")
    return candidates[0]
