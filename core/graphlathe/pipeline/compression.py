"""Running the budget search from the checkpoint before a scheme's phase."""

import math
from dataclasses import replace

from graphlathe.compress import scheme_for
from graphlathe.compress.calibration import Calibration
from graphlathe.compress.scheme import Levels, Scheme, Workbench
from graphlathe.compress.search import cheapest_levels
from graphlathe.effects.lifting import lower
from graphlathe.formats.writer import lay_out
from graphlathe.ir import dtypes
from graphlathe.ir.clone import clone_model
from graphlathe.pipeline.attempt import Result
from graphlathe.pipeline.bisection import past_faulty_rules
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.fitting import fitted
from graphlathe.pipeline.job import Job
from graphlathe.targets.backend import Backend
from graphlathe.validation.budgets import share_used
from graphlathe.validation.elsewhere import run_elsewhere

_BEYOND_ROUNDING = 4
"""A runtime that uses this many times a budget has a fault, which `fitted` looks for."""


def compressed(job: Job, precise: Result, precision: str, kind: type[Scheme] | None = None) -> Result:
    """`precise` is the right result of the same plan without a recipe. `kind` is a variant of the usual scheme."""
    kind, plan = kind or scheme_for(precision), precise.plan
    start = precise.draft.checkpoints[kind.phase]
    if precise.validation.status != "passed" and kind.needs_runs:
        precise.fail(f"{precision} cannot be held to max_error: {precise.validation.reason}")
        return precise
    with job.stage("optimize"):
        calibration, progress = _calibration(job, start), job.stage.progress
        scheme = kind(Workbench(start.context, calibration, plan.options, start.opset, progress, job.is_short_of_time))
    shares: dict[frozenset[tuple[int, int]], float] = {}
    kept: dict[frozenset[tuple[int, int]], Result] = {}
    """The latest result that met the aim, or else the latest of all. Each is a file as large as the model."""

    def trial(levels: Levels) -> float:
        if (key := frozenset(levels.items())) not in shares:
            recipe = scheme.recipe(levels)
            job.stage.progress(f"try {precision} with {len(levels)} layers refined")
            result = past_faulty_rules(job, replace(plan, recipe=recipe), start)
            used = share_used(result.validation.errors)
            shares[key] = used if result.is_right or used > 1 else math.inf
            if shares[key] <= scheme.headroom and kind.needs_runs and job.backend and plan.is_run:
                shares[key] = _overrun_in_target(job, job.backend, result) or used
            if shares[key] <= scheme.headroom or not kept:
                for earlier in kept.values():
                    earlier.discard()
                kept.clear()
                kept[key] = result
            else:
                result.discard()
        return shares[key]

    with job.stage("optimize"):
        levels = cheapest_levels(scheme, trial, job.is_short_of_time)
    if levels is None:
        [first] = kept.values()
        first.fail(scheme.refusal(min(shares.values()), first.validation.reason))
        return first
    result = kept.get(frozenset(levels.items()))
    return fitted(job, result or past_faulty_rules(job, replace(plan, recipe=scheme.recipe(levels)), start), start)


def _overrun_in_target(job: Job, backend: Backend, result: Result) -> float | None:
    """The share of the budgets that the target's runtime uses, if its own rounding takes the result over them."""
    draft = result.draft
    with job.stage("validate"):
        runner = job.sure_reference.runner(result.paths, draft.contract)
        used = share_used(run_elsewhere(job.validator, runner, draft.contract, draft.model, backend).errors)
    return used if 1 < used < _BEYOND_ROUNDING else None


def _calibration(job: Job, start: Draft) -> Calibration:
    """The checkpoint has to be a file to be run."""
    model = start.model
    if start.effects.guard:
        floats = {value.name for value in model.graph.values() if value.name and value.dtype in dtypes.FLOATS}
        lower(model := clone_model(model), floats)
    folder, [file, *_] = job.write(lay_out(model, "checkpoint.onnx"), is_result=True)
    return Calibration(job.validator, job.validator.runner([folder / file.name], start.contract))
