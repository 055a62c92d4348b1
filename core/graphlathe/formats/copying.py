"""Getting the pieces of a file onto the disk, with little memory and on two cores."""

import hashlib
import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from graphlathe.formats.wire import Piece, length_of
from graphlathe.ir import Span
from graphlathe.ir.storage import Flipped
from graphlathe.report import ResultFile

_LARGEST_AHEAD = 1 << 25

Ready = bytes | memoryview | Span


def write_file(path: Path, pieces: list[Piece]) -> ResultFile:
    """Its `sha256` is left empty."""
    with path.open("wb") as file:
        _write(file, _transposed_ahead(pieces))
    return ResultFile(name=path.name, bytes=length_of(pieces), sha256="")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _transposed_ahead(pieces: list[Piece]) -> Iterator[Ready]:
    """While one matrix is written, the next two are made. A huge one waits for its turn."""
    early = (piece for piece in pieces if isinstance(piece, Flipped) and piece.length <= _LARGEST_AHEAD)
    with ThreadPoolExecutor(2) as pool:
        ahead = deque(pool.submit(piece.read) for piece in islice(early, 2))
        for piece in pieces:
            if not isinstance(piece, Flipped):
                yield piece
            elif piece.length > _LARGEST_AHEAD:
                yield piece.read().data
            else:
                yield ahead.popleft().result().data
                ahead.extend(pool.submit(later.read) for later in islice(early, 1))


def _write(file: BinaryIO, pieces: Iterable[Ready]) -> None:
    for piece in pieces:
        if isinstance(piece, Span):
            file.writelines(_copy_in_kernel(file, piece).chunks())
        else:
            file.write(piece)


def _copy_in_kernel(file: BinaryIO, span: Span) -> Span:
    """Returns what is left, which is all of it where the system cannot do this."""
    file.flush()
    offset, end = span.offset, span.offset + span.length
    with io.FileIO(span.path) as source, suppress(OSError, AttributeError):
        while offset < end and (count := os.sendfile(file.fileno(), source.fileno(), offset, end - offset)):
            offset += count
    return Span(span.path, offset, end - offset)
