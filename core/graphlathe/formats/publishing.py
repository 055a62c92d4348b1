"""Putting files where `destinations` allows. Each is renamed into place, so nothing is written through a link."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from onnx import ModelProto, TensorProto

from graphlathe.formats.destinations import Destination, Sources, check_split
from graphlathe.formats.links import entry_of
from graphlathe.formats.skeleton import tensors_in
from graphlathe.ir import Scratch

Transfer = Callable[[Path, Path], object]
"""Moves or copies a file of the result into the folder from which it is renamed into place."""


def publish_model(files: Sequence[Path], destination: Destination, transfer: Transfer, *, rename: bool) -> None:
    """`files` are a model and perhaps its data file, which keeps its name unless `rename` names it after the target."""
    model, *data = files
    names = {file: f"{destination.name}.data" if rename else file.name for file in data}
    place = destination.checked_place(names.values())
    _replace({model: place}, {file: place.with_name(name) for file, name in names.items()}, {}, transfer)


def publish_parts(files: Sequence[Path], folder: Path, sources: Sources, transfer: Transfer) -> None:
    """`files` are the parts, perhaps their data file, and last the manifest."""
    *rest, manifest = files
    parts = {file: folder / file.name for file in rest if file.suffix != ".data"}
    data = {file: folder / file.name for file in rest if file not in parts}
    obsolete = check_split(folder, [file.name for file in parts], [file.name for file in data], sources)
    folder.mkdir(parents=True, exist_ok=True)
    _replace(parts, data, {manifest: folder / manifest.name}, transfer, obsolete)


def publish_text(text: str, place: Path) -> None:
    _publish(lambda draft: draft.write_text(text, "utf-8"), place)


def publish_copy(file: Path, place: Path) -> None:
    _publish(lambda draft: shutil.copy(file, draft), place)


def publish_link(to: Path, place: Path) -> None:
    """The link is relative, so that it survives a move of the folder that holds both."""
    _publish(lambda draft: draft.symlink_to(os.path.relpath(entry_of(to), entry_of(place).parent)), place)


def _publish(make: Callable[[Path], object], place: Path) -> None:
    with _renames(place.parent) as renames:
        make(draft := renames.new_file())
        renames.put(draft, place, is_last=True)


def _replace(
    models: dict[Path, Path],
    data: dict[Path, Path],
    others: dict[Path, Path],
    transfer: Transfer,
    obsolete: Sequence[Path] = (),
) -> None:
    """Each mapping gives a file's place. Every model is whole after each rename, and a failure undoes them all."""
    places = data | models | others
    with _renames(next(iter(places.values())).parent) as renames:
        staged = {file: renames.new_file() for file in places}
        for file, draft in staged.items():
            transfer(file, draft)
        for place in obsolete:
            renames.set_aside(place)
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
        if place.exists() and not draft.is_symlink():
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
