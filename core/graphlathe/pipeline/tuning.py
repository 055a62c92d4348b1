"""Timing a result, and searching for the variant of it that is fastest on this machine."""

from contextlib import ExitStack, suppress
from typing import NamedTuple

import numpy as np

from graphlathe.errors import CannotConvert
from graphlathe.passes.convolution import FORMS, numbered_forms, spelled
from graphlathe.pipeline.attempt import Result, attempt
from graphlathe.pipeline.fitting import fitted
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.layer_timing import fastest_forms
from graphlathe.pipeline.plan import Plan
from graphlathe.report import INFINITE, Speed, Variant
from graphlathe.rewrite.driver import FaultyRules
from graphlathe.runtime import RunFailed
from graphlathe.validation import timing
from graphlathe.validation.measures import relative
from graphlathe.validation.runner import Runner


class _Change(NamedTuple):
    ops: set[str]
    """It is only tried on a model with one of these."""
    enable: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()


_CHANGES = (
    _Change({"Conv"}, enable=("conv_as_2d", "stay_in_2d")),
    _Change({"ConvTranspose"}, enable=("conv_transpose_as_conv",)),
    _Change({"MatMul"}, skip=("merge_projections",)),
    _Change({"MatMul"}, enable=("merge_projection_pairs",)),
    _Change({"MatMul"}, skip=("gemm_without_reshapes",)),
    _Change({"Attention"}, skip=("fuse_attention",)),
)
"""Each wins on some models or CPUs, and loses on others."""
_LEAST_GAIN = 1.01
"""A variant that wins only by noise costs nothing, and one that is passed over costs its gain."""
_LEAST_GAIN_OF_FORMS = 1.03
"""These do have a cost: more ops, and more memory for the weights."""
_LEAST_GAINS_OF_A_LAYER = (1.05, 0.85)
"""By itself a layer pays for two changes of layout, which neighbours share. So those that nearly win get a race too."""


def _runner(job: Job, result: Result) -> Runner:
    return job.sure_reference.runner(result.paths, result.draft.contract)


def fastest_variant(job: Job, plain: Result) -> tuple[Result, list[Variant]]:
    """Each change is tried on top of the best so far, and kept if it is faster and validates."""
    if not job.validator.trials:
        return plain, []
    search = _Search(job, plain)
    for change in _CHANGES:
        best = search.best
        options = best.plan.options
        plan = best.plan.changed(enable=[*options.enable, *change.enable], skip=[*options.skip, *change.skip])
        is_new = set(change.skip) & best.draft.fired or plan.enabled - best.plan.enabled
        if is_new and not change.ops.isdisjoint(best.output.summary.op_types):
            search.try_out(plan, " ".join((*change.enable, *change.skip)))
    for plan in _plans_for_convs(job, search.best):
        search.try_out(plan, "the forms of the Convs", _LEAST_GAIN_OF_FORMS)
    return search.finish()


class _Search:
    def __init__(self, job: Job, plain: Result) -> None:
        self.job, self.plain, self.best = job, plain, plain
        self.variants = [_variant(plain, 1.0)]
        self.chosen = self.variants[0]

    def try_out(self, plan: Plan, label: str, least_gain: float = _LEAST_GAIN) -> None:
        job, best, start = self.job, self.best, self.plain.draft.checkpoints["canonicalize"]
        if job.is_short_of_time():
            return
        job.stage.progress(f"tune {label}")
        with suppress(CannotConvert, FaultyRules, RunFailed), ExitStack() as stack:
            candidate = attempt(job, plan, start, validates=False)
            stack.callback(candidate.discard)
            has_same_layers = numbered_forms(plan.options.enable) == numbered_forms(best.plan.options.enable)
            if candidate.draft.fired == best.draft.fired and has_same_layers:
                return
            runners, threads = (_runner(job, best), _runner(job, candidate)), plan.options.threads
            speedup = timing.speedup(*runners, job.validator.typical_feed, threads, job.backend)
            self.variants.append(_variant(candidate, self.chosen.speedup * speedup))
            if speedup > least_gain and (checked := fitted(job, attempt(job, plan, start), start)).is_right:
                self.best, self.chosen = checked, self.variants[-1]
                if best is not self.plain:
                    best.discard()

    def finish(self) -> tuple[Result, list[Variant]]:
        self.chosen.chosen, self.chosen.error = True, 0.0
        if self.best is not self.plain:
            self.chosen.error = _added_error(self.job, self.plain, self.best)
            self.plain.discard()
        return self.best, self.variants


def _plans_for_convs(job: Job, best: Result) -> list[Plan]:
    """A CPU's times say nothing of a runtime that is not run, and a lower precision has its own Convs."""
    plan, options = best.plan, best.plan.options
    is_timed_there = job.backend or plan.target.is_the_reference or options.target == "portable"
    names = {form.name for form in FORMS}
    if "Conv" not in best.output.summary.op_types or options.is_lossy or names & plan.enabled or not is_timed_there:
        return []
    allowed = plan.changed(enable=sorted(names)).enabled
    try:
        fastest = fastest_forms(job, best.draft.checkpoints["respell_convs"], [f for f in FORMS if f.name in allowed])
    except RunFailed:
        return []
    choices = (
        tuple(spelled({number: form for number, (speedup, form) in fastest.items() if speedup > least}))
        for least in _LEAST_GAINS_OF_A_LAYER
    )
    return [plan.changed(enable=[*options.enable, *choice]) for choice in dict.fromkeys(choices) if choice]


def _added_error(job: Job, plain: Result, tuned: Result) -> float | None:
    try:
        before, after = (_runner(job, result).start()(job.validator.typical_feed) for result in (plain, tuned))
    except RunFailed:
        return None
    pairs = [(want, after.get(name)) for name, want in before.items() if isinstance(want, np.ndarray)]
    floats = [(want, got) for want, got in pairs if want.dtype.kind == "f" and isinstance(got, np.ndarray)]
    if any(want.shape != got.shape for want, got in floats):
        return None
    return min(max((relative([pair]) for pair in floats), default=0.0), INFINITE)


def _variant(result: Result, speedup: float) -> Variant:
    options = result.plan.options
    return Variant(enable=options.enable, skip=[*options.skip, *sorted(result.plan.dropped)], speedup=speedup)


def speed_of(job: Job, result: Result) -> Speed:
    """Raises `RunFailed` with the reason why the models cannot be timed."""
    validator = job.validator
    if validator.obstacle:
        raise RunFailed(validator.obstacle)
    if not all(adapter.can_be_timed for adapter in result.draft.contract.adapters):
        raise RunFailed("the original and the result take batches of different sizes")
    job.stage.progress("measure")
    baseline = job.sure_reference.baseline()
    runner, threads = _runner(job, result), result.plan.options.threads
    if job.backend:
        return timing.race(baseline, runner, validator.typical_feed, threads, job.backend)
    return timing.measure(baseline, runner, validator.typical_feed, threads, job.scratch)
