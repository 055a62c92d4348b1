"""Whatever goes wrong in a request leaves as application/problem+json."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from graphlathe.errors import GraphlatheError
from graphlathe_service.problems import Problem, ProblemError, explain

PROBLEM_JSON = "application/problem+json"


def install(app: FastAPI) -> None:
    # Starlette treats `Exception` apart: it sends the reply, then lets the error through to the log.
    for error_type in (ProblemError, GraphlatheError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(error_type, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    match error:
        case ProblemError():
            return _reply(error.problem, error.headers)
        case HTTPException():
            kind = {404: "not-found", 405: "method-not-allowed"}.get(error.status_code, "bad-request")
            detail = f"{request.method} {request.scope['path']!r} is not offered; /docs lists what is"
            return _reply(Problem.of(kind, detail), _allowed(request) if error.status_code == 405 else error.headers)
        case ClientDisconnect():
            return _reply(Problem.of("bad-request", "the client left during the upload"))
    return _reply(explain(error))


def _allowed(request: Request) -> dict[str, str]:
    """Starlette names the methods of the first route on a path alone."""
    methods = [
        method
        for method in ("DELETE", "GET", "HEAD", "POST")
        if any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)
    ]
    return {"Allow": ", ".join(methods)}


def _reply(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    absent = {name for name, value in problem if value is None}
    return Response(problem.model_dump_json(exclude=absent), problem.status, headers, PROBLEM_JSON)
