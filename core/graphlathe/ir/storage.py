"""Bytes that stay on disk until someone needs them."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_SLAB_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 21
_SMALL_SIDE, _BLOCK, _PADDING = 64, 256, 16


class Span(NamedTuple):
    """A stretch of a file."""

    path: Path
    offset: int
    length: int

    def read(self) -> Array:
        data = np.empty(self.length, np.uint8)
        with io.FileIO(self.path) as file:
            file.seek(self.offset)
            rest = data.data
            while rest:
                if not (count := file.readinto(rest)):
                    raise OSError(f"{self.path.name} shrank while it was in use")
                rest = rest[count:]
        return data

    def excerpt(self, start: int, length: int) -> bytes:
        return Span(self.path, self.offset + start, length).read().tobytes()

    def chunks(self) -> Iterator[memoryview]:
        for start in range(0, self.length, _CHUNK_BYTES):
            yield Span(self.path, self.offset + start, min(_CHUNK_BYTES, self.length - start)).read().data


class Flipped(NamedTuple):
    """The transpose of a matrix in a file. Exporters leave most weights of a transformer behind a Transpose."""

    matrix: Span
    rows: int
    item_bytes: int

    @property
    def length(self) -> int:
        return self.matrix.length

    def read(self) -> Array:
        """The matrix is read in slabs of rows, so that a huge one is not in memory twice."""
        row_bytes, (path, offset, _) = self.length // self.rows, self.matrix
        result = np.empty((row_bytes // self.item_bytes, self.rows), f"u{self.item_bytes}")
        step = max(1, _SLAB_BYTES // row_bytes)
        for row in range(0, self.rows, step):
            part = result[:, row : row + step]
            slab = Span(path, offset + row * row_bytes, part.nbytes).read()
            _transpose_into(part, slab.view(part.dtype).reshape(part.shape[::-1]))
        return result.ravel().view(np.uint8)

    def excerpt(self, start: int, length: int) -> bytes:
        size, row_bytes = self.item_bytes, self.length // self.rows
        places = (divmod(index, self.rows) for index in range(start // size, -(-(start + length) // size)))
        data = b"".join(self.matrix.excerpt(row * row_bytes + column * size, size) for column, row in places)
        return data[start % size :][:length]

    def chunks(self) -> Iterator[memoryview]:
        yield self.read().data


Unread: TypeAlias = Span | Flipped


def transposed_matrix(x: Array) -> Array:
    """Like `x.T`, but a large matrix is copied here, which numpy does several times slower."""
    if min(x.shape) < _SMALL_SIDE:
        return x.T
    result = np.empty(x.shape[::-1], x.dtype)
    _transpose_into(result, x)
    return result


def _transpose_into(result: Array, x: Array) -> None:
    if min(x.shape) < _SMALL_SIDE:
        result[:] = x.T
        return
    # Rows of a round length compete for the same cache lines, so a few at a time go through a wider buffer.
    buffer = np.empty((min(_BLOCK, len(x)), x.shape[1] + _PADDING), x.dtype)[:, :-_PADDING]
    for row in range(0, len(x), _BLOCK):
        block = buffer[: len(x) - row]
        block[:] = x[row : row + _BLOCK]
        result[:, row : row + _BLOCK] = block.T


class Scratch:
    """A folder for what would otherwise sit in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spilled = folder / "spilled"
        self._numbers = itertools.count()

    def new_file(self) -> Path:
        return self.folder / f"file-{next(self._numbers)}"

    def spill(self, data: bytes | memoryview) -> Span:
        with self._spilled.open("ab") as file:
            return Span(self._spilled, file.tell(), file.write(data))
