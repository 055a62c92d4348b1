"""What the service says about a job, in each form of reply."""

from pathlib import Path
from typing import Self
from urllib.parse import quote

from pydantic import BaseModel, Field
from starlette.datastructures import Headers
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from graphlathe.report import Inspection, Report
from graphlathe_service.jobs.job import Job, JobFolder, State
from graphlathe_service.jobs.manager import CANCELLED
from graphlathe_service.problems import Problem, ProblemError, refusal
from graphlathe_service.web import streams
from graphlathe_service.web.accept import Form


class JobStatus(BaseModel):
    id: str
    state: State
    progress: str | None = Field(description="The stage a running job is at: read, a pass, write or validate.")
    report: Report | None
    error: Problem | None

    @classmethod
    def of(cls, folder: JobFolder, job: Job) -> Self:
        return cls(
            id=job.id,
            state=job.state,
            progress=folder.progress() if job.state == "running" else None,
            report=job.report and _with_urls(job.report),
            error=job.error and _about(folder, job.error),
        )


def outcome_reply(folder: JobFolder, job: Job | None, form: Form, inline: bool) -> Response:
    if job is None or job.report is None:
        raise _failure(folder, job)
    report = _with_urls(job.report)
    if objection := _objection(report, form):
        raise ProblemError(_about(folder, Problem.of("not-acceptable", objection)))
    headers = {
        "Link": f'<{_job_url(job.id)}>; rel="describedby"',
        "X-Validation": report.validation.status,
        "X-Ops-Before": str(report.before.ops),
        "X-Ops-After": str(report.after.ops),
    }
    match form:
        case Form.MODEL:
            return Download(folder.results / report.files[0].name, headers)
        case Form.ZIP:
            headers["Content-Disposition"] = 'attachment; filename="result.zip"'
            return StreamingResponse(streams.zip_of_results(report, folder.results), 200, headers, form)
        case Form.REPORT if inline:
            return StreamingResponse(streams.report_with_contents(report, folder.results), 200, headers, form)
        case Form.REPORT:
            return Response(report.model_dump_json(), 200, headers, form)


def inspection_of(folder: JobFolder, job: Job | None) -> Inspection:
    if job is None or job.inspection is None:
        raise _failure(folder, job)
    return job.inspection


def _failure(folder: JobFolder, job: Job | None) -> ProblemError:
    return ProblemError(_about(folder, (job and job.error) or CANCELLED))


def file_reply(folder: JobFolder, job: Job, name: str) -> Response:
    names = [file.name for file in job.report.files] if job.report else []
    if name not in names:
        raise refusal("not-found", f"the job has no file {name!r}; its state is {job.state} and its files are {names}")
    return Download(folder.results / name)


class Download(FileResponse):
    chunk_size = streams.CHUNK_BYTES

    def __init__(self, path: Path, headers: dict[str, str] | None = None) -> None:
        super().__init__(path, headers=headers, media_type=Form.MODEL, filename=path.name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_refused(message: Message) -> None:
            # Starlette refuses a bad Range in plain text, where every error should be a problem.
            if message["type"] == "http.response.start" and message["status"] >= 400:
                kind = "range-not-satisfiable" if message["status"] == 416 else "bad-request"
                size = self.headers["content-length"]
                detail = f"Range {Headers(scope=scope)['range']!r} names no part of a file of {size} bytes"
                raise ProblemError(Problem.of(kind, detail), {"Content-Range": f"bytes */{size}"})
            await send(message)

        await super().__call__(scope, receive, send_unless_refused)


def _objection(report: Report, form: Form) -> str | None:
    names = [file.name for file in report.files]
    if form is Form.MODEL and len(names) > 1:
        return f"the result is several files, {names}; fetch them from {_job_url(report.id)}, or accept {Form.ZIP}"
    if form is Form.ZIP and streams.REPORT_NAME in names:
        return f"a zip holds the report as {streams.REPORT_NAME}, so the option name must be something else"
    return None


def _job_url(job_id: str) -> str:
    return f"/jobs/{job_id}"


def _with_urls(report: Report) -> Report:
    files = [
        file.model_copy(update={"url": f"{_job_url(report.id)}/files/{quote(file.name, safe='')}"})
        for file in report.files
    ]
    return report.model_copy(update={"files": files})


def _about(folder: JobFolder, problem: Problem) -> Problem:
    return problem.model_copy(update={"instance": _job_url(folder.id)})
