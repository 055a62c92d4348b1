"""Deciding where each file that we write goes, and whether what lies there may be replaced.

A file may be replaced if the user named it, or if it belongs to that file alone. What the job reads may not, unless the
user named the source as the target. onnx is imported only to look into a file, since these checks come before the job.
"""

import filecmp
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from graphlathe.errors import InvalidOption
from graphlathe.formats.links import entry_of, leads_through, real_path
from graphlathe.manifest import MANIFEST_NAME, Manifest
from graphlathe.option_types import TEXT_SUFFIXES

MODEL_SUFFIXES = (".onnx", *TEXT_SUFFIXES)
_REPORT_SUFFIXES = (".json", ".html", ".htm")
_ANOTHER_NAME, _ANOTHER_FOLDER = "choose another name for the result", "choose another folder"


@dataclass(frozen=True)
class Sources:
    """The files that a job reads."""

    model: Path | None
    others: Sequence[Path] = ()

    @cached_property
    def data(self) -> list[Path]:
        return _data_files(self.model) if self.model else []

    @property
    def files(self) -> list[Path]:
        return list(filter(None, (self.model, *self.others, *self.data)))

    def is_model(self, path: Path) -> bool:
        return self.model is not None and leads_through(self.model, path)

    def protect(self, path: Path, advice: str) -> None:
        """Refuse to replace one of these files, or a link on the way to one."""
        for read in self.files if os.path.lexists(path) else ():
            if leads_through(read, path):
                role = "the source model" if read is self.model else "the source's external data"
                role = "an input of this job" if read in self.others else role
                raise InvalidOption(f"writing {str(path)!r} would overwrite {role}; {advice}")


@dataclass(frozen=True)
class Destination:
    """Where a model goes. Unless the user named the path, a link there is replaced, and the file behind it stays."""

    path: Path
    sources: Sources
    is_in_place: bool = False
    follows_link: bool = False

    @classmethod
    def named(cls, given: str | os.PathLike[str], sources: Sources) -> Self:
        """The path as the user spelled it, since `Path` drops the slash that marks a folder."""
        spelled, path = os.fsdecode(given), Path(given)
        if os.path.split(spelled)[1] in ("", ".", "..") or path.is_dir():
            example = str(path / "model.onnx")
            raise InvalidOption(f"{spelled!r} names a folder, but the result is a file; name it, as in {example!r}")
        is_in_place = sources.is_model(path)
        leads_to_source = sources.is_model(_behind_links(path))
        return cls(path, sources, is_in_place, follows_link=is_in_place or not leads_to_source)

    @property
    def name(self) -> str:
        """The name that the result's external data is called after."""
        return self._place(has_data=True).name

    def checked_place(self, data_names: Collection[str] = ()) -> Path:
        """The entry that the model replaces. Its data files go beside it, under these names."""
        place = self._place(has_data=bool(data_names))
        if place.name in data_names:
            raise InvalidOption(f"the model and its external data cannot both be named {place.name!r}")
        sources = replace(self.sources, model=None) if self.is_in_place else self.sources
        _check_replaceable(place, sources, _ANOTHER_NAME)
        if place.is_file() and not place.is_symlink() and _is_archive(place):
            raise InvalidOption(f"the result would replace the archive {place.name!r} and all in it; {_ANOTHER_NAME}")
        for name in data_names:
            _check_data(place.with_name(name), [place], sources, _ANOTHER_NAME)
        return place

    def _place(self, *, has_data: bool) -> Path:
        entry, behind = entry_of(self.path), real_path(self.path)
        # Runtimes look for the data beside the link, so a link into another folder is itself replaced.
        if not self.follows_link or (behind.parent != entry.parent and (has_data or _data_files(entry))):
            return entry
        return behind


