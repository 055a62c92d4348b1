"""Choosing the form of the reply from the headers Accept (RFC 9110, section 12.5.1) and Prefer."""

from enum import StrEnum

from python_multipart.multipart import parse_options_header

from graphlathe_service.problems import refusal


class Form(StrEnum):
    REPORT = "application/json"
    MODEL = "application/octet-stream"
    ZIP = "application/zip"


def choose_form(accept: str) -> Form:
    best = max(Form, key=lambda form: _preference(accept, form))
    if _preference(accept, best)[0] > 0:
        return best
    raise refusal("not-acceptable", f"Accept is {accept!r}, but the reply is one of {', '.join(Form)}")


def prefers_html(accept: str) -> bool:
    html = _preference(accept, "text/html")
    return html[0] > 0 and html > _preference(accept, Form.REPORT)


def prefers_async(prefer: str) -> bool:
    """RFC 7240."""
    return any(entry.partition(";")[0].strip().lower() == "respond-async" for entry in prefer.split(","))


def _preference(accept: str, media_type: str) -> tuple[float, int]:
    """The weight of the narrowest range that covers the type. At equal weights, a narrower range wins."""
    weights = dict(_weighted(entry) for entry in accept.split(",") if entry.strip()) or {"*/*": 1.0}
    for breadth, media_range in enumerate((media_type, f"{media_type.partition('/')[0]}/*", "*/*")):
        if media_range in weights:
            return weights[media_range], -breadth
    return 0, 0


def _weighted(entry: str) -> tuple[str, float]:
    media_range, parameters = parse_options_header(entry)
    try:
        weight = float(parameters.get(b"q", b"1"))
    except ValueError:
        weight = 1.0
    return media_range.decode("latin-1").strip().lower(), weight
