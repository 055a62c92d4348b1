"""What runs in a worker process. The HTTP process imports this module too, so the library is imported late."""

import logging

from graphlathe.options import Options
from graphlathe.task import Task
from graphlathe_service.jobs.job import Job, JobFolder
from graphlathe_service.jobs.runner import Library
from graphlathe_service.problems import explain

logger = logging.getLogger(__name__)


def describe_library() -> Library:
    from graphlathe import pipeline

    return Library(pipeline.versions(), pipeline.catalogue())


def execute(folder: JobFolder) -> None:
    """Run the job in `folder` and record its outcome there."""
    from graphlathe import pipeline

    if (job := folder.load()) is None:
        return
    try:
        folder.save(job.model_copy(update={"state": "running"}))
        report = pipeline.run(_task(job, folder), folder.note_progress)
    except Exception as error:
        problem = explain(error)
        if problem.status >= 500:
            logger.exception("job %s failed", job.id)
        folder.finish("failed", error=problem)
    else:
        folder.finish("succeeded", report=report)


def _task(job: Job, folder: JobFolder) -> Task:
    return Task(
        id=job.id,
        source=folder.model,
        folder=folder.results,
        options=Options.parse(job.options),
        samples=sorted(folder.samples.iterdir(), key=lambda path: int(path.stem)),
    )
