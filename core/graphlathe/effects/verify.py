"""Checking a stateful graph, which onnx's checker cannot do, and listing its accesses to state."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlathe.effects import ops
from graphlathe.errors import InvalidModel
from graphlathe.ir import Graph, Model, Node, Tensor, Value, dtypes, order
from graphlathe.ir.declarations import declared_shape
from graphlathe.ops.effects import DOMAIN, VERSION, holds_effects

_TOKEN, _DATA = "token", "data"
Kind = Any
"""A graph input or initializer itself, `_TOKEN`, `_DATA`, or a list of kinds for a tuple."""


class Access(NamedTuple):
    state: Value
    path: tuple[Node, ...]
    """The calls that lead to a Load or an Assign, and then that node."""

    @property
    def writes(self) -> bool:
        return self.path[-1].op == ops.ASSIGN

    def __str__(self) -> str:
        return " in ".join(map(str, reversed(self.path)))


class Precedence:
    """Which nodes of one graph come before which, among a few. A call runs as one unit."""

    def __init__(self, graph: Graph, watched: set[Node], through: frozenset[str] | None = None) -> None:
        """With `through`, only paths over these ops and the watched nodes count."""
        self._bits = {node: 1 << index for index, node in enumerate(watched)}
        self._before: dict[Node, int] = {}
        for node in order.dependencies_first([*graph.nodes, *graph.outputs]):
            self._before[node] = 0
            for producer in order.producers(node.inputs):
                if through is None or producer.op in through or producer in watched:
                    self._before[node] |= self._before[producer] | self._bits.get(producer, 0)

    def holds(self, first: Node, second: Node) -> bool:
        return bool(self._before[second] & self._bits[first])


@dataclass
class Effects:
    model: Model
    accesses: list[Access] = field(default_factory=list)
    """In an order of execution."""
    tokens: set[Value] = field(default_factory=set)
    """The values that are tokens, in the main graph and in functions."""
    assigned: list[tuple[Access, Value]] = field(default_factory=list)

    @property
    def states(self) -> list[Value]:
        return list(dict.fromkeys(access.state for access in self.accesses))

    @property
    def written(self) -> list[Value]:
        return list(dict.fromkeys(access.state for access in self.accesses if access.writes))

    def conflicts(self) -> Iterator[tuple[Access, Access]]:
        """The pairs whose order matters, the earlier first. All others follow from these."""
        for state in self.written:
            write, reads = None, list[Access]()
            for access in (access for access in self.accesses if access.state is state):
                earlier = [write, *reads] if access.writes else [write]
                yield from ((first, access) for first in earlier if first)
                write, reads = (access, []) if access.writes else (write, [*reads, access])

    def versions(self) -> list[tuple[str, int, Access]]:
        """For each access: its state's name, and how many Assigns to that state precede it."""
        counts: Counter[Value] = Counter()
        versions = []
        for access in self.accesses:
            versions.append((access.state.name, counts[access.state], access))
            counts[access.state] += access.writes
        return versions


def verify(model: Model) -> Effects:
    graph, walk = model.graph, _Walk(model)
    results = walk.graph(graph, [], ())
    effects = walk.effects
    effects.tokens |= {value for value, kind in walk.seen if kind == _TOKEN or kind in walk.first_tokens}
    for endpoint, kind in zip(graph.outputs, results, strict=True):
        if isinstance(kind, Value) and kind not in walk.first_tokens:
            walk.plain_readers.setdefault(kind, f"the output {endpoint.name!r}")
    for value in (*effects.written, *walk.first_tokens):
        if value in walk.plain_readers:
            what = "a token" if value in walk.first_tokens else "a state that is written; read it with a Load"
            raise InvalidModel(f"{walk.plain_readers[value]} reads {value.name!r}, which is {what}")
    _check_order(effects)
    return effects


def _check_order(effects: Effects) -> None:
    model, watched = effects.model, {node for access in effects.accesses for node in access.path}
    precedence: dict[Graph, Precedence] = {}

    def scope(access: Access, depth: int) -> tuple[Graph, Precedence]:
        graph = (model.callee(access.path[depth - 1]) if depth else None) or model.graph
        if graph not in precedence:
            precedence[graph] = Precedence(graph, watched.intersection(graph.nodes))
        return graph, precedence[graph]

    for first, second in effects.conflicts():
        depth = next(depth for depth, (a, b) in enumerate(zip(first.path, second.path, strict=False)) if a is not b)
        if not scope(first, depth)[1].holds(first.path[depth], second.path[depth]):
            raise InvalidModel(f"race on the state {first.state.name!r}: nothing orders {first} and {second}")
    for access in filter(lambda access: access.writes, effects.accesses):
        for depth, node in enumerate(access.path):
            graph, before = scope(access, depth)
            if not any(before.holds(node, endpoint) for endpoint in graph.outputs):
                raise InvalidModel(f"{access} reaches no output, so nothing waits for it")


