"""Running a model in the target's own runtime, and holding it against the original in onnxruntime."""

from dataclasses import dataclass, field, replace

from graphlathe.ir import Model, dtypes
from graphlathe.ops.traits import QUANTIZER, RANDOM
from graphlathe.report import OutputError
from graphlathe.runtime import Feed, RunFailed
from graphlathe.targets.backend import Backend
from graphlathe.validation.budgets import Budget
from graphlathe.validation.compare import leaves
from graphlathe.validation.judge import Judge, overrun
from graphlathe.validation.runner import Runner, Values
from graphlathe.validation.validator import Validator

_FULL, _PROBABILITIES, _HALF, _QUANTIZED, _DECISIONS = 1e-3, 5e-3, 2e-2, 6e-2, 2e-2
"""Two runtimes add in other orders. An exponential magnifies that, and so do few bits and a choice of a class."""


@dataclass(frozen=True)
class Verdict:
    complaint: str | None = None
    feeds: list[Feed] = field(default_factory=list)
    """What the model itself took, up to the run that shows the fault."""
    errors: list[OutputError] = field(default_factory=list)

    @property
    def has_run(self) -> bool:
        return bool(self.errors)


def rounding_limit(model: Model) -> float:
    """The relative error by which two right runtimes may differ on this model."""
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    if any(node.op in QUANTIZER or node.attrs.get("accuracy_level") for node in nodes):
        return _QUANTIZED
    types = {value.dtype for node in nodes for value in node.outputs}
    return _FULL if types.isdisjoint((dtypes.FLOAT16, dtypes.BFLOAT16)) else _HALF


def judge_elsewhere(validator: Validator, own: Judge, model: Model) -> Judge:
    """`own` is how the model was judged in onnxruntime. Its budgets hold here too, and its tolerances become some."""
    limit, budgets = rounding_limit(model), {n: b for n, b in own.budgets.items() if n not in own.strict}
    is_random = any(node.op in RANDOM for graph in model.graphs() for node in graph.nodes)
    for name in own.strict:
        is_float = any(leaf.dtype.kind == "f" for leaf in leaves(validator.trials[0].values[name]))
        least = _DECISIONS if not is_float else _PROBABILITIES if own.tolerances[name].is_exponential else 0
        budgets[name] = Budget(None, max(limit, least))
    # Its noise cannot be made equal, so only shapes and types are compared.
    return replace(own, strict=(), budgets=dict.fromkeys(budgets, Budget(None, 1e30)) if is_random else budgets)


def run_elsewhere(validator: Validator, runner: Runner, backend: Backend, judge: Judge) -> Verdict:
    trials, gotten = validator.trials_for(runner), list[Values]()
    feeds = [runner.feeds(trial)[-1] for trial in trials]
    try:
        run = runner.start(lambda part: backend.open(part.path, part.proto.graph))
        for trial in trials:
            gotten.append(runner.over_steps(run, trial))
    except RunFailed as error:
        return Verdict(str(error), _first_and(feeds, len(gotten)))
    errors = validator.errors(runner, gotten, judge)
    if not (over := [error for error in errors if error.is_over]):
        return Verdict(None, [], errors)
    wanted = [trial.values for trial in trials]
    is_enough = (validator.errors(runner, [*gotten[: n + 1], *wanted[n + 1 :]], judge) for n in range(len(gotten)))
    first_wrong = next((n for n, found in enumerate(is_enough) if any(error.is_over for error in found)), 0)
    return Verdict(f"it runs, but {overrun(over[0])}", _first_and(feeds, first_wrong), errors)


def _first_and(feeds: list[Feed], index: int) -> list[Feed]:
    """Some runtimes fail only when the shapes change."""
    return [feeds[n] for n in sorted({0, index})]
