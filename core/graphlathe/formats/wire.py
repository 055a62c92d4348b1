"""Just enough of the protobuf wire format to find the tensors in a model and swap their bytes.

Reading lifts large payloads out this way, and writing splices them back in. protobuf itself only ever sees the
weightless skeleton, which keeps memory flat and lifts its 2 GB limit.
"""

import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from graphlathe.ir.storage import Unread
from graphlathe.ir.tensor import SMALL_BYTES

Piece = bytes | Unread

MAX_DEPTH = 96
"""protobuf refuses messages that nest much deeper."""
VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5
_WINDOW_BYTES = 1 << 14

# The ways down from a model to its tensors: message -> field number -> message.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 11: "graph"},
}


class Malformed(Exception):
    """The bytes are not a protobuf message."""


class Truncated(Malformed):
    """A field runs past the end of its message."""


class Field(NamedTuple):
    number: int
    start: int
    body: int
    end: int


def varint(number: int) -> bytes:
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


def header(number: int, length: int) -> bytes:
    return varint(number << 3 | LENGTH_DELIMITED) + varint(length)


def length_of(pieces: list[Piece]) -> int:
    return sum([len(piece) if isinstance(piece, bytes) else piece.length for piece in pieces])


class Scanner:
    """Walks the fields of a file through a small window."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._window, self._window_start = b"", 0

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def _varint(self, position: int) -> tuple[int, int]:
        at = position - self._window_start
        if not 0 <= at <= len(self._window) - 10:
            self._window, self._window_start, at = self.read(position, position + _WINDOW_BYTES), position, 0
        if at < len(self._window) and self._window[at] < 0x80:
            return self._window[at], position + 1
        number = 0
        for index, byte in enumerate(self._window[at : at + 10]):
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return number, position + index + 1
        raise (Truncated if len(self._window) - at < 10 else Malformed)(f"no number at byte {position}")

    def long_fields(self, position: int, end: int, among_first: int = sys.maxsize) -> Iterator[Field]:
        """Those fields of a message that are long enough to hold a large tensor, or its bytes."""
        for _ in range(among_first):
            if position >= end:
                return
            start, at, window = position, position - self._window_start, self._window
            if 0 <= at < len(window) - 2 and 8 <= window[at] < 0x80 and window[at] & 7 in (VARINT, LENGTH_DELIMITED):
                # Nearly all fields start with a tag of one byte and a number of one or two, and are short.
                number, body = window[at + 1], position + 2
                if number > 0x7F:
                    number, body = number - 0x80 + (window[at + 2] << 7), body + 1
                after = body + number if window[at] & 7 else body
                if number < SMALL_BYTES and after <= end:
                    position = after
                    continue
            tag, body = self._varint(position)
            wire_type = tag & 7
            if tag < 8:
                raise Malformed(f"no field at byte {start}")
            if wire_type == LENGTH_DELIMITED:
                length, body = self._varint(body)
                position = body + length
            elif wire_type == VARINT:
                position = self._varint(body)[1]
            elif wire_type in (FIXED32, FIXED64):
                position = body + (4 if wire_type == FIXED32 else 8)
            else:
                raise Malformed(f"no field at byte {start}")
            if position > end:
                raise Truncated(f"the field at byte {start} needs {position - end} more bytes")
            if position - body >= SMALL_BYTES:
                yield Field(tag >> 3, start, body, position)

    def replace_large_tensors(self, size: int, replace: Callable[[int, int], list[Piece]]) -> list[Piece]:
        """The model, with `replace(start, end)` in place of each large tensor."""

        def rewrite(message: str, start: int, end: int, depth: int) -> list[Piece]:
            if message == "tensor":
                return replace(start, end)
            if depth > MAX_DEPTH:
                raise Malformed("its graphs nest too deeply")
            pieces: list[Piece] = []
            routes = _ROUTES[message]
            for number, field_start, body, field_end in self.long_fields(start, end):
                if number in routes:
                    inner = rewrite(routes[number], body, field_end, depth + 1)
                    pieces += [self.read(start, field_start) + header(number, length_of(inner)), *inner]
                    start = field_end
            return [*pieces, self.read(start, end)]

        return rewrite("model", 0, size, 0)
