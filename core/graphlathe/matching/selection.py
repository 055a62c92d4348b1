"""Which nodes the user means."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from graphlathe.errors import unknown_name
from graphlathe.ir import Model, Node

Wish = TypeVar("Wish")


def wildcard(pattern: str) -> re.Pattern[str]:
    """Only * is special, since names hold brackets and question marks."""
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)


def by_name(wishes: Mapping[str, Wish], names: Collection[str], suited: Collection[str], what: str) -> dict[str, Wish]:
    """An option's entry for each name that it means. A wildcard only means suited ones, and a later entry wins."""
    found: dict[str, Wish] = {}
    for pattern, wish in wishes.items():
        meant = [pattern] if pattern in names else [n for n in names if n in suited and wildcard(pattern).fullmatch(n)]
        if not meant:
            raise unknown_name(what, pattern, names)
        found |= dict.fromkeys(meant, wish)
    return found


def chosen_nodes(patterns: Sequence[str]) -> Callable[[Node], bool]:
    """Whether a node's op type, its name or the name of one of its outputs matches."""
    compiled = list(map(wildcard, patterns))
    return lambda node: any(each.fullmatch(name) for each in compiled for name in _names(node))


def _names(node: Node) -> list[str]:
    return [name for name in (node.operator.op_type, node.name, *(value.name for value in node.outputs)) if name]


def unmatched(patterns: Sequence[str], model: Model) -> list[str]:
    names = {name for graph in model.graphs() for node in graph.nodes if patterns for name in _names(node)}
    return [pattern for pattern in patterns if not matches_any(pattern, names)]


def matches_any(pattern: str, names: Iterable[str]) -> bool:
    return any(map(wildcard(pattern).fullmatch, names))
