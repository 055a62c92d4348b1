"""The steps that state and kernels add to a plan."""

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
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.passes.optimizer import remove_dead
from graphlathe.report import KernelReport
from graphlathe.rewrite.context import Context
from graphlathe.transforms.interface import bind_inputs

ENTRIES = (SPREAD, SHRINK, EXTEND, MERGE, CLUSTER, PRUNE)
_LOWER = "lower_effects"
_PRUNE = Pass(PRUNE, prune_kernel_outputs)


class EffectSteps:
    def __init__(
        self, effects: Effects | None, *, optimizes: bool, clusters: bool, lowers: bool, trusts_names: bool
    ) -> None:
        self.guard = effects and OrderGuard(effects)
        self.optimizes, self.clusters, self.lowers, self.trusts_names = optimizes, clusters, lowers, trusts_names
        self.kernels: list[KernelReport] = []

    def open(self, manager: PassManager) -> None:
        """From here on, every pass keeps the accesses to state in order."""
        if self.guard:
            manager.after_each_pass.append(self.guard.restore)
            if self.optimizes:
                Pass(SPREAD, spread_update_state)(manager)

    def close(self, manager: PassManager) -> None:
        model = manager.context.model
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
        if self.guard and self.lowers:
            manager.after_each_pass.remove(self.guard.restore)
            Pass(_LOWER, self._lower)(manager)
            for step in (remove_dead, _PRUNE) if self.optimizes and model.functions else ():
                step(manager)
        elif self.guard and self.optimizes:
            Pass(SHRINK, shrink_update_state)(manager)
        self.kernels = kernel_reports(written_before, model)

    def _lower(self, graph: Graph, context: Context) -> None:
        lower(context.model)
        context.inference = Inference(context.model, context.inference.trust_value_info)
        bind_inputs(context.model, context.inference, self.trusts_names)
        context.inference.graph(graph)
        context.count(_LOWER)
