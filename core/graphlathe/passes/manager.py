"""Running passes, and the statistics that they leave."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from graphlathe.ir import Graph
from graphlathe.ir.census import count_ops
from graphlathe.report import PassReport
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.entry import Entry


@dataclass(frozen=True)
class Pass:
    entry: Entry | str
    """A plain name is for a pass that an option asks for, and that `skip` therefore does not take."""
    function: Callable[[Graph, Context], None]

    def __call__(self, manager: "PassManager") -> bool:
        return manager.run(self, manager.context.model.graph)


class PassManager:
    def __init__(self, context: Context, progress: Callable[[str], None]) -> None:
        self.context, self.progress = context, progress
        self.on_change: Callable[[str], None] | None = None
        """It is told the name of each pass that has changed the model."""
        self.reports: list[PassReport] = []
        self.after_each_pass: list[Callable[[], None]] = []

    def run(self, step: Pass, graph: Graph) -> bool:
        """Returns whether the pass changed anything. Passes on bodies count toward the outer one."""
        context, is_outermost = self.context, not self.context.place
        if isinstance(step.entry, Entry) and not context.allows(step.entry):
            return False
        name = step.entry.name if isinstance(step.entry, Entry) else step.entry
        before, start = Counter(context.fired), time.perf_counter()
        if is_outermost:
            self.progress(name)
            ops = self.reports[-1].ops_after if self.reports else count_ops(context.model).total()
        step.function(graph, context)
        for hook in self.after_each_pass if is_outermost else ():
            hook()
        seconds, fired = time.perf_counter() - start, context.fired - before
        if is_outermost:
            after = count_ops(context.model).total() if fired else ops
            self.reports.append(PassReport(name=name, seconds=seconds, ops_before=ops, ops_after=after, rules=fired))
            if context.journal and fired:
                context.journal.catch_up(next(iter(fired)) if len(fired) == 1 else name, context.model.graph)
        if fired and self.on_change:
            self.on_change(name + context.place)
        return bool(fired)
