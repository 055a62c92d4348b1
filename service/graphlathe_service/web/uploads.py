"""Streaming a request's body into a job's folder."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from functools import partial

from pydantic import ByteSize
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from graphlathe.options import BaseOptions
from graphlathe_service.jobs.fingerprint import Fingerprint
from graphlathe_service.jobs.job import JobFolder
from graphlathe_service.problems import Problem, ProblemError, refusal
from graphlathe_service.settings import variable
from graphlathe_service.web.multipart import MultipartUpload
from graphlathe_service.web.query import Query

_BATCH_BYTES = 1 << 20


async def receive_upload(
    request: Request, query: Query, limit: ByteSize, folder: JobFolder, fingerprint: Fingerprint
) -> BaseOptions:
    """Store the uploaded files and return the options, those of the `options` part winning over the query's."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = _limited(request.stream(), limit)
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    is_form, coding = media_type.strip() == b"multipart/form-data", request.headers.get("content-encoding", "identity")
    if coding.strip().lower() not in ("identity", "", *(() if is_form else ("gzip", "x-gzip"))):
        detail = f"Content-Encoding is {coding!r}; only a raw body may have a coding, and only gzip"
        raise ProblemError(
            Problem.of("unsupported-encoding", detail), {"Accept-Encoding": "identity" if is_form else "gzip"}
        )
    if not is_form:
        with folder.model.open("xb") as file:
            await _pour(body, partial(fingerprint.write, file))
        return query.model.parse(query.options)
    with closing(MultipartUpload(folder, fingerprint, parameters.get(b"boundary"))) as upload:
        await _pour(body, upload.write)
        return query.model.parse(query.options | upload.finish())


async def _limited(chunks: AsyncIterator[bytes], limit: ByteSize) -> AsyncIterator[bytes]:
    received = 0
    async for chunk in chunks:
        received += len(chunk)
        if received > limit:
            raise _too_large(limit)
        yield chunk


async def _pour(chunks: AsyncIterator[bytes], write: Callable[[bytes], object]) -> None:
    """Write in a thread, so that a slow disk stalls no other request, and in batches, so that this costs little."""
    batch: list[bytes] = []
    size = 0
    async for chunk in chunks:
        batch.append(chunk)
        size += len(chunk)
        if size >= _BATCH_BYTES:
            await asyncio.to_thread(write, b"".join(batch))
            batch, size = [], 0
    await asyncio.to_thread(write, b"".join(batch))


def _too_large(limit: ByteSize) -> ProblemError:
    return refusal("too-large", f"the upload is larger than {limit.human_readable()} ({variable('max_upload_size')})")
