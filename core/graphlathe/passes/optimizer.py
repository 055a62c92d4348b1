"""The passes that keep a model's meaning, run until none has anything left to do."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from graphlathe.ir import Graph
from graphlathe.passes.batch_branches import BATCH_BRANCHES, batch_pooled_branches
from graphlathe.passes.bodies import BODIES, Bodies
from graphlathe.passes.dead_code import DEAD_CODE, remove_dead_code
from graphlathe.passes.functions import INLINE, inline_functions
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.passes.share_shapes import SHARE_SHAPES, share_shapes
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.driver import endless, rewrite_graph
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.rule import RuleSet
from graphlathe.rules import FAMILIES

REPLAY = Entry("replay", "cleanup", "Every node goes through the insert-time optimizer once")
SIMPLIFY = Entry("simplify", "cleanup", "The rules are applied until none fires")

remove_dead = Pass(DEAD_CODE, remove_dead_code)
replay = Pass(REPLAY, partial(rewrite_graph, rules={}))
inline_calls = Pass(INLINE, inline_functions)
_SHARE_SHAPES = Pass(SHARE_SHAPES, share_shapes)
_MOST_ROUNDS = 50


def inline_everywhere(manager: PassManager) -> None:
    model = manager.context.model
    for graph in list(model.graph.with_bodies()) if model.functions else ():
        manager.run(inline_calls, graph)


def apply_everywhere(name: str, rules: RuleSet) -> Pass:
    """A pass that applies only these rules, to the graph and its bodies."""

    def apply(graph: Graph, context: Context) -> None:
        index = rules.where(context.allows).by_op()
        for inner in graph.with_bodies():
            rewrite_graph(inner, context, index)
            for node in (node for node in inner.nodes if node.bodies):
                context.inference.anew(node)

    return Pass(name, apply)


fold_shapes = apply_everywhere(
    "fold_shapes", FAMILIES["shapes"] + FAMILIES["no-ops"].where(lambda rule: "Slice" in rule.ops)
)
"""For the steps that need parameters to be constants before the optimizer has run."""


class Optimizer:
    def __init__(self, rules: RuleSet) -> None:
        self.bodies = Bodies(self._optimize_body)
        self._round = [
            Pass(SIMPLIFY, partial(rewrite_graph, rules=rules.by_op())),
            _SHARE_SHAPES,
            Pass(BATCH_BRANCHES, batch_pooled_branches),
        ]
        early = rules.where(lambda rule: rule.family != "siblings")
        self._round_without_siblings = [Pass(SIMPLIFY, partial(rewrite_graph, rules=early.by_op())), _SHARE_SHAPES]

    def __call__(self, manager: PassManager) -> None:
        self._manager = manager
        self.bodies.forget()
        self._optimize(manager.context.model.graph)

    def _optimize_body(self, graph: Graph, place: str) -> None:
        context = self._manager.context
        outer, context.place = context.place, place + context.place
        self._optimize(graph)
        context.place = outer

    def _optimize(self, graph: Graph) -> None:
        manager, context = self._manager, self._manager.context
        manager.run(remove_dead, graph)
        if context.model.functions:
            manager.run(inline_calls, graph)
        manager.run(replay, graph)
        if graph.opset >= 23 and any(node.op == "Softmax" for node in graph.nodes):
            # Merged projections would hide the heads that Attention can split off by itself.
            self._repeat(self._round_without_siblings, graph)
        for _ in range(_MOST_ROUNDS):
            before = Counter(context.fired)
            self._repeat(self._round, graph)
            # Bodies come last, when all is known of what they capture.
            has_bodies = any(node.bodies for node in graph.nodes) or (context.model.functions and not context.place)
            if not (has_bodies and manager.run(Pass(BODIES, self.bodies.optimize), graph)):
                return
        raise endless(context.fired - before)

    def _repeat(self, passes: Sequence[Pass], graph: Graph) -> None:
        """Until each pass in turn has found nothing to do."""
        context, idle = self._manager.context, 0
        for _ in range(_MOST_ROUNDS):
            before = Counter(context.fired)
            for step in passes:
                if (idle := 0 if self._manager.run(step, graph) else idle + 1) == len(passes):
                    return
        raise endless(context.fired - before)
