"""The pattern language. docs/writing-rules.md teaches it.

    x = var("x")
    x * op.Tanh(op.Softplus(x))

A variable or a subpattern that is used twice is one value. Commutative operands match either way. `a | b` tries a
first. A keyword matches a parameter, be that an attribute, an input or a default.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import EllipsisType
from typing import Any, NamedTuple

from graphlathe.ir import Node, Value
from graphlathe.ops.parameters import parameter, scalar
from graphlathe.ops.traits import SYMMETRIC, VIEW

Matches = Iterator[None]
"""Yields once for each way to match, while the `Match` holds that way's bindings."""


class Miss(NamedTuple):
    """How far a failed match got."""

    nodes: int
    expected: object
    found: object
    reader: Node | None

    def __str__(self) -> str:
        found = self.found
        if isinstance(found, Value):
            found = found.producer or ("a constant" if found.const else f"the value {found.name!r}")
        return f"{self.reader} has {found} where the pattern has {self.expected}"


class Match:
    def __init__(self, *, notes_misses: bool = False) -> None:
        self.bound: dict[Hashable, Any] = {}
        """By a variable's name, and by each subpattern itself."""
        self.nodes: list[Node] = []
        self.may_be_shared: list[Node] = []
        self.steps = 0
        """How many nodes it has tried. Only a user's patterns count them."""
        self.furthest = Miss(0, None, None, None) if notes_misses else None

    def bind(self, key: Hashable, thing: object) -> Matches:
        if key not in self.bound:
            self.bound[key] = thing
            yield
            del self.bound[key]
        elif self.bound[key] == thing:
            yield

    def miss(self, expected: object, found: object, reader: Node | None) -> None:
        if self.furthest and (count := sum(node.op not in VIEW for node in self.nodes)) > self.furthest.nodes:
            self.furthest = Miss(count, expected, found, reader)


