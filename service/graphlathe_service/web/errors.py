"""Whatever goes wrong in a request leaves as application/problem+json, or for a browser as a page."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse
from starlette.routing import Match

from graphlathe.errors import GraphlatheError
from graphlathe_service.html_report import HTML_HEADERS, error_page
from graphlathe_service.jobs.job import JOB_ID
from graphlathe_service.problems import Problem, ProblemError, explain
from graphlathe_service.web.accept import prefers_html
from graphlathe_service.web.addressing import address

PROBLEM_JSON = "application/problem+json"


def install(app: FastAPI) -> None:
    # Starlette treats `Exception` apart: it sends the reply, then lets the error through to the log.
    for error_type in (ProblemError, GraphlatheError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(error_type, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    match error:
        case ProblemError():
            return problem_reply(request, error.problem, error.headers)
        case HTTPException():
            kind = {404: "not-found", 405: "method-not-allowed"}.get(error.status_code, "bad-request")
            detail = f"{request.method} {request.scope['path']!r} is not offered; {address('/docs')} lists what is"
            headers = _allowed(request) if error.status_code == 405 else error.headers
            return problem_reply(request, Problem.of(kind, detail), headers)
        case ClientDisconnect():
            return problem_reply(request, Problem.of("bad-request", "the client left during the upload"))
    return problem_reply(request, explain(error))


def _allowed(request: Request) -> dict[str, str]:
    """Starlette names the methods of the first route on a path alone."""
    methods = [
        method
        for method, routed_as in (("DELETE", "DELETE"), ("GET", "GET"), ("HEAD", "GET"), ("POST", "POST"))
        if any(route.matches({**request.scope, "method": routed_as})[0] is Match.FULL for route in request.app.routes)
    ]
    return {"Allow": ", ".join(methods)}


def problem_reply(request: Request, problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    headers = {"Vary": "Accept", "Cache-Control": "no-store", **(headers or {})}  # a 500 passes no middleware
    if prefers_html(request.headers.get("accept", "")):
        job = JOB_ID.search(request.scope["path"])
        page = error_page(problem, address("/"), job[0] if job else None)
        return HTMLResponse(page, problem.status, {**HTML_HEADERS, **headers})
    absent = {name for name, value in problem if value is None}
    return Response(problem.model_dump_json(exclude=absent), problem.status, headers, PROBLEM_JSON)
