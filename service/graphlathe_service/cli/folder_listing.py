"""What lies in a folder of models."""

import heapq
import os
from dataclasses import dataclass, field
from pathlib import Path

from graphlathe.formats.archives import is_finder_file
from graphlathe.formats.contents import data_files
from graphlathe.formats.destinations import MODEL_SUFFIXES
from graphlathe.formats.links import entry_of, link_chain, real_path


@dataclass
class Listing:
    """Every path starts with the folder's own."""

    models: dict[Path, list[Path]] = field(default_factory=dict)
    """Each model, with its data files."""
    linked_models: dict[Path, Path] = field(default_factory=dict)
    """Those of the models that are only another name for one, and that one."""
    other_files: list[Path] = field(default_factory=list)
    folders: dict[Path, Path] = field(default_factory=dict)
    """By their real paths."""
    linked_folders: dict[Path, Path] = field(default_factory=dict)
    """Links to a folder that is listed under another name, and that name."""


def list_folder(source: Path, target: Path) -> Listing:
    """What is hidden, such as .git and .cache, is passed over. So is the target, if it lies inside the source."""
    listing, files = Listing(), []
    pending = [(False, source)]  # links come last, so that a folder is listed under its own name if it has one
    while pending:
        is_linked, folder = heapq.heappop(pending)
        real = real_path(folder)
        if real in listing.folders:
            listing.linked_folders[folder] = listing.folders[real]
        elif folder == source or real != real_path(target):
            listing.folders[real] = folder
            _, inner, names = next(os.walk(folder), ("", [], []))
            for path in (folder / name for name in inner if not name.startswith(".")):
                heapq.heappush(pending, (is_linked or path.is_symlink(), path))
            files += [folder / name for name in sorted(names) if not is_finder_file(folder.relative_to(source) / name)]
    listing.models = {path: data_files(path) for path in files if path.name.lower().endswith(MODEL_SUFFIXES)}
    listing.linked_models = _linked_models(listing.models)
    data = {link for listed in listing.models.values() for file in listed for link in link_chain(file)}
    visible = (path for path in files if not path.name.startswith("."))
    listing.other_files = [path for path in visible if path not in listing.models and entry_of(path) not in data]
    return listing


def _linked_models(models: dict[Path, list[Path]]) -> dict[Path, Path]:
    """A link in another folder finds its data there, so with other data it is a model of its own."""
    by_entry = {entry_of(path): path for path in models}
    data = {path: list(map(real_path, files)) for path, files in models.items()}
    linked = {}
    for path in filter(Path.is_file, models):
        behind = (by_entry[entry] for entry in reversed(link_chain(path)[1:]) if entry in by_entry)
        if original := next((other for other in behind if data[other] == data[path]), None):
            linked[path] = original
    return linked
