"""A target whose makers publish the ops that it has."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from typing import Any

from graphlathe.ir import Node, Operator, dtypes
from graphlathe.targets.portable import Portable
from graphlathe.targets.portable.kernels import data_input

Quirk = Callable[[Node], str | None]
"""Says why the runtime refuses a node or computes it wrongly, although it has the op."""


@dataclass(frozen=True)
class OpList:
    """The `ops.json` in a target's folder, which `benchmarks/refresh_op_lists.py` writes."""

    source: str
    version: str
    ops: Mapping[str, Sequence[Mapping[str, Any]]]
    """For each op as `Operator.key` names it, its kernels. A kernel may give the `first` and the `last` version of the
    op that it serves, and the `types` of data that it takes."""

    def lack_of(self, operator: Operator, dtype: int) -> str | None:
        kernels = self.ops.get(operator.key) or self.ops.get(operator.key.removeprefix("::"), ())
        if not kernels:
            return "has no such op"
        kernels = [
            k for k in kernels if not operator.since or k.get("first", 0) <= operator.since <= k.get("last", 999)
        ]
        if not kernels:
            return f"lacks version {operator.since} of the op"
        name = dtypes.NAMES[dtype]
        return None if not dtype or any(name in k.get("types", [name]) for k in kernels) else f"lacks it for {name}"


class Listed(Portable):
    uses_cpu_provider = False
    quirks: Mapping[str, Sequence[Quirk]] = {}
    """By op. Those under "*" are asked about every node."""

    @cached_property
    def op_list(self) -> OpList:
        return OpList(**json.loads(resources.files(f"{__package__}.{self.name}").joinpath("ops.json").read_bytes()))

    @property
    def version(self) -> str:
        return self.op_list.version

    @property
    def is_restricted(self) -> bool:
        return True

    def illegal(self, node: Node) -> str | None:
        found = (quirk(node) for key in (node.operator.key, "*") for quirk in self.quirks.get(key, ()))
        return super().illegal(node) or next(filter(None, found), None) or self.unlisted(node)

    def unlisted(self, node: Node) -> str | None:
        """A runtime that is run has the last word, since it may be newer than its list."""
        if self.is_run or node.op == "Constant":
            return None
        lack = self.op_list.lack_of(node.operator, node.input(data_input(node.operator)).dtype)
        return lack and f"{self.title} {self.op_list.version} {lack}"
