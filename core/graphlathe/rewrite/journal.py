"""Which rule made or removed each node of the main graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphlathe.ir import Graph, Node


@dataclass(frozen=True, eq=False)
class Step:
    """One firing, as the origin of the nodes that it made."""

    rules: tuple[str, ...]
    """Those that led up to it, and then its own. A fusion names only the fusions before it."""
    replaced: Sequence["Origin"]
    is_fusion: bool


Origin = Step | str
"""A node of the original goes by the name of its first output."""


def first_output(node: Node) -> str:
    return next((value.name for value in node.outputs if value), "")


class Journal:
    def __init__(self, origins: dict[Node, Origin], ended_by: dict[str, str]) -> None:
        self.origins = origins
        """For each node that is in the graph now."""
        self.ended_by = ended_by
        """The rule that took each of the original's nodes away."""

    @classmethod
    def of(cls, graph: Graph) -> "Journal":
        return cls({node: first_output(node) for node in graph.nodes}, {})

    def copy(self, graph: Graph, clone: Graph) -> "Journal":
        twins = zip(graph.nodes, clone.nodes, strict=True)
        return Journal({twin: self.origins[node] for node, twin in twins if node in self.origins}, dict(self.ended_by))

    def note(self, rule: str, erased: Iterable[Node], made: Sequence[Node]) -> None:
        """An empty `rule` is for a change that no rule or pass has claimed."""
        gone = {node: self.origins.pop(node) for node in erased if node in self.origins}
        self.ended_by |= {origin: rule for origin in gone.values() if isinstance(origin, str)}
        if made:
            # What computed only shapes or constants has fallen away, and is no part of the new nodes.
            replaced = [origin for node, origin in gone.items() if _computes_data(node)]
            earlier = [origin for origin in replaced if isinstance(origin, Step)]
            is_fusion = len(replaced) > len(made) or (len(replaced) == 1 and any(step.is_fusion for step in earlier))
            before = {name: None for step in earlier if step.is_fusion == is_fusion for name in step.rules}
            rules = [*(name for name in before if name != rule), *filter(None, [rule])]
            self.origins |= dict.fromkeys(made, Step(tuple(rules), replaced, is_fusion))

    def note_inside(self, node: Node, rules: Iterable[str]) -> None:
        """The node has stayed, and these rules have fired in its bodies."""
        for rule in rules:
            self.note(rule, [node], [node])

    def catch_up(self, rule: str, graph: Graph) -> None:
        """Account for a pass that has edited the graph by itself. A new node continues the one whose name it has."""
        gone = {node: first_output(node) for node in self.origins if node not in graph.nodes}
        by_name = {name: node for node, name in gone.items() if name}
        for node in [node for node in graph.nodes if node not in self.origins]:
            self.note(rule, filter(None, [by_name.get(first_output(node))]), [node])
        self.note(rule, gone, [])


def _computes_data(node: Node) -> bool:
    return any(value and value.const is None and value.items is None for value in node.outputs)
