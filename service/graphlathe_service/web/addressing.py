"""What comes before routing: the proxy's prefix, and HEAD."""

from contextvars import ContextVar

from starlette.types import ASGIApp, Receive, Scope, Send

_prefix: ContextVar[str] = ContextVar("prefix", default="")


def address(path: str) -> str:
    """A path of ours as the client must ask for it."""
    return _prefix.get() + path


def route_path(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


class UnderPrefix:
    """A proxy may pass the prefix on or take it off. ASGI wants it in the path."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self.app, self.prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and self.prefix:
            _prefix.set(self.prefix)
            path = scope["path"]
            own = path.removeprefix(self.prefix) if f"{path}/".startswith(f"{self.prefix}/") else path
            scope.update(root_path=self.prefix, path=self.prefix + (own or "/"))
        await self.app(scope, receive, send)


class HeadAsGet:
    """The server drops the body. Streamed replies see `is_head`, and do not make one."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "HEAD":
            await self.app(scope, receive, send)
            return
        headers = [header for header in scope["headers"] if header[0] != b"range"]  # RFC 9110 has it for GET alone
        inner = {**scope, "method": "GET", "headers": headers, "is_head": True}
        await self.app(inner, receive, send)
        scope["route"] = inner.get("route")
