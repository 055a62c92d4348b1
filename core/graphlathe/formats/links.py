"""Telling which names lead to the same file."""

import os
import unicodedata
from pathlib import Path

_MOST_LINKS = 40


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on links that go in a circle."""
    return Path(os.path.realpath(path))


def entry_of(path: Path) -> Path:
    """The path with every link resolved, except the file's own."""
    return real_path(path.parent) / path.name


def link_chain(path: Path) -> list[Path]:
    """The path's entry, and those that it leads to, in order."""
    chain = [entry_of(path)]
    while chain[-1].is_symlink() and len(chain) < _MOST_LINKS:
        chain.append(entry_of(chain[-1].parent / chain[-1].readlink()))
    return chain


def leads_through(path: Path, entry: Path) -> bool:
    """Whether replacing `entry` would change what `path` holds."""
    return os.path.lexists(entry) and any(_is_same_entry(entry, link) for link in link_chain(path))


def _is_same_entry(a: Path, b: Path) -> bool:
    """A file system may ignore case and how accents are composed. Two hard links to one file are two entries."""
    first, second = (unicodedata.normalize("NFC", path.name).casefold() for path in (a, b))
    is_same_file = first == second and os.path.lexists(b) and os.path.samestat(a.lstat(), b.lstat())
    return is_same_file and a.parent.samefile(b.parent)
