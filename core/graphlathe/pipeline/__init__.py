"""A job from start to end: read, run the passes, write, validate, and try again without any rule at fault."""

import gc
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphlathe import runtime
from graphlathe.errors import ValidationFailed
from graphlathe.ir import Scratch
from graphlathe.options import InspectOptions
from graphlathe.pipeline.inspection import describe
from graphlathe.pipeline.job import Job, versions
from graphlathe.pipeline.original import Original
from graphlathe.pipeline.stages import Progress, Stages
from graphlathe.report import Inspection, Report, RuleInfo
from graphlathe.rewrite.registry import REWRITES
from graphlathe.task import Task

__all__ = ["catalogue", "inspect", "run", "versions"]


def run(task: Task, progress: Progress = lambda stage: None) -> Report:
    """Optimize, or split if the options have parts. The files go into the task's folder; a refusal leaves nothing."""
    with _workplace(task) as scratch:
        return _finish(Job(task, scratch, Stages(progress)))


def _finish(job: Job) -> Report:
    """A function of its own, so that the graphs are garbage by the time the collector resumes."""
    outcome = job.attempt()
    if outcome.validation.status == "failed":
        outcome = job.mend(outcome)
    report = job.report(outcome)
    status = report.validation.status
    if status == "failed" or (status == "unverified" and job.options.validation == "require"):
        report.files = []
        raise ValidationFailed(f"the result is not verified: {report.validation.reason}", report)
    for file in outcome.files:
        (outcome.folder / file.name).replace(job.task.folder / file.name)
    return report


def inspect(task: Task, options: InspectOptions) -> Inspection:
    with _workplace(task) as scratch:
        return describe(Original(task, scratch), options)


def catalogue() -> list[RuleInfo]:
    return [RuleInfo.model_validate(rewrite, from_attributes=True) for rewrite in REWRITES.values()]


@contextmanager
def _workplace(task: Task) -> Iterator[Scratch]:
    """A scratch folder, with the collector paused: a graph is one big cycle, which it would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".scratch-", dir=task.folder) as name,
            runtime.job_scope(may_fork=task.may_fork),
        ):
            yield Scratch(Path(name))
    finally:
        if was_enabled:
            gc.enable()
