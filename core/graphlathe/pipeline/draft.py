"""A model on its way through the phases. A copy of it is a checkpoint, from which a search can start again."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from graphlathe.contract import Contract
from graphlathe.effects.steps import EffectSteps
from graphlathe.frontends.prepare import Prepared
from graphlathe.ir import Scratch
from graphlathe.passes.captures import SHARE_WEIGHTS
from graphlathe.passes.manager import PassManager
from graphlathe.passes.optimizer import Optimizer
from graphlathe.pipeline import catalogue
from graphlathe.pipeline.plan import Plan
from graphlathe.rewrite.builder import CSE
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.emitter import MERGE_CONSTANTS
from graphlathe.targets.portable import Portable


class Draft:
    def __init__(self, prepared: Prepared, plan: Plan, scratch: Scratch, progress: Callable[[str], None]) -> None:
        options, enabled = plan.options, plan.enabled
        self.prepared, self.plan, self.model, self.contract = prepared, plan, prepared.model, Contract()
        self.level = abs(options.level)
        self.own_opset = own = self.model.graph.opset
        self.opset = options.opset or (own and min(max(own, plan.least_opset), plan.target.opsets[-1]))
        """The one that the result will have."""
        self.phases_done = 0
        self.checkpoints: dict[str, Draft] = {}
        """By the name of the phase that each is about to start."""
        if any(plan.target.overwrites_operands(node) for graph in self.model.graphs() for node in graph.nodes):
            enabled -= {MERGE_CONSTANTS.name, CSE.name, SHARE_WEIGHTS.name}
        self.context = Context(
            self.model, scratch, prepared.inference, self.target, enabled, options.fold_limit, options.keep
        )
        self.context.trace = [] if options.trace else None
        self.manager = PassManager(self.context, progress)
        self.optimizer = Optimizer(catalogue.generic_rules().where(self.context.allows))
        self.effects = EffectSteps(prepared.effects, self.manager, options, optimizes=self.level == 2)

    def copy(self, plan: Plan | None = None) -> "Draft":
        """With another plan, which may only differ in what the remaining phases read."""
        prepared = replace(self.prepared, inference=self.context.inference).copy()
        twin = Draft(prepared, plan or self.plan, self.context.scratch, self.manager.progress)
        twin.opset, twin.own_opset, twin.phases_done = self.opset, self.own_opset, self.phases_done
        twin.context.target = twin.target
        twin.contract, twin.checkpoints = self.contract.copy(), dict(self.checkpoints)
        twin.manager.reports, twin.context.fired = list(self.manager.reports), Counter(self.context.fired)
        twin.context.trace = None if self.context.trace is None else list(self.context.trace)
        twin.context.journal = self.context.journal and self.context.journal.copy(self.model.graph, twin.model.graph)
        twin.optimizer.bodies.use = self.optimizer.bodies.use.model_copy()
        return twin

    @property
    def target(self) -> Portable:
        return self.plan.target.at_opset(self.opset)

    @property
    def fired(self) -> set[str]:
        return {name for report in self.manager.reports for name in report.rules} & self.plan.entries.keys()
