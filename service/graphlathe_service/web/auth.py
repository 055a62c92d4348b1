"""The optional bearer token, and the cookie that stands for it in a browser."""

import hmac
import re

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from graphlathe_service.problems import Problem
from graphlathe_service.settings import variable
from graphlathe_service.web.addressing import address, route_path
from graphlathe_service.web.errors import problem_reply

_OPEN = re.compile(r"/(healthz|readyz|openapi\.json|docs|docs/assets/[\w.-]+|assets/(netron/)?[\w.-]*)?")
_COOKIE = "graphlathe"
_PAGE_HEADER = "x-graphlathe-page"
"""Another site cannot make a browser send this, so only with it does the cookie allow more than reading."""


class BearerToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.proof = app, _proof(token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = self.app
        if scope["type"] == "http":
            request = Request(scope)
            request.state.needs_token = not self._is_authorized(request)
            if request.state.needs_token and not _OPEN.fullmatch(route_path(scope)):
                detail = f"send the server's {variable('token')} as `Authorization: Bearer <token>`"
                reply = problem_reply(request, Problem.of("unauthorized", detail), _challenge(request))
            elif route_path(scope) == "/session" and request.method in ("POST", "DELETE"):
                reply = self._cookie_reply(request)
        await reply(scope, receive, send)

    def _is_authorized(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":  # proofs have one length, so the time taken tells nothing of the token's
            return hmac.compare_digest(_proof(token.strip().encode("latin-1")), self.proof)
        may_use_cookie = request.method in ("GET", "HEAD") or _PAGE_HEADER in request.headers
        return may_use_cookie and hmac.compare_digest(request.cookies.get(_COOKIE, "").encode(), self.proof.encode())

    def _cookie_reply(self, request: Request) -> Response:
        """POST signs in, and DELETE signs out."""
        reply, is_secure = Response(status_code=204), request.url.scheme == "https"
        if request.method == "POST":
            reply.set_cookie(_COOKIE, self.proof, path=address("/"), httponly=True, secure=is_secure)
        else:
            reply.delete_cookie(_COOKIE, path=address("/"), httponly=True, secure=is_secure)
        return reply


def _challenge(request: Request) -> dict[str, str]:
    """RFC 6750, section 3: there is at least one parameter, and an error only if a token was sent."""
    has_token = request.headers.get("authorization", "").lower().startswith("bearer ")
    return {"WWW-Authenticate": 'Bearer realm="graphlathe"' + ', error="invalid_token"' * has_token}


def _proof(token: bytes) -> str:
    return hmac.new(token, b"graphlathe session", "sha256").hexdigest()
