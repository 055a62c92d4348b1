"""One result file, whole or in part (RFC 9110, section 14). Starlette's FileResponse reads local paths only."""

import re
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.responses import Response

from graphlathe.report import ResultFile
from graphlathe_service.problems import Problem, ProblemError, refusal
from graphlathe_service.web.accept import Form
from graphlathe_service.web.caching import is_known, require_match
from graphlathe_service.web.streams import OpenResult, Streamed, chunks

_RANGE = re.compile(r"bytes=\s*(?:([0-9]{1,30})-([0-9]{0,30})|-([0-9]{1,30}))", re.IGNORECASE)


def download(file: ResultFile, saved_as: str, open_result: OpenResult, request_headers: Headers) -> Response:
    etag = f'"{file.sha256}"'
    require_match(request_headers, etag)
    if is_known(request_headers, etag):
        return Response(status_code=304, headers={"ETag": etag})
    headers = {"Accept-Ranges": "bytes", "ETag": etag, "Content-Disposition": attachment(saved_as)}
    status, start, stop = 200, 0, file.bytes
    wanted = request_headers.get("range", "")
    if wanted.lower().startswith("bytes=") and "," not in wanted and request_headers.get("if-range", etag) == etag:
        status, (start, stop) = 206, _span(wanted, file.bytes)
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{file.bytes}"
    headers["Content-Length"] = str(stop - start)
    try:
        content = open_result(file.name)
    except FileNotFoundError:
        raise refusal("not-found", f"the file {file.name!r} has been deleted") from None
    return Streamed(chunks(content, start, stop), status, headers, Form.MODEL, content)


def _span(wanted: str, size: int) -> tuple[int, int]:
    kind = "bad-request"
    if match := _RANGE.fullmatch(wanted):
        first, last, tail = match.groups()
        start = max(size - int(tail), 0) if tail else int(first)
        stop = min(int(last) + 1, size) if last else size
        if start < stop:
            return start, stop
        kind = "range-not-satisfiable"
    detail = f"Range {wanted!r} names no part of a file of {size} bytes"
    raise ProblemError(Problem.of(kind, detail), {"Content-Range": f"bytes */{size}"})


def attachment(name: str) -> str:
    quoted = quote(name)
    return f'attachment; filename="{name}"' if quoted == name else f"attachment; filename*=utf-8''{quoted}"
