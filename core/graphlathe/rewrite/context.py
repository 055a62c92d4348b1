"""What all rewrites of one attempt share."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from graphlathe.analysis.infer import Inference
from graphlathe.ir import Model, Node, Scratch
from graphlathe.report import Firing
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.target import Target

_LONGEST_TRACE, _LONGEST_WALK = 100_000, 16


@dataclass
class Context:
    model: Model
    scratch: Scratch
    inference: Inference
    target: Target
    enabled: frozenset[str]
    """The names of the rules and passes that may run."""
    fold_limit: int
    keep: Collection[str] = ()
    """The names of values and functions that must survive."""
    fired: Counter[str] = field(default_factory=Counter)
    touched: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each rule, the names of the values at which it has fired."""
    trace: list[Firing] | None = None
    is_budgeted: bool = False
    """Whether the model has lost precision by now, and will be judged by budgets."""
    place: str = ""
    """The body or function that is being rewritten, in words."""

    def allows(self, entry: Entry) -> bool:
        return entry.name in self.enabled

    def count(self, name: str, node: Node | None = None, times: int = 1) -> None:
        """Record that a rule or a pass has changed the model."""
        self.fired[name] += times
        if node is not None and not self.place:
            self.touched[name].update(_names_near(node))
        if self.trace is not None and len(self.trace) < _LONGEST_TRACE:
            # In a body, names are tokens for the time being.
            label = None if node is None else f"{node.operator.op_type} node{self.place}" if self.place else str(node)
            self.trace.append(Firing(rule=name, node=label))


def _names_near(node: Node) -> list[str]:
    """A node that a rule has made has no name, but one of its readers soon does."""
    for _ in range(_LONGEST_WALK):
        if not node.outputs or node.output.name or not node.output.users:
            break
        node = next(iter(node.output.users))
    return [value.name for value in node.outputs if value.name] or [node.name]
