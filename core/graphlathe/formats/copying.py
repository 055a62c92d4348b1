"""Getting the pieces of a file onto the disk, with little memory and on two cores."""

import hashlib
import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from graphlathe.formats.wire import Piece, length_of
from graphlathe.ir import Span
from graphlathe.ir.storage import Flipped
from graphlathe.report import ResultFile

_BLOCK_BYTES, _BLOCKS_AHEAD = 1 << 18, 3
_LARGEST_AHEAD = 1 << 25

Ready = bytes | memoryview | Span


def write_file(path: Path, pieces: list[Piece], needs_digest: bool) -> ResultFile:
    digest = ""
    with path.open("wb") as file:
        if needs_digest:
            digest = _write_and_hash(file, _transposed_ahead(pieces))
        else:
            _write(file, _transposed_ahead(pieces))
    return ResultFile(name=path.name, bytes=length_of(pieces), sha256=digest)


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


def _write_and_hash(file: BinaryIO, pieces: Iterable[Ready]) -> str:
    digest, hashing = hashlib.sha256(), deque[Future[None]]()
    # Hashing takes longer than copying, so it gets a thread.
    with ThreadPoolExecutor(1) as hasher:
        for block in _blocks(pieces):
            hashing.append(hasher.submit(digest.update, block))
            file.write(block)
            if len(hashing) > _BLOCKS_AHEAD:
                hashing.popleft().result()
    return digest.hexdigest()


def _blocks(pieces: Iterable[Ready]) -> Iterator[bytes | memoryview]:
    """The content, with short pieces joined."""
    short: list[bytes | memoryview] = []
    size = 0
    for piece in pieces:
        for chunk in piece.chunks() if isinstance(piece, Span) else [piece]:
            if short and size + len(chunk) > _BLOCK_BYTES:
                yield b"".join(short)
                short, size = [], 0
            if len(chunk) > _BLOCK_BYTES:
                yield chunk
            else:
                short.append(chunk)
                size += len(chunk)
    yield b"".join(short)
