"""The steps that state and kernels add to the phases."""

from graphlathe.analysis.infer import Inference
from graphlathe.effects.kernels import (
    CLUSTER,
    PRUNE,
    cluster_kernels,
    kernel_reports,
    prune_kernel_outputs,
    written_values,
)
from graphlathe.effects.lifting import lower
from graphlathe.effects.update_state import (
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
from graphlathe.effects.verify import Effects
from graphlathe.ir import Graph
from graphlathe.options import Options
from graphlathe.passes.interface import bind_inputs
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.passes.optimizer import remove_dead
from graphlathe.report import KernelReport
from graphlathe.rewrite.context import Context

ENTRIES = (SPREAD, SHRINK, EXTEND, MERGE, CLUSTER, PRUNE)
_LOWER = "lower_effects"
_PRUNE = Pass(PRUNE, prune_kernel_outputs)


class EffectSteps:
    def __init__(self, effects: Effects | None, manager: PassManager, options: Options, *, optimizes: bool) -> None:
        """From here on, every pass keeps the accesses to state in order."""
        self.guard, self.manager, self.optimizes = effects and OrderGuard(effects), manager, optimizes
        self.clusters, self.lowers, self.trusts_names = (
            options.kernels,
            options.effects == "lower",
            options.trust_dim_names,
        )
        self.kernels: list[KernelReport] = []
        if self.guard:
            manager.after_each_pass.append(self.guard.restore)

    def open(self) -> None:
        if self.guard and self.optimizes:
            Pass(SPREAD, spread_update_state)(self.manager)

    def lower(self) -> None:
        """If the options ask for that, and it is not done yet."""
        manager = self.manager
        if self.guard and self.lowers:
            manager.after_each_pass.remove(self.guard.restore)
            self.guard = None
            Pass(_LOWER, self._lower)(manager)
            for step in (remove_dead, _PRUNE) if self.optimizes and manager.context.model.functions else ():
                step(manager)

    def close(self) -> None:
        manager, model = self.manager, self.manager.context.model
        if self.clusters:
            Pass(CLUSTER, cluster_kernels)(manager)
        written_before = written_values(model)
        if self.optimizes and (model.functions or self.guard):
            _PRUNE(manager)
        if self.guard and self.optimizes:
            for step in (
                Pass(EXTEND, extend_output_for_update_state),
                Pass(MERGE, merge_output_for_update_state),
                _PRUNE,
            ):
                step(manager)
        self.lower()
        if self.guard and self.optimizes:
            Pass(SHRINK, shrink_update_state)(manager)
        self.kernels = kernel_reports(written_before, model)

    def _lower(self, graph: Graph, context: Context) -> None:
        lower(context.model)
        context.inference = Inference(context.model, context.inference.trust_value_info)
        bind_inputs(context.model, context.inference, self.trusts_names)
        context.inference.graph(graph)
        context.count(_LOWER)
