"""Telling what a sample holds, and finding the pictures in a folder or an archive."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, TypeVar

from graphlathe.errors import InvalidModel, InvalidOption
from graphlathe.formats.archives import MOST_MEMBERS, Member, is_bundle, is_finder_file, members_of
from graphlathe.limits import Limits

Kind = Literal["arrays", "pictures", "text"]
Item = TypeVar("Item")

MOST_PICTURES = 256
"""Of one folder or archive."""
PREPROCESSOR_CONFIG = "preprocessor_config.json"
_LARGEST_FILE = 1 << 28
_PICTURE_MAGIC = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")
_ARRAY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_PICTURE_SUFFIXES = (".jfif", ".jpe", ".jpeg", ".jpg", ".png")
_OTHER_PICTURE_SUFFIXES = (".avif", ".bmp", ".gif", ".heic", ".tif", ".tiff", ".webp")


def kind_of(path: Path, label: str) -> Kind:
    """By its content, and else by its name. Whatever is wrong with the file is for its reader to say."""
    if path.is_dir():
        return "pictures"
    if path.exists() and not path.is_file():  # a pipe would lose what is read here
        raise InvalidOption(f"samples: {label!r} is not a regular file")
    with suppress(OSError):
        with path.open("rb") as file:
            head = file.read(8)
        if head.startswith(_PICTURE_MAGIC) or (is_bundle(path) and not _is_npz(path, label)):
            return "pictures"
        if label.lower().endswith((*_PICTURE_SUFFIXES, *_OTHER_PICTURE_SUFFIXES)) and not head.startswith(_ARRAY_MAGIC):
            return "pictures"
        if not head.startswith(_ARRAY_MAGIC) and not label.lower().endswith((".npy", ".npz")):
            return "text"
    return "arrays"


def _is_npz(path: Path, label: str) -> bool:
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        names = [name.lower() for name in archive.namelist()]
        if any(name.endswith((".npy", *_PICTURE_SUFFIXES)) for name in names):
            return not any(name.endswith(_PICTURE_SUFFIXES) for name in names)
    return label.lower().endswith(".npz")


def config_beside(folder: Path) -> Path | None:
    """Hugging Face keeps a repository's ONNX files one folder further down."""
    places = [folder, *[folder.absolute().parent] * (folder.absolute().name == "onnx")]
    return next((path for place in places if (path := place / PREPROCESSOR_CONFIG).is_file()), None)


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """From all over, since samples are often sorted by class or by length."""
    return [items[n * len(items) // most] for n in range(most)] if len(items) > most else list(items)


@dataclass(frozen=True)
class Album:
    """The files of one sample of pictures."""

    label: str
    pictures: Sequence[Member]
    """In the order in which they are stored, which is the quick one to read a compressed tar in."""
    others: Sequence[str] = ()

    @property
    def chosen(self) -> list[Member]:
        names = set(evenly(sorted(picture.name for picture in self.pictures), MOST_PICTURES))
        return [picture for picture in self.pictures if picture.name in names][:MOST_PICTURES]

    def origin(self, picture: Member) -> str:
        return f"{self.label}/{picture.name}" if picture.name else self.label

    def read(self, picture: Member) -> bytes:
        if picture.size > _LARGEST_FILE:
            raise InvalidOption(f"samples: {self.origin(picture)!r} is larger than {_LARGEST_FILE:,} bytes")
        file = picture.open()
        assert file is not None
        with file:
            return file.read()


@contextmanager
def album_of(path: Path, label: str, limits: Limits) -> Iterator[Album]:
    try:
        if path.is_dir():
            yield _sorted_out(label, _in_folder(path, label))
        elif is_bundle(path):
            with members_of(path, limits) as members:
                yield _sorted_out(label, members)
        else:
            yield Album(label, [_member(path, "")])
    except (InvalidModel, OSError) as error:
        raise InvalidOption(f"samples: {label!r} cannot be read: {error}") from None


def _member(path: Path, name: str) -> Member:
    return Member(name, path.stat().st_size, True, lambda: path.open("rb"))


def _in_folder(folder: Path, label: str) -> list[Member]:
    members = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (path for name in names if (path := Path(root, name)).is_file()):
            members.append(_member(path, os.fsencode(path.relative_to(folder).as_posix()).decode(errors="replace")))
            if len(members) > MOST_MEMBERS:
                raise InvalidOption(f"samples: {label!r} has more than {MOST_MEMBERS:,} files")
    return sorted(members, key=lambda member: member.name)


def _sorted_out(label: str, members: Sequence[Member]) -> Album:
    def is_hidden(name: PurePosixPath) -> bool:
        return is_finder_file(name) or any(part.startswith(".") for part in name.parts)

    visible = [member for member in members if not is_hidden(PurePosixPath(member.name))]
    pictures = [member for member in visible if member.name.lower().endswith(_PICTURE_SUFFIXES)]
    others = sorted(member.name for member in visible if not member.name.lower().endswith(_PICTURE_SUFFIXES))
    if not pictures:
        instead = f", only files such as {others[0]!r}; give each .npz or text file by itself" if others else ""
        raise InvalidOption(f"samples: {label!r} holds no PNG or JPEG picture{instead}")
    return Album(label, pictures, others)


def pack_pictures(folder: Path, target: Path, limits: Limits) -> None:
    """A zip that reads as the folder does, for a server. The files that would not be read are left empty."""
    with album_of(folder, folder.name, limits) as album, zipfile.ZipFile(target, "w") as archive:
        chosen = {picture.name: picture for picture in album.chosen}
        for name in (*(picture.name for picture in album.pictures), *album.others):
            # A ZipInfo has a fixed date, so the same pictures give the same bytes, which the cache knows again.
            archive.writestr(zipfile.ZipInfo(name), album.read(chosen[name]) if name in chosen else b"")
