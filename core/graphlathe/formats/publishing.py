"""Moving a result to where the user wants it, without harm to the source or to the old target."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, TensorProto

from graphlathe.errors import GraphlatheError, InvalidOption
from graphlathe.formats.archives import is_bundle, unpack
from graphlathe.formats.skeleton import scan, tensors_in
from graphlathe.formats.source import as_onnx_file
from graphlathe.ir import Scratch
from graphlathe.task import LOCAL_LIMITS

Transfer = Callable[[Path, Path], object]
"""Moves or copies a file of the result into the folder from which it is renamed into place."""

_MOST_LINKS = 40


@dataclass(frozen=True)
class Sources:
    """The files that a job has read."""

    model: Path | None
    others: Sequence[Path] = ()

    @cached_property
    def data(self) -> list[Path]:
        return _data_files(self.model) if self.model else []

    def is_model(self, path: Path) -> bool:
        return self.model is not None and _entry(path) in _link_chain(self.model)

    def protect(self, path: Path, advice: str) -> None:
        """Refuse to replace one of these files, or a link on the way to one."""
        for read in filter(None, (self.model, *self.others, *self.data)) if os.path.lexists(path) else ():
            if any(_is_same_entry(path, link) for link in _link_chain(read)):
                role = "the source model" if read is self.model else "the source's external data"
                role = "an input of this job" if read in self.others else role
                raise InvalidOption(f"writing {str(path)!r} would overwrite {role}; {advice}")


def publish_model(files: Sequence[Path], target: Path, sources: Sources, transfer: Transfer, *, rename: bool) -> None:
    """`files` are a model and perhaps its data file, which keeps its name unless `rename` names it after the target."""
    model, *data = files
    place = Path(os.path.realpath(target))
    if place.parent != _entry(target).parent and (data or _data_files(target)):
        place = _entry(target)  # runtimes look for the data beside the link, so the link itself is replaced
    data_places = {file: place.with_name(f"{place.name}.data" if rename else file.name) for file in data}
    if place in data_places.values():
        raise InvalidOption(f"the model and its external data cannot both be named {place.name!r}")
    is_in_place = sources.is_model(place)
    if is_in_place and place.is_file() and is_bundle(place):
        raise InvalidOption(f"the result would replace the archive {place.name!r} and all in it; choose another name")
    for path in (place, *data_places.values()):
        (Sources(None, sources.others) if is_in_place else sources).protect(path, "choose another name for the result")
    _replace({model: place}, data_places, {}, transfer)


def publish_parts(files: Sequence[Path], folder: Path, sources: Sources, transfer: Transfer) -> None:
    """`files` are the parts, perhaps their data file, and last the manifest."""
    *rest, manifest = files
    for file in files:
        sources.protect(folder / file.name, "choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    parts = {file: folder / file.name for file in rest if file.suffix != ".data"}
    data = {file: folder / file.name for file in rest if file not in parts}
    _replace(parts, data, {manifest: folder / manifest.name}, transfer)


def _replace(models: dict[Path, Path], data: dict[Path, Path], others: dict[Path, Path], transfer: Transfer) -> None:
    """Each mapping gives a file's place. Every model is whole after each rename, and a failure undoes them all."""
    places = data | models | others
    for place in places.values():
        if place.exists() and not place.is_file():
            raise InvalidOption(f"{str(place)!r} is not a regular file, so it cannot be replaced")
    with _renames(next(iter(places.values())).parent) as renames:
        staged = {file: renames.new_file() for file in places}
        for file, draft in staged.items():
            transfer(file, draft)
        for file, place in data.items():
            for model in models if place.name != file.name else ():
                _point_at(staged[model], staged[model], place.name)
            if os.path.lexists(place):
                # The old models may read this file. New ones that read a spare copy stand in while it is replaced.
                spare = renames.spare_copy(staged[file])
                for model, model_place in models.items():
                    renames.put(_point_at(staged[model], renames.new_file(), spare.name), model_place)
                renames.set_aside(place)
        for index, (file, place) in enumerate(places.items(), 1):
            renames.put(staged[file], place, is_last=index == len(places))


class _Renames:
    def __init__(self, staging: Path, undo: ExitStack, cleanup: ExitStack) -> None:
        self.staging, self.undo, self.cleanup = staging, undo, cleanup
        self.new_file = Scratch(staging).new_file

    def put(self, draft: Path, place: Path, *, is_last: bool = False) -> None:
        if place.exists():
            shutil.copymode(place, draft)
        if not os.path.lexists(place):
            self.undo.callback(place.unlink, missing_ok=True)
        elif not is_last:
            self.undo.callback(os.replace, shutil.copy2(place, self.new_file(), follow_symlinks=False), place)
        draft.replace(place)
        if is_last:
            self.undo.pop_all()

    def set_aside(self, place: Path) -> None:
        backup = self.new_file()
        self.undo.callback(lambda: os.path.lexists(backup) and backup.replace(place))
        place.replace(backup)

    def spare_copy(self, file: Path) -> Path:
        """Not a hard link, since onnx refuses a data file that has two names."""
        spare = self.staging.with_name(f".graphlathe-{secrets.token_hex(8)}.data")
        self.cleanup.callback(spare.unlink, missing_ok=True)
        return Path(shutil.copyfile(file, spare))


@contextmanager
def _renames(folder: Path) -> Iterator[_Renames]:
    with ExitStack() as cleanup, ExitStack() as undo:
        staging = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".graphlathe-", dir=folder))
        yield _Renames(Path(staging), undo, cleanup)


def _point_at(model: Path, copy: Path, data_name: str) -> Path:
    """Write a model again with another name for its one data file."""
    proto = ModelProto.FromString(model.read_bytes())
    for tensor, _ in tensors_in(proto):
        for entry in tensor.external_data if tensor.data_location == TensorProto.EXTERNAL else ():
            entry.value = data_name if entry.key == "location" else entry.value
    copy.write_bytes(proto.SerializeToString())
    return copy


def _data_files(model: Path) -> list[Path]:
    """The external data that a model names. A file that is no model names none."""
    if not model.is_file():
        return []
    with tempfile.TemporaryDirectory(prefix="graphlathe-") as name, suppress(GraphlatheError):
        scratch = Scratch(Path(name))
        unpacked, folder = unpack(model, scratch, LOCAL_LIMITS)
        return [folder / location for location in scan(as_onnx_file(unpacked, scratch), folder=folder).data_locations()]
    return []


def _entry(path: Path) -> Path:
    """The path with every link resolved, except the file's own."""
    return Path(os.path.realpath(path.parent), path.name)


def _link_chain(path: Path) -> list[Path]:
    chain = [_entry(path)]
    while chain[-1].is_symlink() and len(chain) < _MOST_LINKS:
        chain.append(_entry(chain[-1].parent / chain[-1].readlink()))
    return chain


def _is_same_entry(a: Path, b: Path) -> bool:
    """By identity, since a file system may ignore the case of names."""
    return os.path.lexists(b) and os.path.samestat(a.lstat(), b.lstat()) and a.parent.samefile(b.parent)
