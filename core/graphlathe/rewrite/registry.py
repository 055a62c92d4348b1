"""Every rewrite has an entry here, which is what `skip`, `enable`, the report and the docs go by."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from graphlathe.errors import unknown_name
from graphlathe.ir import Node, Value
from graphlathe.options import Options

if TYPE_CHECKING:
    from graphlathe.rewrite.builder import Builder

Replacement: TypeAlias = Value | Sequence[Value] | None
RuleFunction: TypeAlias = Callable[[Node, "Builder"], Replacement]


@dataclass(frozen=True)
class Rewrite:
    name: str
    family: str
    equation: str
    exact: bool = True
    default: bool = True
    kind: Literal["pass", "rule"] = "rule"
    ops: Collection[str] = ()
    """The ops that the worklist driver offers to `function`. Rewrites without any are done by the builder or a pass."""
    function: RuleFunction | None = None


REWRITES: dict[str, Rewrite] = {}
RETIRED: dict[str, str] = {}
"""Names that pipelines may still send, and the hint that they get."""


def register(rewrite: Rewrite) -> str:
    if REWRITES.setdefault(rewrite.name, rewrite) is not rewrite:
        raise ValueError(f"two rewrites are named {rewrite.name}")
    return rewrite.name


@dataclass(frozen=True)
class Family:
    """A decorator for the rules of one family. The first paragraph of a rule's docstring is its equation."""

    name: str

    def __call__(self, *ops: str, exact: bool = True, default: bool = True) -> Callable[[RuleFunction], RuleFunction]:
        def decorate(function: RuleFunction) -> RuleFunction:
            equation = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
            register(Rewrite(function.__name__, self.name, equation, exact, default, "rule", ops, function))
            return function

        return decorate

    def step(self, name: str, equation: str, kind: Literal["pass", "rule"] = "rule", *, exact: bool = True) -> str:
        """Register a rewrite that the builder or a pass does by itself."""
        return register(Rewrite(name, self.name, equation, exact, kind=kind))


def select(options: Options) -> frozenset[str]:
    """The rewrites that the options allow. `skip` wins over `enable`."""
    enabled, skipped = _named(options.enable), _named(options.skip)
    return frozenset(
        name
        for name, rewrite in REWRITES.items()
        if (rewrite.default or name in enabled) and (rewrite.exact or not options.exact) and name not in skipped
    )


def _named(names: list[str]) -> set[str]:
    def squeezed(name: str) -> str:  # so that control_flow finds "control flow"
        return re.sub(r"[-_ ]", "", name)

    found: set[str] = set()
    for name in names:
        matches = {r.name for r in REWRITES.values() if squeezed(name) in (squeezed(r.name), squeezed(r.family))}
        if not matches and name not in RETIRED:
            raise unknown_name("pass, family or rule", name, {*REWRITES, *(r.family for r in REWRITES.values())})
        found |= matches
    return found