class _Walk:
    def __init__(self, model: Model) -> None:
        self.model, self.effects = model, Effects(model)
        self.first_tokens: set[Value] = set()
        self.plain_readers: dict[Value, object] = {}
        self.seen: list[tuple[Value, Kind]] = []

    def graph(self, graph: Graph, arguments: list[Kind], calls: tuple[Node, ...]) -> list[Kind]:
        if graph.opsets.get(DOMAIN, VERSION) != VERSION:
            raise InvalidModel(f"the domain {DOMAIN} has only version {VERSION}")
        kinds: dict[Value, Kind] = dict(zip(graph.inputs, arguments, strict=False))
        if not calls:
            kinds = {value: value for value in (*graph.inputs, *graph.initializers)}
        for node in order.dependencies_first(graph.nodes):
            given = [kinds.get(value, _DATA) for value in node.inputs]
            kinds.update(zip(node.outputs, self.node(node, given, calls), strict=False))
        for endpoint in graph.outputs:
            if isinstance(kinds.get(endpoint.value), list):
                raise InvalidModel(f"the output {endpoint.name!r} is a tuple, which cannot leave its graph")
        self.seen += [(value, kind) for value, kind in kinds.items() if not isinstance(kind, list)]
        return [kinds.get(endpoint.value, _DATA) for endpoint in graph.outputs]

    def node(self, node: Node, given: list[Kind], calls: tuple[Node, ...]) -> list[Kind]:
        if node.operator.domain == DOMAIN:
            return [self.effect(node, given, calls)]
        if any(holds_effects(body, self.model) for body in node.bodies):
            raise InvalidModel(f"{node} has {DOMAIN} ops in its body, where they are not supported")
        if any(isinstance(kind, list) for kind in given):
            raise InvalidModel(f"{node} reads a tuple, which only {DOMAIN} ops can")
        if callee := self.model.callee(node):
            return self.graph(callee, given, (*calls, node))
        if node.op == "Identity":
            return given
        for index, kind in enumerate(given):
            self.data(node, index, kind)
        return []

    def data(self, node: Node, index: int, kind: Kind) -> None:
        if kind == _TOKEN or isinstance(kind, list):
            raise InvalidModel(f"input {index} of {node} must be a tensor, not a token or a tuple")
        if isinstance(kind, Value):
            self.plain_readers.setdefault(kind, node)

    def token(self, node: Node, index: int, kind: Kind) -> None:
        if isinstance(kind, Value) and kind.stored is None and _declared(kind) == (dtypes.BOOL, []):
            self.first_tokens.add(kind)
        elif kind != _TOKEN:
            raise InvalidModel(f"input {index} of {node} must be a token: a bool scalar input, or from an UpdateState")

    def effect(self, node: Node, given: list[Kind], calls: tuple[Node, ...]) -> Kind:
        if node.op not in ops.ARITY:
            raise InvalidModel(f"{node} is no op of the domain {DOMAIN}")
        least, most = ops.ARITY[node.op]
        if (
            not least <= len(given) <= (most or len(given))
            or len(node.outputs) != 1
            or not all((*node.inputs, node.output))
        ):
            raise InvalidModel(f"{node} needs {least}{'' if most else ' or more'} inputs and one output")
        if node.op == ops.MAKE_TUPLE:
            return given
        if node.op == ops.GET_ITEM:
            index = node.attrs.get("index")
            if not (isinstance(given[0], list) and isinstance(index, int) and 0 <= index < len(given[0])):
                raise InvalidModel(f"{node} needs a tuple, and an attribute `index` within it")
            return given[0][index]
        if node.op == ops.DEPEND:
            return given[0]
        token = 0 if node.op == ops.UPDATE_STATE else len(given) - 1
        self.token(node, token, given[token])
        if node.op == ops.UPDATE_STATE:
            return _TOKEN
        if not isinstance(given[0], Value) or not _declared(given[0])[0]:
            raise InvalidModel(f"input 0 of {node} must be a state: a tensor input or initializer of the graph")
        self.effects.accesses.append(access := Access(given[0], (*calls, node)))
        if access.writes:
            self.data(node, 1, given[1])
            self.effects.assigned.append((access, node.inputs[1]))
        return _DATA


def _declared(value: Value) -> tuple[int, list[int | str | None] | None]:
    if value.declared is None and isinstance(value.stored, Tensor):
        return value.stored.dtype, list(value.stored.shape)
    return (
        (value.declared.type.tensor_type.elem_type, declared_shape(value.declared.type))
        if value.declared
        else (0, None)
    )


def check_assigned_types(effects: Effects) -> None:
    """After inference: an Assign may change a state's dynamic dims, and nothing else."""
    for access, value in effects.assigned:
        dtype, dims = _declared(access.state)
        shape = value.shape
        pairs = zip(shape or (), dims or (), strict=False)
        misfits = any(isinstance(size, int) and isinstance(dim, int) and size != dim for size, dim in pairs)
        misfits |= dims is not None and shape is not None and len(shape) != len(dims)
        if value.dtype not in (0, dtype) or misfits:
            raise InvalidModel(
                f"{access} writes a value whose type or shape does not fit the state {access.state.name!r}"
            )
