"""A job from start to end: read, run the passes, write, validate, and try again without any rule at fault."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from graphlathe import runtime
from graphlathe.errors import ValidationFailed
from graphlathe.formats.copying import digest_of, write_file
from graphlathe.formats.outline import outline
from graphlathe.frontends.original import Original
from graphlathe.ir import Scratch
from graphlathe.options import CheckOptions, CompareOptions, InspectOptions
from graphlathe.pipeline.attempt import Result
from graphlathe.pipeline.bisection import right_result
from graphlathe.pipeline.catalogue import entries
from graphlathe.pipeline.inspection import describe
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.reporting import make_report, versions
from graphlathe.pipeline.stages import Progress, Stages
from graphlathe.report import Check, Inspection, Report, ResultFile, RuleInfo, Variant
from graphlathe.task import Task

__all__ = ["check", "compare", "draw", "inspect", "list_rules", "run", "versions"]


def run(task: Task, progress: Progress = lambda stage: None) -> Report:
    """Optimize, or split if the options have parts. The files go into the task's folder; a refusal leaves nothing."""
    with _workplace(task) as scratch, closing(Job(task, scratch, Stages(progress))) as job:
        options, variants = task.options, list[Variant]()
        result = _fitted(job, right_result(job, job.plan))
        if options.tune and result.is_right:
            from graphlathe.pipeline.tuning import fastest_variant  # what few requests need is imported late

            result, variants = fastest_variant(job, result)
        precise = result
        if options.precision and not job.plan.recipe and result.is_right:
            from graphlathe.pipeline.compression import compressed
            from graphlathe.pipeline.integers import in_int8

            result = (
                in_int8(job, precise) if options.precision == "int8" else compressed(job, precise, options.precision)
            )
        report = make_report(job, result, precise.draft)
        if result.is_right and (options.measure or options.tune):
            from graphlathe.pipeline.tuning import speed_of

            try:
                report.speed = speed_of(job, result).model_copy(update={"variants": variants})
            except runtime.RunFailed as error:
                report.hints.append(f"nothing was timed: {error}")
        _deliver(result, report, task)
        return report


def _fitted(job: Job, result: Result) -> Result:
    if job.plan.options.target == "portable":
        return result
    from graphlathe.pipeline.fitting import fitted

    return fitted(job, result)


def _deliver(result: Result, report: Report, task: Task) -> None:
    status = report.validation.status
    if status == "failed" or (status == "unverified" and task.options.validation == "require"):
        report.files = []
        raise ValidationFailed(f"the result is not verified: {report.validation.reason}", report)
    for file in report.files:
        path = (result.folder / file.name).replace(task.folder / file.name)
        file.sha256 = digest_of(path) if task.needs_digests else ""


def compare(task: Task, options: CompareOptions, progress: Progress = lambda stage: None) -> Report:
    """Hold the task's other model against its source. Models that disagree are an answer, and raise nothing."""
    from graphlathe.pipeline.comparison import compare_models

    with _workplace(task) as scratch:
        return compare_models(task, options, scratch, Stages(progress))


def check(task: Task, options: CheckOptions, progress: Progress = lambda stage: None) -> Check:
    from graphlathe.pipeline.checking import check_model

    with _workplace(task) as scratch:
        return check_model(task, options, scratch, Stages(progress))


def inspect(task: Task, options: InspectOptions) -> Inspection:
    with _workplace(task) as scratch:
        return describe(Original(task, scratch), options)


def draw(task: Task, model: Path, name: str) -> ResultFile:
    """Write a model's graph, without its weights, into the task's folder."""
    with _workplace(task) as scratch:
        file = write_file(task.folder / name, [outline(model, scratch, task.limits)])
        return file.model_copy(update={"sha256": digest_of(task.folder / name)})


def list_rules() -> list[RuleInfo]:
    return [RuleInfo.model_validate(entry, from_attributes=True) for entry in entries()]


@contextmanager
def _workplace(task: Task) -> Iterator[Scratch]:
    with (
        tempfile.TemporaryDirectory(prefix=".scratch-", dir=task.folder) as name,
        runtime.job_scope(may_fork=task.may_fork),
    ):
        yield Scratch(Path(name))
