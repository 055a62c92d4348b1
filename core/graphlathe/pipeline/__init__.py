"""A job from start to end: read, run the passes, write, validate, and try again without any rule at fault."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphlathe import runtime
from graphlathe.errors import ValidationFailed
from graphlathe.ir import Scratch
from graphlathe.options import InspectOptions
from graphlathe.pipeline.catalogue import entries
from graphlathe.pipeline.inspection import describe
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.original import Original
from graphlathe.pipeline.reporting import make_report, versions
from graphlathe.pipeline.search import right_result
from graphlathe.pipeline.stages import Progress, Stages
from graphlathe.report import Inspection, Report, RuleInfo
from graphlathe.task import Task

__all__ = ["inspect", "list_rules", "run", "versions"]


def run(task: Task, progress: Progress = lambda stage: None) -> Report:
    """Optimize, or split if the options have parts. The files go into the task's folder; a refusal leaves nothing."""
    with _workplace(task) as scratch:
        job = Job(task, scratch, Stages(progress))
        outcome = right_result(job, job.plan)
        report = make_report(job, outcome)
        status = report.validation.status
        if status == "failed" or (status == "unverified" and task.options.validation == "require"):
            report.files = []
            raise ValidationFailed(f"the result is not verified: {report.validation.reason}", report)
        for file in outcome.files:
            (outcome.folder / file.name).replace(task.folder / file.name)
        return report


def inspect(task: Task, options: InspectOptions) -> Inspection:
    with _workplace(task) as scratch:
        return describe(Original(task, scratch), options)


def list_rules() -> list[RuleInfo]:
    return [RuleInfo.model_validate(entry, from_attributes=True) for entry in entries()]


@contextmanager
def _workplace(task: Task) -> Iterator[Scratch]:
    with (
        tempfile.TemporaryDirectory(prefix=".scratch-", dir=task.folder) as name,
        runtime.job_scope(may_fork=task.may_fork),
    ):
        yield Scratch(Path(name))
