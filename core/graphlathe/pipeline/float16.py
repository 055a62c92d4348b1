"""Searching for a float16 model that validates, with as little left in float32 as need be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphlathe.ir import dtypes
from graphlathe.pipeline.attempt import Outcome, attempt, reread
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.plan import Plan
from graphlathe.runtime import RunFailed
from graphlathe.transforms.precision.choice import peak_of

_LARGEST = float(np.finfo(np.float16).max) / 2
"""Other inputs may reach further than those of validation."""
_SMALLEST = float(np.finfo(np.float16).tiny)
_MOST_TRIALS = 24


def in_half_precision(job: Job, plan: Plan, base: Outcome) -> Outcome:
    """`base` is the plan's right result in float32."""
    with job.stage("validate"):
        plan = replace(plan, wide=_out_of_range(job, base))
    failed = attempt(job, plan, base=base)
    if failed.is_right:
        return failed
    suspects, best, pending = set(failed.contract.rounded), None, _halves(failed.contract.rounded)
    for number in range(1, _MOST_TRIALS + 1):
        if not pending or job.is_short_of_time():
            break
        job.stage.progress(f"find what needs float32, trial {number}")
        group = pending.pop(0)
        trial = attempt(job, replace(plan, pinned=frozenset(suspects.difference(group))), base=base)
        if trial.is_right and trial.contract.rounded:
            suspects.difference_update(group)
            (best or failed).discard()
            best = trial
        else:
            pending += _halves(group)
            trial.discard()
    return best or failed.refused(f"no part of this model works in fp16: {failed.validation.reason}")


def _halves(names: Sequence[str]) -> list[Sequence[str]]:
    return [names[: len(names) // 2], names[len(names) // 2 :]] if len(names) > 1 else []


def _out_of_range(job: Job, base: Outcome) -> dict[str, str]:
    validator, peaks = job.validator, dict[str, float]()
    values = reread(job, base).model.graph.values()
    names = [value.name for value in values if value.dtype == dtypes.FLOAT and value.stored is None and value.name]
    with suppress(RunFailed):
        runner = validator.runner([base.path], base.contract)
        feeds = [feed for trial in validator.trials_for(runner) for feed in runner.feeds(trial)]
        for arrays in runner.observe(names, feeds) if feeds else ():
            for name, array in arrays.items():
                peaks[name] = max(peaks.get(name, 0), peak_of(array))
    return {
        name: f"{name!r} reached {peak:.3g} in validation, which is too {'large' if peak > 1 else 'small'} for float16"
        for name, peak in peaks.items()
        if peak > _LARGEST or 0 < peak < _SMALLEST
    }
