"""Reading a tar within bounds. `tarfile` takes a long name or a pax record into memory, whatever size it declares."""

import tarfile
from typing import Any

from graphlathe.errors import InvalidModel

_MOST_BYTES_EACH, _MOST_BYTES_IN_ALL = 1 << 16, 1 << 27


class Tar(tarfile.TarFile):
    _header_bytes = 0

    def next(self) -> tarfile.TarInfo | None:
        """All that is read on the way to the next member is its header."""
        file, allowed = self.fileobj, min(_MOST_BYTES_EACH, _MOST_BYTES_IN_ALL - self._header_bytes)
        metered: Any = _Metered(file, allowed)
        self.fileobj = metered
        try:
            return super().next()
        finally:
            self.fileobj = file
            self._header_bytes += allowed - metered.left


class _Metered:
    def __init__(self, file: Any, allowed: int) -> None:
        self._file, self.left = file, allowed
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> Any:
        if not 0 <= size <= self.left:
            raise InvalidModel(f"the archive's file names and headers are too long: one declares {size:,} bytes")
        self.left -= size
        return self._file.read(size)