def check_split(folder: Path, parts: Collection[str], data_names: Collection[str], sources: Sources) -> list[Path]:
    """A split replaces only an earlier split. Returns those of its parts that must go, since their data does."""
    has_split = _is_manifest(folder / MANIFEST_NAME)
    for path in (folder / name for name in (*parts, MANIFEST_NAME)):
        _check_replaceable(path, sources, _ANOTHER_FOLDER)
        if os.path.lexists(path) and not has_split:
            raise InvalidOption(f"{str(path)!r} is not from an earlier split; move it away, or {_ANOTHER_FOLDER}")
    numbered = (path for path in folder.glob("part_*.onnx") if path.stem.removeprefix("part_").isdecimal())
    old_parts = sorted(numbered) if has_split else []
    data = [folder / name for name in data_names]
    for path in data:
        _check_data(path, old_parts, sources, _ANOTHER_FOLDER)
    return [part for part in old_parts if part.name not in parts and any(_reads(part, path) for path in data)]


def report_place(path: Path, read: Sequence[Sources], written: Collection[Path]) -> Path:
    """The entry that a report replaces. `written` are the other files that the command is going to write."""
    if path.suffix.lower() not in _REPORT_SUFFIXES:
        raise InvalidOption(f"the report {str(path)!r} should end in .json or .html")
    place, advice = _behind_links(path), "choose another name for the report"
    for sources in read:
        _check_replaceable(place, sources, advice)
    if place in map(real_path, written):
        raise InvalidOption(f"the report {str(path)!r} would overwrite the model or another file of the result")
    if place.suffix.lower() not in _REPORT_SUFFIXES:
        raise InvalidOption(f"the report {str(path)!r} is a link, and would overwrite {str(place)!r}; {advice}")
    check_folder_of(place)
    return place


def check_folder_of(path: Path) -> None:
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InvalidOption(f"cannot write {str(path)!r}: its folder is missing or read-only")


def is_in_the_way(place: Path, wanted: Path) -> bool:
    """Whether `place` holds something other than `wanted`. A file that is only brought along replaces nothing."""
    if not os.path.lexists(place) or real_path(place) == real_path(wanted):
        return False
    return not (place.is_file() and filecmp.cmp(place, wanted, shallow=False))


def _behind_links(path: Path) -> Path:
    if (place := real_path(path)).is_symlink():
        raise InvalidOption(f"cannot write {str(path)!r}: its links go in a circle")
    return place


def _check_replaceable(path: Path, sources: Sources, advice: str) -> None:
    if path.exists() and not path.is_file():
        raise InvalidOption(f"{str(path)!r} is not a regular file, so it cannot be replaced")
    sources.protect(path, advice)


def _check_data(path: Path, replaced: Sequence[Path], sources: Sources, advice: str) -> None:
    """Nobody named the data file, so it may go only with the models that are replaced."""
    _check_replaceable(path, sources, advice)
    if not os.path.lexists(path):
        return
    for model in sorted(path.parent.iterdir()):
        is_model = model.name.lower().removesuffix(".gz").endswith(MODEL_SUFFIXES)
        if is_model and not any(leads_through(model, old) for old in replaced) and _reads(model, path):
            raise InvalidOption(f"writing {str(path)!r} would overwrite the external data of {model.name!r}; {advice}")
    if not any(_reads(model, path) for model in replaced):
        raise InvalidOption(
            f"the result's external data would overwrite {str(path)!r}, which is not the data of a model that the "
            f"result replaces; delete it if nothing needs it, or {advice}"
        )


def _reads(model: Path, data: Path) -> bool:
    return any(leads_through(file, data) for file in _data_files(model))


def _is_manifest(path: Path) -> bool:
    with suppress(ValidationError):
        return path.is_file() and bool(Manifest.model_validate_json(path.read_bytes()).parts)
    return False


def _data_files(model: Path) -> list[Path]:
    from graphlathe.formats.contents import data_files

    return data_files(model)


def _is_archive(path: Path) -> bool:
    from graphlathe.formats.archives import is_archive

    return is_archive(path)