class Pattern:
    roots: frozenset[str] | None = None
    """The ops that can make a matching value, or None if anything can."""
    feeders: frozenset[str] | None = None
    """An index for early rejection: some operand of a matching node comes from one of these ops."""
    parts: Sequence[Pattern] = ()

    def match(self, thing: Any, reader: Node | None, match: Match) -> Matches:
        raise NotImplementedError

    @cached_property  # a subpattern that is used twice would double the work
    def needed_nodes(self) -> set[Pattern]:
        """The subpatterns that stand for a node in even the smallest match."""
        return set[Pattern]([self] if self.roots else []).union(*(part.needed_nodes for part in self.parts))

    def named(self, name: str) -> Pattern:
        """The same pattern, which also binds the value that it matches."""
        return _Wrapped(self, name, is_shared=False)

    def __or__(self, other: Pattern) -> Pattern:
        return Either(*(way for side in (self, other) for way in (side.parts if isinstance(side, Either) else [side])))

    def __add__(self, other: Pattern | float) -> Pattern:
        return op.Add(self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return op.Sub(self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return op.Mul(self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return op.Div(self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return op.Div(other, self)

    def __pow__(self, other: Pattern | float) -> Pattern:
        return op.Pow(self, other)

    def __matmul__(self, other: Pattern) -> Pattern:
        return op.MatMul(self, other)

    def __neg__(self) -> Pattern:
        return op.Neg(self)


class Leaf(Pattern):
    """Matches what `read` makes something other than None of, and binds that."""

    def __init__(self, name: str | None, description: str, read: Callable[[Any, Node | None], object]) -> None:
        self.name, self.description, self.read = name, description, read

    def match(self, thing: Any, reader: Node | None, match: Match) -> Matches:
        found = self.read(thing, reader)
        if found is None or (self.name and match.bound.get(self.name, found) != found):
            match.miss(self.description if found is None else f"the same {self.name} as elsewhere", thing, reader)
            return iter(())
        return match.bind(self.name, found) if self.name else iter([None])


def var(name: str) -> Pattern:
    """Any value, or any known parameter."""
    return Leaf(name, f"a known {name}", lambda thing, _: None if isinstance(thing, Value) and not thing else thing)


def weight(name: str) -> Pattern:
    return Leaf(name, "a constant", lambda value, _: value if value.const else None)


def _number_in(value: Value, reader: Node | None) -> float | None:
    rank = max((other.rank or 0 for other in reader.inputs if other is not value), default=0) if reader else 0
    return scalar(value) if value.const and len(value.const.shape) <= rank else None


def number(name: str) -> Pattern:
    """A constant of one element that does not change its reader's shape. It binds the number."""
    return Leaf(name, "one constant number", _number_in)


def _as_operand(given: Pattern | float) -> Pattern:
    if isinstance(given, Pattern):
        return given
    return Leaf(None, str(given), lambda value, reader: _number_in(value, reader) == given or None)


def _as_parameter(name: str, given: object) -> Pattern:
    if isinstance(given, Pattern):
        return given
    return Leaf(None, f"{name}={given}", lambda found, _: found == given or None)


class Found(NamedTuple):
    """One reading of a value: the nodes that spell it, what they are applied to, and with which parameters."""

    nodes: Sequence[Node]
    operands: Sequence[Value]
    parameters: Mapping[str, object] = {}


class View(Pattern):
    """A pattern whose nodes are found by code, which can take more spellings than a tree can."""

    def __init__(
        self,
        description: str,
        roots: Iterable[str] | None,
        find: Callable[[Value, Match], Iterable[Found]],
        *operands: Pattern | float,
        **parameters: object,
    ) -> None:
        self.description, self.find, self.roots = description, find, None if roots is None else frozenset(roots)
        self.keywords = list(parameters)
        self.parts = [*map(_as_operand, operands), *(_as_parameter(*item) for item in parameters.items())]

    def match(self, thing: Any, reader: Node | None, match: Match) -> Matches:
        if self in match.bound:
            if match.bound[self] is thing:
                yield
            return
        node, is_found = thing.producer, False
        if self.roots is None or (node is not None and node.op in self.roots):
            match.bound[self], before = thing, len(match.nodes)
            for nodes, operands, parameters in self.find(thing, match):
                match.nodes += nodes
                is_found, things = True, [*operands, *(parameters.get(name) for name in self.keywords)]
                yield from _match_all(self.parts, things, nodes[-1] if nodes else reader, match)
                del match.nodes[before:]
            del match.bound[self]
        if not is_found:
            match.miss(self.description, thing, reader)


def _match_all(parts: Sequence[Pattern], things: Sequence[object], reader: Node | None, match: Match) -> Matches:
    if not parts:
        yield
        return
    for _ in parts[0].match(things[0], reader, match):
        yield from _match_all(parts[1:], things[1:], reader, match)


def any_of(
    ops: Iterable[str], *operands: Pattern | float | EllipsisType, output: int = 0, **parameters: Any
) -> Pattern:
    """An output of a node. It has no inputs but the operands and the named parameters, unless `...` follows them."""
    given = [operand for operand in operands if not isinstance(operand, EllipsisType)]
    count, is_open = len(given), len(given) < len(operands)

    def find(value: Value, _: Match) -> Iterator[Found]:
        node = value.producer
        if node is None or node.outputs[output : output + 1] != [value] or len(node.inputs) < count:
            return
        if not is_open and any(v and all(v is not node.operand(n) for n in parameters) for v in node.inputs[count:]):
            return
        inputs, found = node.inputs[:count], {name: parameter(node, name) for name in parameters}
        yield Found([node], inputs, found)
        if count == len(node.inputs) == 2 and node.op in SYMMETRIC and inputs[0] is not inputs[1]:
            yield Found([node], inputs[::-1], found)

    names = sorted(ops)
    view = View(" or ".join(names), names, find, *given, **parameters)
    view.feeders = next((part.roots for part in view.parts if part.roots), None)
    return view


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Pattern]:
        return lambda *operands, **parameters: any_of([name], *operands, **parameters)


op = _Ops()


def _union(sets: Sequence[frozenset[str] | None]) -> frozenset[str] | None:
    return frozenset[str]().union(*filter(None, sets)) if all(sets) else None


class Either(Pattern):
    def __init__(self, *ways: Pattern) -> None:
        self.parts = ways
        self.roots, self.feeders = _union([way.roots for way in ways]), _union([way.feeders for way in ways])

    def match(self, thing: Any, reader: Node | None, match: Match) -> Matches:
        for way in self.parts:
            yield from way.match(thing, reader, match)

    @cached_property
    def needed_nodes(self) -> set[Pattern]:
        return min((way.needed_nodes for way in self.parts), key=len)


class _Wrapped(Pattern):
    def __init__(self, inner: Pattern, name: str | None, *, is_shared: bool) -> None:
        self.parts, self.roots, self.name, self.is_shared = [inner], inner.roots, name, is_shared

    def match(self, thing: Any, reader: Node | None, match: Match) -> Matches:
        before, shared_before = len(match.nodes), len(match.may_be_shared)
        for _ in self.parts[0].match(thing, reader, match):
            match.may_be_shared += match.nodes[before:] if self.is_shared else ()
            yield from match.bind(self.name or self, thing)
            del match.may_be_shared[shared_before:]

    @cached_property
    def needed_nodes(self) -> set[Pattern]:
        return self.parts[0].needed_nodes


def shared(pattern: Pattern) -> Pattern:
    """The nodes of this subpattern may have other readers too."""
    return _Wrapped(pattern, None, is_shared=True)
