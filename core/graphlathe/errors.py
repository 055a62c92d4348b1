"""The ways a request can be refused. Each `kind` is stable: it ends the `type` of an HTTP problem."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar

from graphlathe.report import Report

_MOST_LISTED = 10


class GraphlatheError(Exception):
    """A refusal whose message names the node, value, option or setting at fault."""

    kind: ClassVar[str] = "refused"


class InvalidModel(GraphlatheError):
    """The model, or a file sent with it, cannot be used."""

    kind = "invalid-model"


class InvalidOption(GraphlatheError):
    """An option is unknown, malformed or does not fit the model."""

    kind = "invalid-option"


class CannotConvert(InvalidOption):
    """The options are well formed, but this model cannot be made to meet them."""


class TooLarge(GraphlatheError):
    """The model is over a limit of the service."""

    kind = "too-large"


class ValidationFailed(GraphlatheError):
    """No result could be shown to agree with the original. `report` has the details."""

    kind = "validation-failed"

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


class OutOfOrder(GraphlatheError):
    """A part of a split model was run before its turn."""

    kind = "out-of-order"


def nearest_names(name: str, known: Iterable[str]) -> list[str]:
    names = sorted(known)
    containing = sorted((other for other in names if name and name.lower() in other.lower()), key=len)
    return list(dict.fromkeys([*get_close_matches(name, names, n=3, cutoff=0.5), *containing]))[:3]


def unknown_name(what: str, name: str, known: Iterable[str]) -> InvalidOption:
    """The error for a misspelled name. It suggests the nearest, and lists the rest if they are few or none is near."""
    names = sorted(known)
    nearest, pieces = nearest_names(name, names), {piece.strip() for piece in name.split(",")}
    message = f"unknown {what} {name!r}"
    if len(pieces) > 1 and pieces.issubset(names):
        return InvalidOption(f"{message}; give each name as an entry of its own")
    if nearest:
        message += f"; did you mean {' or '.join(map(repr, nearest))}?"
    if len(nearest) < len(names) and (not nearest or len(names) <= _MOST_LISTED):
        more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
        message += f"{' Choose' if nearest else '; choose'} from {', '.join(map(repr, names[:_MOST_LISTED]))}{more}"
    return InvalidOption(message)
