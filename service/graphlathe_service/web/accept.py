"""Choosing the form of the reply from the Accept header (RFC 9110, section 12.5.1)."""

from enum import StrEnum

from python_multipart.multipart import parse_options_header

from graphlathe_service.problems import refusal


class Form(StrEnum):
    REPORT = "application/json"
    MODEL = "application/octet-stream"
    ZIP = "application/zip"


def choose_form(accept: str) -> Form:
    weights = dict(_weighted(entry) for entry in accept.split(",") if entry.strip()) or {"*/*": 1.0}

    def preference(form: Form) -> tuple[float, int]:
        """The weight of the narrowest range that covers the form. At equal weights, a narrower range wins."""
        for breadth, media_range in enumerate((form.value, "application/*", "*/*")):
            if media_range in weights:
                return weights[media_range], -breadth
        return 0, 0

    best = max(Form, key=preference)
    if preference(best)[0] > 0:
        return best
    raise refusal("not-acceptable", f"Accept is {accept!r}, but the reply is one of {', '.join(Form)}")


def _weighted(entry: str) -> tuple[str, float]:
    media_range, parameters = parse_options_header(entry)
    try:
        weight = float(parameters.get(b"q", b"1"))
    except ValueError:
        weight = 1.0
    return media_range.decode("latin-1").strip().lower(), weight
