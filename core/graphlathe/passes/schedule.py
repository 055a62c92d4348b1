"""Which passes run at which level, and the statistics they leave."""

import time
from collections import Counter
from collections.abc import Callable

from graphlathe import rules as _rules  # noqa: F401  importing registers them
from graphlathe.ir import Graph
from graphlathe.ir.census import count_ops
from graphlathe.passes.batch_branches import BATCH_BRANCHES, batch_pooled_branches
from graphlathe.passes.dead_code import DEAD_CODE, remove_dead_code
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


ROUND: list[tuple[str, Pass]] = [
    (SIMPLIFY, simplify),
    (SHARE_SHAPES, share_shapes),
    (BATCH_BRANCHES, batch_pooled_branches),
]


class Schedule:
    def __init__(self, context: Context, progress: Callable[[str], None], checkpoint: Callable[[str], None]) -> None:
        """`checkpoint` is told the name of each pass that has changed the model."""
        self.context, self.progress, self.checkpoint = context, progress, checkpoint
        self.reports: list[PassReport] = []

    def optimize(self) -> None:
        graph, level = self.context.model.graph, abs(self.context.options.level)
        if level >= 1:
            self.run(DEAD_CODE, remove_dead_code, graph)
            self.run(REPLAY, replay, graph)
        if level >= 2:
            for _ in range(_MOST_ROUNDS):
                if not any([self.run(name, function, graph) for name, function in ROUND]):  # noqa: C419  all must run
                    break
            else:
                raise RuntimeError(f"the passes do not converge: {[report.rules for report in self.reports[-3:]]}")
        if level >= 1:
            self.run(DEAD_CODE, remove_dead_code, graph)

    def run(self, name: str, function: Pass, graph: Graph) -> bool:
        """Run one pass, and return whether it changed anything."""
        context = self.context
        if name not in context.enabled:
            return False
        self.progress(name)
        ops_before = self.reports[-1].ops_after if self.reports else count_ops(context.model).total()
        before, start = Counter(context.fired), time.perf_counter()
        function(graph, context)
        seconds, fired = time.perf_counter() - start, context.fired - before
        ops_after = count_ops(context.model).total() if fired else ops_before
        self.reports.append(
            PassReport(name=name, seconds=seconds, ops_before=ops_before, ops_after=ops_after, rules=fired)
        )
        if fired:
            self.checkpoint(name)
        return bool(fired)
