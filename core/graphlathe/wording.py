"""Saying a thing once, however many nodes or names it is true of."""

from collections.abc import Iterable

_MOST_LISTED = 3


def listing(items: Iterable[object]) -> str:
    """The first few by their `repr`, and how many more there are."""
    words = list(dict.fromkeys(map(repr, items)))
    if len(words) > _MOST_LISTED + 1:
        words[_MOST_LISTED:] = [f"{len(words) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Plain(str):
    """A word that `listing` puts no quotes around."""

    __repr__ = str.__str__


def once(items: Iterable[object], one: str, several: str | None = None) -> list[str]:
    """One sentence, with the items in place of its first `{}`. Without items there is none."""
    distinct = list(dict.fromkeys(items))
    sentence = several if several and len(distinct) > 1 else one
    return [sentence.replace("{}", listing(distinct), 1)] if distinct else []
