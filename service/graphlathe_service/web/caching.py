"""What caches may keep (RFC 9111), and requests that depend on what a client has kept (RFC 9110, section 13)."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphlathe_service.problems import refusal


class CacheControl:
    """Without the header, a cache guesses a lifetime, and may show a job's old state or a script of the last version.

    What has an ETag may be kept by the client alone, who must ask before each use. Nothing else is kept.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Cache-Control", "private, no-cache" if "etag" in headers else "no-store")
            await send(message)

        await self.app(scope, receive, marked)


def require_match(headers: Headers, etag: str | None = None) -> None:
    """If-Match compares strongly, so a weak tag never matches."""
    if "if-match" in headers and not _tags(headers, "if-match") & {etag, "*"}:
        raise refusal("precondition-failed", f"If-Match does not name the ETag, which is {etag or 'absent'}")


def is_known(headers: Headers, etag: str) -> bool:
    return bool(_tags(headers, "if-none-match") & {etag, f"W/{etag}", "*"})


def _tags(headers: Headers, name: str) -> set[str]:
    return {tag.strip() for tag in ",".join(headers.getlist(name)).split(",")}
