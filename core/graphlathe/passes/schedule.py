"""Which passes run at which level, and the statistics they leave."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from graphlathe import rules as _rules  # noqa: F401  importing registers them
from graphlathe.analysis.infer import Inference
from graphlathe.analysis.purity import writes_into_operands
from graphlathe.ir import Graph
from graphlathe.ir.census import count_ops
from graphlathe.passes.batch_branches import BATCH_BRANCHES, batch_pooled_branches
from graphlathe.passes.bodies import BODIES, Bodies
from graphlathe.passes.captures import SHARE_WEIGHTS
from graphlathe.passes.dead_code import DEAD_CODE, remove_dead_code
from graphlathe.passes.effects.kernels import (
    CLUSTER,
    PRUNE,
    cluster_kernels,
    kernel_reports,
    prune_kernel_outputs,
    written_values,
)
from graphlathe.passes.effects.lifting import lower
from graphlathe.passes.effects.update_state import (
    EXTEND,
    MERGE,
    SHRINK,
    SPREAD,
    OrderGuard,
    extend_output_for_update_state,
    merge_output_for_update_state,
    shrink_update_state,
    spread_update_state,
)
from graphlathe.passes.effects.verify import Effects
from graphlathe.passes.functions import INLINE, inline_functions
from graphlathe.passes.interface import bind_inputs
from graphlathe.passes.opset import CONVERT_OPSET, convert_opset
from graphlathe.passes.precision import CONVERT_PRECISION, convert_precision
from graphlathe.passes.share_shapes import SHARE_SHAPES, share_shapes
from graphlathe.report import KernelReport, PassReport
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.driver import rewrite_graph
from graphlathe.rewrite.insertion import MERGE_CONSTANTS, MERGE_TWINS, cleanup

REPLAY = cleanup.step("replay", "Every node goes through the insert-time optimizer once", "pass")
SIMPLIFY = cleanup.step("simplify", "The rules are applied until none fires", "pass")
LOWER = "lower_effects"
"""Asked for by an option, so it is not in the registry."""

Pass = Callable[[Graph, Context], None]
_MOST_ROUNDS = 50


def replay(graph: Graph, context: Context) -> None:
    rewrite_graph(graph, context, {})


def simplify(graph: Graph, context: Context) -> None:
    rewrite_graph(graph, context, context.rules)


def simplify_without_siblings(graph: Graph, context: Context) -> None:
    rules = {op: [rule for rule in rules if rule.family != "siblings"] for op, rules in context.rules.items()}
    rewrite_graph(graph, context, rules)


_ROUND: list[tuple[str, Pass]] = [
    (SIMPLIFY, simplify),
    (SHARE_SHAPES, share_shapes),
    (BATCH_BRANCHES, batch_pooled_branches),
]


def lower_effects(graph: Graph, context: Context) -> None:
    lower(context.model)
    context.inference = Inference(context.model, context.options.trust_value_info)
    bind_inputs(context.model, context.inference, context.options.trust_dim_names)
    context.inference.graph(graph)
    context.fired[LOWER] += 1


class Schedule:
    def __init__(
        self,
        context: Context,
        effects: Effects | None,
        progress: Callable[[str], None],
        checkpoint: Callable[[str], None],
    ) -> None:
        """`checkpoint` is told the name of each pass that has changed the model."""
        self.context, self.progress, self.checkpoint = context, progress, checkpoint
        self.reports: list[PassReport] = []
        self.bodies = Bodies(self.optimize_graph)
        self.guard = effects and OrderGuard(effects)
        self.kernels: list[KernelReport] = []

    def optimize(self) -> None:
        model, options = self.context.model, self.context.options
        graph, level = model.graph, abs(options.level)
        if writes_into_operands(model):
            self.context.enabled -= {MERGE_CONSTANTS, MERGE_TWINS, SHARE_WEIGHTS}
        if options.opset is not None and options.opset != graph.opset:
            for inner in list(graph.with_bodies()) if level == 2 and model.functions else ():
                self.run(INLINE, inline_functions, inner)  # which gives their nodes types and attributes
            self.run(CONVERT_OPSET, convert_opset, graph, is_optional=False)
        if level == 1:
            self.run(DEAD_CODE, remove_dead_code, graph)
            self.run(REPLAY, replay, graph)
        elif level == 2:
            if self.guard:
                self.run(SPREAD, spread_update_state, graph)
            self.optimize_graph(graph)
        if options.precision:
            self.run(CONVERT_PRECISION, convert_precision, graph, is_optional=False)
        if options.kernels:
            self.run(CLUSTER, cluster_kernels, graph)
        written_before = written_values(model)
        if level == 2 and (model.functions or self.guard):
            self.trim_kernels(graph)
        if self.guard and options.effects == "lower":
            self.guard = None
            self.run(LOWER, lower_effects, graph, is_optional=False)
            if level == 2 and model.functions:
                self.run(DEAD_CODE, remove_dead_code, graph)
                self.run(PRUNE, prune_kernel_outputs, graph)
        elif self.guard and level == 2:
            self.run(SHRINK, shrink_update_state, graph)
        if level:
            self.run(DEAD_CODE, remove_dead_code, graph)
        self.kernels = kernel_reports(written_before, model)

    def trim_kernels(self, graph: Graph) -> None:
        self.run(PRUNE, prune_kernel_outputs, graph)
        if self.guard:
            self.run(EXTEND, extend_output_for_update_state, graph)
            self.run(MERGE, merge_output_for_update_state, graph)
            self.run(PRUNE, prune_kernel_outputs, graph)

    def optimize_graph(self, graph: Graph, place: str = "") -> None:
        """The whole pipeline, for the main graph or for the body or function at `place`."""
        self.run(DEAD_CODE, remove_dead_code, graph, place)
        if self.context.model.functions:
            self.run(INLINE, inline_functions, graph, place)
        self.run(REPLAY, replay, graph, place)
        if graph.opset >= 23 and any(node.op == "Softmax" for node in graph.nodes):
            # Merged projections would hide the heads that Attention can split off by itself.
            early = [(SIMPLIFY, simplify_without_siblings), (SHARE_SHAPES, share_shapes)]
            for _ in range(_MOST_ROUNDS):
                if not self.run_all(early, graph, place):
                    break
        for _ in range(_MOST_ROUNDS):
            if self.run_all(_ROUND, graph, place):
                continue
            # Bodies come last, when all is known of what they capture.
            has_bodies = any(node.bodies for node in graph.nodes) or (self.context.model.functions and not place)
            if not (has_bodies and self.run(BODIES, partial(self.bodies.optimize, place=place), graph, place)):
                return
        raise RuntimeError(f"the passes do not converge: {[report.rules for report in self.reports[-3:]]}")

    def run_all(self, passes: Sequence[tuple[str, Pass]], graph: Graph, place: str) -> bool:
        changes = [self.run(name, function, graph, place) for name, function in passes]
        return any(changes)

    def run(self, name: str, function: Pass, graph: Graph, place: str = "", *, is_optional: bool = True) -> bool:
        """Run one pass, and return whether it changed anything. Passes on bodies count toward the outer one."""
        context = self.context
        if is_optional and name not in context.enabled:
            return False
        before, start = Counter(context.fired), time.perf_counter()
        if not place:
            self.progress(name)
            ops = self.reports[-1].ops_after if self.reports else count_ops(context.model).total()
        function(graph, context)
        if self.guard and not place:
            self.guard.restore()
        seconds, fired = time.perf_counter() - start, context.fired - before
        if not place:
            after = count_ops(context.model).total() if fired else ops
            self.reports.append(PassReport(name=name, seconds=seconds, ops_before=ops, ops_after=after, rules=fired))
        if fired:
            self.checkpoint(name + place)
        return bool(fired)
