"""Which nodes the user means."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from graphlathe.errors import CannotConvert
from graphlathe.ir import Model, Node
from graphlathe.report import KeptNode


def wildcard(pattern: str) -> re.Pattern[str]:
    """Only * is special, since names hold brackets and question marks."""
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)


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


def nothing_converted(precision: str, kept: Sequence[KeptNode], model: Model) -> CannotConvert:
    """The refusal of a precision that would leave the model as it is."""
    reasons = Counter(entry.reason for entry in kept).most_common(3)
    first = {entry.reason: entry.node for entry in reversed(kept)}
    causes = [f"{first[why]!r}{f' and {count - 1} more' * (count > 1)}: {why}" for why, count in reasons]
    causes = causes or [f"the model has no {'layer with a float32 weight' if precision == 'int8' else 'float32 op'}"]
    if model.functions:
        causes.append("what is inside a function that is kept stays as it is, so use functions=inline")
    if any(value.stored is not None for value in model.graph.inputs):
        causes.append("a weight that is also an input may be overridden, so add freeze_initializers=true")
    return CannotConvert(f"precision={precision} would convert nothing: {'; '.join(causes)}")
