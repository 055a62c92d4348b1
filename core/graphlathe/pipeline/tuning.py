"""Timing a result, and searching for the variant of it that is fastest on this machine."""

from typing import NamedTuple

from graphlathe.pipeline.attempt import Result, attempt
from graphlathe.pipeline.fitting import fitted
from graphlathe.pipeline.job import Job
from graphlathe.report import Speed, Variant
from graphlathe.rewrite.driver import FaultyRules
from graphlathe.runtime import RunFailed
from graphlathe.validation import timing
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


def _runner(job: Job, result: Result) -> Runner:
    return job.sure_reference.runner(result.paths, result.draft.contract)


def fastest_variant(job: Job, plain: Result) -> tuple[Result, list[Variant]]:
    """Each change is tried on top of the best so far, and kept if it is faster and validates."""
    best, threads = plain, plain.plan.options.threads
    variants = [chosen := _variant(plain, 1.0)]
    if not job.validator.trials:
        return plain, []
    start = plain.draft.checkpoints["canonicalize"]
    for change in _CHANGES:
        if change.ops.isdisjoint(best.output.summary.op_types) or job.is_short_of_time():
            continue
        options = best.plan.options
        plan = best.plan.changed(enable=[*options.enable, *change.enable], skip=[*options.skip, *change.skip])
        if not (set(change.skip) & best.draft.fired or plan.enabled - best.plan.enabled):
            continue
        job.stage.progress(f"tune {' '.join((*change.enable, *change.skip))}")
        try:
            candidate = attempt(job, plan, start, validates=False)
            if candidate.draft.fired == best.draft.fired:
                candidate.discard()
                continue
            speed = timing.race(
                _runner(job, best), _runner(job, candidate), job.validator.typical_feed, threads, job.backend
            )
        except (FaultyRules, RunFailed):
            continue
        candidate.discard()
        variants.append(_variant(candidate, chosen.speedup * speed.speedup))
        if speed.speedup > _LEAST_GAIN and (checked := fitted(job, attempt(job, plan, start), start)).is_right:
            best.discard()
            best, chosen = checked, variants[-1]
    chosen.chosen = True
    return best, variants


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
