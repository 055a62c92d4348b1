"""What all rewrites of one attempt share."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from graphlathe.analysis.infer import Inference
from graphlathe.ir import Model, Scratch
from graphlathe.options import Options
from graphlathe.rewrite.registry import REWRITES, Rewrite


@dataclass
class Context:
    model: Model
    options: Options
    scratch: Scratch
    inference: Inference
    enabled: frozenset[str]
    fired: Counter[str] = field(default_factory=Counter)

    @cached_property
    def rules(self) -> dict[str, list[Rewrite]]:
        """The enabled rules by the op at their root, in the order of their registration."""
        rules: dict[str, list[Rewrite]] = {}
        for rewrite in REWRITES.values():
            for op in rewrite.ops if rewrite.name in self.enabled else ():
                rules.setdefault(op, []).append(rewrite)
        return rules
