"""Bodies that are made while they are sent, so that no result is ever held in memory."""

import zipfile
from base64 import b64encode
from collections.abc import Callable, Generator
from typing import BinaryIO

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from graphlathe.report import Report

REPORT_NAME = "report.json"
CHUNK_BYTES = 3 << 18  # a multiple of 3, so that base64 pads the last chunk alone

OpenResult = Callable[[str], BinaryIO]
Body = Generator[bytes, None, None]


class Streamed(StreamingResponse):
    """Closes its files when the client leaves. Starlette leaves that to the garbage collector."""

    def __init__(self, body: Body, status: int, headers: dict[str, str], media_type: str, *files: BinaryIO) -> None:
        super().__init__(body, status, headers, media_type)
        self._body, self._files = body, files

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope.get("is_head"):
                self._body.close()
            await super().__call__(scope, receive, send)
        finally:
            self._body.close()
            for file in self._files:
                file.close()


def report_with_contents(report: Report, open_result: OpenResult) -> Body:
    yield b'{"files":['
    for index, file in enumerate(report.files):
        yield (b"," if index else b"") + file.model_dump_json().removesuffix("}").encode() + b',"content":"'
        yield from map(b64encode, chunks(open_result(file.name), 0, file.bytes))
        yield b'"}'
    yield b"]," + report.model_dump_json(exclude={"files"}).removeprefix("{").encode()


def zip_of_results(report: Report, open_result: OpenResult) -> Body:
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w", zipfile.ZIP_STORED) as archive:
        for file in report.files:
            with archive.open(_entry(file.name, file.bytes), "w") as entry:
                for chunk in chunks(open_result(file.name), 0, file.bytes):
                    entry.write(chunk)
                    yield outbox.take()
        archive.writestr(_entry(REPORT_NAME), report.model_dump_json(indent=2))
    yield outbox.take()


def _entry(name: str, size: int = 0) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.file_size = size  # tells zipfile beforehand whether it needs Zip64
    entry.external_attr = 0o100644 << 16
    return entry


def chunks(file: BinaryIO, start: int, stop: int) -> Body:
    with file:
        file.seek(start)
        for offset in range(start, stop, CHUNK_BYTES):
            yield file.read(min(CHUNK_BYTES, stop - offset))


class _Outbox:
    """A file that cannot seek, and holds what was written until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: bytes, /) -> int:
        self._pieces.append(piece)
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass
