"""Choosing the names under which values and nodes are written."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphlathe.ir import Endpoint, Graph, Model, Value
from graphlathe.ir.census import copied_endpoints
from graphlathe.ir.graph import ABSENT


@dataclass
class Scope:
    names: dict[Value, str]
    endpoints: dict[str, str]
    """An endpoint's own name to its written one. They differ only in a body, on a clash with an outer name."""
    copies: list[Endpoint]
    taken: set[str]


class Namer:
    """Values keep their names. Nameless ones, and those that would clash, get a name found nowhere in the model."""

    def __init__(self, model: Model) -> None:
        self._used: set[str] = set()
        for graph in model.graphs():
            self._used.update(value.name for value in graph.values())
            self._used.update(node.name for node in itertools.chain(graph.nodes, graph.endpoints))
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def claim(self, wish: str, taken: set[str], stem: str = "value") -> str:
        name = wish
        if not name or name in taken:
            stem = wish or stem
            while (name := f"{stem}_{next(self._counters[stem])}") in self._used:
                pass
            self._used.add(name)
        taken.add(name)
        return name

    def scope(self, graph: Graph, captures: Mapping[Value, str], outer: set[str]) -> Scope:
        scope = Scope({ABSENT: "", **captures}, {}, copied_endpoints(graph), set(outer))
        names, taken = scope.names, scope.taken
        for value in graph.inputs:
            names[value] = self.claim(value.name, taken)
        copied = {endpoint.name for endpoint in scope.copies}
        for endpoint in graph.endpoints:
            if endpoint.name in scope.endpoints:
                continue
            if endpoint.name in copied:
                scope.endpoints[endpoint.name] = self.claim(endpoint.name, taken)
            else:
                if endpoint.value not in names:
                    names[endpoint.value] = self.claim(endpoint.name, taken)
                scope.endpoints[endpoint.name] = names[endpoint.value]
        for value in graph.values():
            if value not in names:
                stem = value.producer.operator.op_type.lower() if value.producer else "constant"
                names[value] = self.claim(value.name, taken, stem)
        return scope


def settle_names(model: Model) -> None:
    """Gives each value of the main graph the name that it will be written under."""
    for value, name in Namer(model).scope(model.graph, {}, set()).names.items():
        if value:
            value.name = name
