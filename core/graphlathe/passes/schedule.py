"""Which passes run at which level, and the statistics they leave."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from graphlathe import rules as _rules  # noqa: F401  importing registers them
from graphlathe.ir import Graph
from graphlathe.ir.census import count_ops
from graphlathe.passes.batch_branches import BATCH_BRANCHES, batch_pooled_branches
from graphlathe.passes.bodies import BODIES, Bodies
from graphlathe.passes.dead_code import DEAD_CODE, remove_dead_code
from graphlathe.passes.functions import INLINE, inline_functions
from graphlathe.passes.share_shapes import SHARE_SHAPES, share_shapes
from graphlathe.report import PassReport
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.driver import rewrite_graph
from graphlathe.rewrite.insertion import cleanup

REPLAY = cleanup.step("replay", "Every node goes through the insert-time optimizer once", "pass")
SIMPLIFY = cleanup.step("simplify", "The rules are applied until none fires", "pass")

Pass = Callable[[Graph, Context], None]
_MOST_ROUNDS = 50


def replay(graph: Graph, context: Context) -> None:
    rewrite_graph(graph, context, {})


def simplify(graph: Graph, context: Context) -> None:
    rewrite_graph(graph, context, context.rules)


_ROUND: list[tuple[str, Pass]] = [
    (SIMPLIFY, simplify),
    (SHARE_SHAPES, share_shapes),
    (BATCH_BRANCHES, batch_pooled_branches),
]


class Schedule:
    def __init__(self, context: Context, progress: Callable[[str], None], checkpoint: Callable[[str], None]) -> None:
        """`checkpoint` is told the name of each pass that has changed the model."""
        self.context, self.progress, self.checkpoint = context, progress, checkpoint
        self.reports: list[PassReport] = []
        self.bodies = Bodies(self.optimize_graph)

    def optimize(self) -> None:
        graph, level = self.context.model.graph, abs(self.context.options.level)
        if level == 1:
            self.run(DEAD_CODE, remove_dead_code, graph)
            self.run(REPLAY, replay, graph)
        elif level == 2:
            self.optimize_graph(graph)
        if level:
            self.run(DEAD_CODE, remove_dead_code, graph)

    def optimize_graph(self, graph: Graph, place: str = "") -> None:
        """The whole pipeline, for the main graph or for the body or function at `place`."""
        self.run(DEAD_CODE, remove_dead_code, graph, place)
        if self.context.model.functions:
            self.run(INLINE, inline_functions, graph, place)
        self.run(REPLAY, replay, graph, place)
        for _ in range(_MOST_ROUNDS):
            if any([self.run(name, function, graph, place) for name, function in _ROUND]):  # noqa: C419  all must run
                continue
            # Bodies come last, when all is known of what they capture.
            has_bodies = any(node.bodies for node in graph.nodes) or (self.context.model.functions and not place)
            if not (has_bodies and self.run(BODIES, partial(self.bodies.optimize, place=place), graph, place)):
                return
        raise RuntimeError(f"the passes do not converge: {[report.rules for report in self.reports[-3:]]}")

    def run(self, name: str, function: Pass, graph: Graph, place: str = "") -> bool:
        """Run one pass, and return whether it changed anything. Passes on bodies count toward the outer one."""
        context = self.context
        if name not in context.enabled:
            return False
        before, start = Counter(context.fired), time.perf_counter()
        if not place:
            self.progress(name)
            ops = self.reports[-1].ops_after if self.reports else count_ops(context.model).total()
        function(graph, context)
        seconds, fired = time.perf_counter() - start, context.fired - before
        if not place:
            after = count_ops(context.model).total() if fired else ops
            self.reports.append(PassReport(name=name, seconds=seconds, ops_before=ops, ops_after=after, rules=fired))
        if fired:
            self.checkpoint(name + place)
        return bool(fired)
