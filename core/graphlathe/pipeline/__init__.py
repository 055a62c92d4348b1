"""A job from start to end: read, run the passes, write, validate, and try again without any rule at fault."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphlathe import runtime
from graphlathe.errors import InvalidOption, ValidationFailed
from graphlathe.formats.copying import write_file
from graphlathe.formats.outline import outline
from graphlathe.ir import Scratch
from graphlathe.options import CompareOptions, InspectOptions
from graphlathe.pipeline.attempt import Outcome
from graphlathe.pipeline.catalogue import entries
from graphlathe.pipeline.inspection import describe
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.original import Original
from graphlathe.pipeline.reporting import make_report, versions
from graphlathe.pipeline.search import right_result
from graphlathe.pipeline.stages import Progress, Stages
from graphlathe.report import Inspection, Report, ResultFile, RuleInfo, Variant
from graphlathe.task import Task

__all__ = ["compare", "draw", "inspect", "list_rules", "run", "versions"]


def run(task: Task, progress: Progress = lambda stage: None) -> Report:
    """Optimize, or split if the options have parts. The files go into the task's folder; a refusal leaves nothing."""
    with _workplace(task) as scratch:
        job = Job(task, scratch, Stages(progress))
        outcome, variants = _best_result(job)
        report = make_report(job, outcome)
        if outcome.is_right and (task.options.measure or task.options.tune):
            from graphlathe.pipeline.tuning import speed_of

            if isinstance(speed := speed_of(job, outcome), str):
                report.hints.append(f"nothing was timed: {speed}")
            else:
                report.speed = speed.model_copy(update={"variants": variants})
        status = report.validation.status
        if status == "failed" or (status == "unverified" and task.options.validation == "require"):
            report.files = []
            raise ValidationFailed(f"the result is not verified: {report.validation.reason}", report)
        for file in outcome.files:
            (outcome.folder / file.name).replace(task.folder / file.name)
        return report


def _best_result(job: Job) -> tuple[Outcome, list[Variant]]:
    """The searches that few requests need are imported late, since start-up time counts."""
    options, variants = job.plan.options, list[Variant]()
    is_searched = options.precision in ("fp16", "int8") and job.reference is not None
    if is_searched and job.reference and job.reference.effects and options.effects != "lower":
        if options.precision == "int8":
            raise InvalidOption("precision=int8 needs effects=lower on a stateful model")
        is_searched = False
    outcome = right_result(job, job.plan.in_full_precision() if is_searched else job.plan)
    if options.tune and outcome.is_right:
        from graphlathe.pipeline.tuning import fastest_variant

        outcome, variants = fastest_variant(job, outcome)
    if is_searched and outcome.is_right:
        from graphlathe.pipeline.float16 import in_half_precision
        from graphlathe.pipeline.int8 import within_error

        base, plan = outcome, job.plan.without(outcome.plan.dropped)
        outcome = (within_error if options.precision == "int8" else in_half_precision)(job, plan, base)
        outcome.validation.dropped_rules = base.validation.dropped_rules
        outcome.validation.reason = outcome.validation.reason or base.validation.reason
    return outcome, variants


def compare(task: Task, options: CompareOptions, progress: Progress = lambda stage: None) -> Report:
    """Hold the task's other model against its source. Models that disagree are an answer, and raise nothing."""
    from graphlathe.pipeline.comparison import compare_models

    with _workplace(task) as scratch:
        return compare_models(task, options, scratch, Stages(progress))


def inspect(task: Task, options: InspectOptions) -> Inspection:
    with _workplace(task) as scratch:
        return describe(Original(task, scratch), options)


def draw(task: Task, model: Path, name: str) -> ResultFile:
    """Write a model's graph, without its weights, into the task's folder."""
    with _workplace(task) as scratch:
        return write_file(task.folder / name, [outline(model, scratch, task.limits)], needs_digest=True)


def list_rules() -> list[RuleInfo]:
    return [RuleInfo.model_validate(entry, from_attributes=True) for entry in entries()]


@contextmanager
def _workplace(task: Task) -> Iterator[Scratch]:
    with (
        tempfile.TemporaryDirectory(prefix=".scratch-", dir=task.folder) as name,
        runtime.job_scope(may_fork=task.may_fork),
    ):
        yield Scratch(Path(name))
