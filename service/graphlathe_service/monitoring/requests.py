"""Giving each request an id, a log line and a place in the metrics."""

import logging
import re
import secrets
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphlathe_service.logs import request_id
from graphlathe_service.monitoring.metrics import Metrics

logger = logging.getLogger("graphlathe.requests")

_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_METHODS = ("DELETE", "GET", "HEAD", "POST")
_PROBES = ("/healthz", "/readyz", "/metrics")
_CLIENT_WENT_AWAY = 499


class ObserveRequests:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "")
        identifier = given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8)
        request_id.set(identifier)
        status, start = _CLIENT_WENT_AWAY, time.perf_counter()

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-Id"] = identifier
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        except Exception:
            status = 500
            raise
        finally:
            self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern and not the path, which would give a job's id away.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self.metrics.requests.labels(method, route, status).inc()
        self.metrics.request_seconds.labels(route).observe(seconds)
        if route not in _PROBES or status != 200:
            fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
            logger.info("%s %s %s", method, route, status, extra={"fields": fields})
