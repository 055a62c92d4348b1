"""The optional bearer token."""

import hashlib
import hmac
import re

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from graphlathe_service.problems import Problem
from graphlathe_service.settings import variable
from graphlathe_service.web.errors import PROBLEM_JSON

_OPEN = re.compile(r"/(healthz|readyz|openapi\.json|docs|docs/assets/[\w.-]+)?")


class BearerToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.digest = app, hashlib.sha256(token.encode()).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _OPEN.fullmatch(scope["path"]) or self._is_authorized(Headers(scope=scope)):
            await self.app(scope, receive, send)
            return
        problem = Problem.of(
            "unauthorized", f"send the server's {variable('token')} as `Authorization: Bearer <token>`"
        )
        reply = Response(problem.model_dump_json(exclude_none=True), 401, {"WWW-Authenticate": "Bearer"}, PROBLEM_JSON)
        await reply(scope, receive, send)

    def _is_authorized(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # Digests have one length, so the time taken tells nothing of the token's either.
        given = hashlib.sha256(token.strip().encode("latin-1")).digest()
        return hmac.compare_digest(given, self.digest) and scheme.lower() == "bearer"
