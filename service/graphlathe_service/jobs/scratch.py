"""The local folders that a process works in."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from graphlathe_service.settings import Settings


@contextmanager
def data_folder(settings: Settings) -> Iterator[Path]:
    if settings.data_dir:
        yield settings.data_dir.absolute()
    else:
        with TemporaryDirectory(prefix="graphlathe-") as temporary:
            yield Path(temporary)


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """A folder for this process alone, locked while it lives. Those that killed processes left are deleted."""
    with data_folder(settings) as data:
        root = data / "scratch"
        root.mkdir(parents=True, exist_ok=True)
        with _locked(root, fcntl.LOCK_EX) as root_lock:
            for other in root.iterdir():
                with suppress(OSError), _locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(other)
            with TemporaryDirectory(dir=root) as own, _locked(Path(own), fcntl.LOCK_EX):
                fcntl.flock(root_lock, fcntl.LOCK_UN)
                yield Path(own)


@contextmanager
def _locked(folder: Path, operation: int) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield descriptor
    finally:
        os.close(descriptor)
