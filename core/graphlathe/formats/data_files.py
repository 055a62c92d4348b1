"""Finding the file that a model names as its external data."""

import os
import unicodedata
from pathlib import Path, PurePosixPath

from graphlathe.errors import InvalidModel
from graphlathe.formats.links import real_path

LFS_POINTER = b"version https://git-lfs"
_LARGEST_POINTER = 1024


def data_entry(folder: Path, location: str) -> Path:
    """The name under which the file lies in the folder. It may be a link, or missing."""
    relative = _relative(location)
    path = folder / location
    if not relative.is_absolute() and ".." not in relative.parts and not os.path.lexists(path):
        path = folder
        for part in relative.parts:
            path = _entry_named(path, part)
    return path


def find_data_file(folder: Path, location: str, tensor: str, *, trusted: bool) -> Path:
    """With `trusted`, it may be behind a link that leaves the folder."""
    relative, path = _relative(location), real_path(data_entry(folder, location))
    if relative.is_absolute() or ".." in relative.parts or not (trusted or path.is_relative_to(folder.resolve())):
        raise InvalidModel(f"tensor {tensor!r} has external data outside the model's folder: {location!r}")
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises on an overlong name
        raise InvalidModel(
            f"the model keeps tensor {tensor!r} in the external data file {location!r}, which is missing; "
            "put it beside the model, or send it as a `data` part"
        )
    if path.stat().st_size < _LARGEST_POINTER and path.read_bytes().startswith(LFS_POINTER):
        raise InvalidModel(
            f"the external data file {location!r} is a Git LFS pointer; run `git lfs pull` to get the data"
        )
    return path


def _relative(location: str) -> PurePosixPath:
    return PurePosixPath(os.path.normpath(location.replace("\\", "/")))


def _entry_named(folder: Path, name: str) -> Path:
    """The file systems of macOS and Windows ignore case, and that of macOS also how an accent is composed.

    Its zips do not mark their names as UTF-8, so by the zip format those are code page 437.
    """
    forms = [unicodedata.normalize(form, name) for form in ("NFC", "NFD")]
    wanted = {spelling.casefold() for form in forms for spelling in (form, form.encode().decode("cp437"))}
    entries = folder.iterdir() if os.path.isdir(folder) else ()  # noqa: PTH112
    found = [entry for entry in entries if entry.name.casefold() in wanted]
    return found[0] if len(found) == 1 else folder / name
