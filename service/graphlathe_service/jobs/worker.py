"""What runs in a worker process. The HTTP process imports this module too, so the library is imported late."""

import logging
from pathlib import Path

from graphlathe.errors import InvalidModel
from graphlathe.limits import Limits
from graphlathe.options import CheckOptions, CompareOptions, InspectOptions, Options
from graphlathe.task import Task
from graphlathe_service.jobs.job import OPTIONS, Job, JobFolder, Outcome
from graphlathe_service.jobs.runner import Library
from graphlathe_service.problems import explain

logger = logging.getLogger(__name__)


def describe_library() -> Library:
    from graphlathe import pipeline

    return Library(pipeline.versions(), pipeline.list_rules())


def execute(folder: JobFolder, limits: Limits) -> None:
    """Run the job in `folder` and record its outcome there."""
    if (job := folder.load()) is None:
        return
    try:
        folder.save(job.model_copy(update={"state": "running"}))
        folder.finish("succeeded", **_outcome(job, folder, limits))
    except Exception as error:
        problem = explain(error)
        if problem.status >= 500:
            logger.exception("job %s failed", job.id[:8])
        folder.finish("failed", error=problem)


def _outcome(job: Job, folder: JobFolder, limits: Limits) -> dict[str, Outcome]:
    from graphlathe import pipeline

    options = OPTIONS[job.command].parse(job.options)
    task = Task(
        id=job.id,
        source=folder.model,
        folder=folder.results,
        options=options if isinstance(options, Options) else Options(),
        limits=limits,
        may_fork=True,
        samples=_numbered(folder.samples),
        rules=_numbered(folder.rules),
        labels={folder.model: ""} | {folder.uploads / path: label for path, label in job.labels.items()},
        other=folder.other,
        tokenizer=_if_sent(folder.companion("tokenizer")),
        preprocessor_config=_if_sent(folder.companion("preprocessor_config")),
    )
    outcome: dict[str, Outcome]
    models = {"before": folder.model}
    if isinstance(options, InspectOptions):
        outcome = {"inspection": pipeline.inspect(task, options)}
    elif isinstance(options, CheckOptions):
        outcome = {"check": pipeline.check(task, options, folder.note_progress)}
    elif isinstance(options, CompareOptions):
        if not folder.other.exists():
            raise InvalidModel("the part 'other' is missing or empty; a comparison takes two models")
        outcome, models["after"] = {"report": pipeline.compare(task, options, folder.note_progress)}, folder.other
    else:
        outcome = {"report": (report := pipeline.run(task, folder.note_progress))}
        models |= {"before, second": folder.other} if job.command == "join" else {}
        parts = {f"part {number}": part.file for number, part in enumerate(report.parts, 1)}
        models |= {label: folder.results / name for label, name in (parts or {"after": report.files[0].name}).items()}
    if job.draws_graphs:  # named after the id, so that no result can have the same name
        outcome["graphs"] = {label: pipeline.draw(task, path, f"{job.id} {label}") for label, path in models.items()}
    return outcome


def _if_sent(path: Path) -> Path | None:
    return path if path.exists() else None


def _numbered(folder: Path) -> list[Path]:
    return sorted(folder.glob("*"), key=lambda path: int(path.stem))
