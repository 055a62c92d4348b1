"""What runs in a worker process. The HTTP process imports this module too, so the library is imported late."""

import logging

from graphlathe.options import InspectOptions, Options
from graphlathe.report import Inspection, Report
from graphlathe.task import Task
from graphlathe_service.jobs.job import OPTIONS, Job, JobFolder
from graphlathe_service.jobs.runner import Library
from graphlathe_service.problems import explain

logger = logging.getLogger(__name__)


def describe_library() -> Library:
    from graphlathe import pipeline

    return Library(pipeline.versions(), pipeline.catalogue())


def execute(folder: JobFolder) -> None:
    """Run the job in `folder` and record its outcome there."""
    if (job := folder.load()) is None:
        return
    try:
        folder.save(job.model_copy(update={"state": "running"}))
        outcome = _outcome(job, folder)
    except Exception as error:
        problem = explain(error)
        if problem.status >= 500:
            logger.exception("job %s failed", job.id)
        folder.finish("failed", error=problem)
    else:
        folder.finish("succeeded", **outcome)


def _outcome(job: Job, folder: JobFolder) -> dict[str, Report | Inspection]:
    from graphlathe import pipeline

    options = OPTIONS[job.command].parse(job.options)
    task = Task(
        id=job.id,
        source=folder.model,
        folder=folder.results,
        options=options if isinstance(options, Options) else Options(),
        samples=sorted(folder.samples.iterdir(), key=lambda path: int(path.stem)),
    )
    if isinstance(options, InspectOptions):
        return {"inspection": pipeline.inspect(task, options)}
    return {"report": pipeline.run(task, folder.note_progress)}
