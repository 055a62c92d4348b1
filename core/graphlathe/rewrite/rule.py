"""Rules, and sets of them as values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from graphlathe.ir import Endpoint, Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.pattern import Either, Match, Pattern

Replacement: TypeAlias = Value | Sequence[Value] | None
Function = TypeVar("Function", bound=Callable[..., Replacement])
T = TypeVar("T")

USER_FAMILY = "user"


class Mismatch(Exception):
    """A condition of a rule does not hold. The message is the reason that `explain` gives."""


def require(condition: T | None, reason: str) -> T:
    """Stop the rule unless the condition holds, and else return it. A rule says this before it builds anything."""
    if not condition:
        raise Mismatch(reason)
    return condition


class Matcher:
    """Runs a function on each match of a pattern, until one meets its conditions."""

    def __init__(
        self, pattern: Pattern, function: Callable[..., Replacement], names: Sequence[str], shared: bool
    ) -> None:
        self.pattern, self.function, self.names, self.is_shared = pattern, function, names, shared
        ways = pattern.parts if isinstance(pattern, Either) else [pattern]
        self.reach = sum(way.needed_nodes > ways[-1].needed_nodes for way in ways)
        """How many ways go on where the last one ends, as a normalization does with its scale and its bias."""

    def __call__(self, node: Node, build: Builder) -> Replacement:
        feeders = self.pattern.feeders
        if feeders and not any(value.producer and value.producer.op in feeders for value in node.inputs):
            return None
        mismatch = None
        for root in self.roots_from(node):
            match = Match()
            for _ in self.pattern.match(root.output, None, match):
                try:
                    result = self.apply(root, match, build) if node in match.nodes else None
                except Mismatch as error:
                    mismatch = error
                    continue
                if isinstance(result, Value) and root is not node:
                    build.also_replaced[root.output] = result
                    return [ABSENT]  # the node goes with its readers
                if result:
                    return result
        if mismatch:
            raise mismatch
        return None

    def roots_from(self, node: Node) -> list[Node]:
        """The node, after those of its readers at which a longer way could end."""
        roots = [node]
        while len(roots) <= self.reach and (reader := roots[0].output.only_user(*self.pattern.roots or ())):
            roots.insert(0, reader)
        return roots

    def apply(self, root: Node, match: Match, build: Builder) -> Replacement:
        for inner in () if self.is_shared else match.nodes[1:]:
            if inner not in match.may_be_shared:
                for reader in (user for value in inner.outputs for user in value.users if user not in match.nodes):
                    reader_name = f"the output {reader.name!r}" if isinstance(reader, Endpoint) else reader
                    raise Mismatch(f"{inner} is also read by {reader_name}")
        bound = match.bound | {"node": root}
        return self.function(build, **{name: bound[name] for name in self.names if name in bound})


@dataclass(frozen=True, kw_only=True)
class Rule(Entry):
    ops: Collection[str]
    """The driver offers it the nodes of these ops."""
    function: Callable[[Node, Builder], Replacement]
    emits: str | None = None
    """The op that it makes, which the opset and the target must have in the type of the node's output."""


class RuleSet:
    """Rules in the order in which they are tried. Sets add up, and calling one gives a decorator that adds to it."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = list(rules)

    def __call__(
        self,
        *root: str | Pattern,
        emits: str | None = None,
        shared: bool = False,
        exact: bool = True,
        default: bool = True,
        assumes: str | None = None,
    ) -> Callable[[Function], Function]:
        """With a pattern, the function takes the builder and the variables. With op names, a node and the builder.

        The first paragraph of its docstring is its equation.
        """

        def add(function: Function) -> Function:
            ops: Collection[str] = [name for name in root if isinstance(name, str)]
            apply: Callable[[Node, Builder], Replacement] = function
            if isinstance(pattern := root[0], Pattern):
                code = function.__code__
                ops, apply = (
                    pattern.roots or (),
                    Matcher(pattern, function, code.co_varnames[1 : code.co_argcount], shared),
                )
            equation = " ".join((function.__doc__ or "").split("\n\n")[0].split())
            name = function.__name__
            self.rules.append(
                Rule(name, "", equation, "rule", exact, default, assumes, ops=ops, function=apply, emits=emits)
            )
            return function

        return add

    def __add__(self, other: RuleSet) -> RuleSet:
        return RuleSet([*self, *other])

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def as_family(self, name: str) -> RuleSet:
        return RuleSet(replace(rule, family=name) for rule in self)

    def where(self, condition: Callable[[Rule], bool]) -> RuleSet:
        return RuleSet(filter(condition, self))

    def by_op(self) -> dict[str, list[Rule]]:
        index: dict[str, list[Rule]] = {}
        for rule in self:
            for op in rule.ops:
                index.setdefault(op, []).append(rule)
        return index
