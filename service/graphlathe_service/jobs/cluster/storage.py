"""Files under GRAPHLATHE_STORAGE_URL, with what differs between a folder and an object store evened out."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem
from rq.timeouts import JobTimeoutException

from graphlathe_service.jobs.durability import flush
from graphlathe_service.problems import is_disk_full, refusal
from graphlathe_service.settings import Settings, variable

logger = logging.getLogger(__name__)

_READ_AHEAD_BYTES = _PART_BYTES = 8 << 20
_MOST_PARTS, _PARTS_AT_ONCE = 10_000, 4
"""S3 takes a file in at most that many parts."""
_SECONDS_TO_JOIN_PARTS = 600
"""S3 may take minutes to join or copy a large file. s3fs would ask again after 15 s, when the upload is no more."""


def load_driver(settings: Settings) -> None:
    """Import what the URL's protocol needs, without connecting."""
    fsspec.get_filesystem_class(fsspec.core.split_protocol(settings.storage_url)[0] or "file")


class Storage:
    """A missing file raises FileNotFoundError, and any other failure a problem that names the setting."""

    def __init__(self, settings: Settings) -> None:
        # Other machines change the files, so no listing may be remembered.
        connect = partial(fsspec.url_to_fs, settings.storage_url, use_listings_cache=False, skip_instance_cache=True)
        self._files, root = connect()
        self._large_files = self._files
        if "s3" in self._files.protocol:  # a client of their own, so that all else still notices an outage soon
            self._large_files, _ = connect()
            self._large_files.read_timeout = _SECONDS_TO_JOIN_PARTS
        self._root = root.rstrip("/")
        self._is_folder = isinstance(self._files, LocalFileSystem)

    def read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError), _explained():
            return bytes(self._files.cat_file(self._path(key)))
        return None

    def write(self, key: str, content: bytes, *, is_durable: bool = True) -> None:
        with self._replacing(key, is_durable=is_durable) as path:
            self._files.pipe_file(path, content)

    def upload(self, source: Path, key: str) -> None:
        with self._replacing(key) as path:
            self._large_files.put_file(str(source), path, **self._buffers(source.stat().st_size))

    def copy(self, source_key: str, key: str) -> None:
        with self._replacing(key, may_miss=True) as path:
            self._large_files.cp_file(self._path(source_key), path)

    def download(self, key: str, target: Path) -> None:
        with _explained(full="data_dir"):
            target.parent.mkdir(parents=True, exist_ok=True)
            self._files.get_file(self._path(key), str(target), **self._buffers(0))

    def open(self, key: str) -> BinaryIO:
        with _explained():
            return cast(BinaryIO, self._files.open(self._path(key), "rb", block_size=_READ_AHEAD_BYTES))

    def names_in(self, key: str) -> list[str]:
        with suppress(FileNotFoundError), _explained():
            return [path.rstrip("/").rpartition("/")[2] for path in self._files.ls(self._path(key), detail=False)]
        return []

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError), _explained():
            self._files.rm_file(self._path(key))

    def remove_tree(self, key: str) -> None:
        if self._is_folder:  # fsspec would stop at the first file that another process has just deleted
            shutil.rmtree(self._path(key), ignore_errors=True)
            return
        with suppress(FileNotFoundError), _explained():
            self._files.rm(self._path(key), recursive=True)

    def _buffers(self, size: int) -> dict[str, int]:
        """By default, s3fs holds ten parts of 50 MB, and copies of them."""
        part = max(_PART_BYTES, -(-size // _MOST_PARTS))
        return {"chunksize": part, "max_concurrency": _PARTS_AT_ONCE} if "s3" in self._files.protocol else {}

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"

    @contextmanager
    def _replacing(self, key: str, may_miss: bool = False, is_durable: bool = True) -> Iterator[str]:
        """Gives the path to write to, so that readers see all of the file or none."""
        with _explained(may_miss=may_miss):
            if not self._is_folder:
                yield self._path(key)
                return
            target = Path(self._path(key))
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f"{target.name}.{secrets.token_hex(4)}")
            try:
                yield str(draft)
                flush(*[draft] * is_durable)
                draft.replace(target)
                flush(*target.parents[: key.count("/") * is_durable])
            finally:
                draft.unlink(missing_ok=True)


@contextmanager
def _explained(may_miss: bool = True, full: str = "storage_url") -> Iterator[None]:
    try:
        yield
    except JobTimeoutException:
        raise
    except Exception as error:  # each driver has errors of its own
        if may_miss and isinstance(error, FileNotFoundError):
            raise
        if is_disk_full(error):
            raise refusal("disk-full", f"there is no room left in {variable(full)}") from error
        logger.warning("the storage failed: %r", error)
        detail = f"the storage at {variable('storage_url')} cannot be used ({type(error).__name__})"
        raise refusal("unavailable", detail) from error
