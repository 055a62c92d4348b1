"""What the service says about a job, in each form of reply."""

import re
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePath, PureWindowsPath
from typing import Any, Self
from urllib.parse import quote

from pydantic import BaseModel, Field
from starlette.datastructures import Headers
from starlette.responses import Response

from graphlathe.report import Check, Inspection, Report, ResultFile
from graphlathe_service.jobs.endings import DELETED
from graphlathe_service.jobs.job import Command, Job, State
from graphlathe_service.jobs.store import JobStore
from graphlathe_service.problems import Problem, ProblemError, refusal
from graphlathe_service.web import streams
from graphlathe_service.web.accept import Form
from graphlathe_service.web.addressing import address
from graphlathe_service.web.downloads import attachment, download

_FILE_NAMES = {"flat": "model.json", "text": "model.onnxtxt"}
_EXTENSIONS = re.compile(r"(\.(onnx|onnxte?xt|json|zip|tar|t?gz|xz|bz2))+$", re.IGNORECASE)
_FAR_AHEAD = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # a lifetime may be infinite


class Download(BaseModel):
    """The whole result as one file."""

    name: str
    url: str


class JobStatus(BaseModel):
    id: str
    state: State
    progress: str | None = Field(description="The stage a running job is at: read, a pass, write or validate.")
    report: Report | None
    error: Problem | None
    inspection: Inspection | None = None
    check: Check | None = None
    graphs: dict[str, str] = Field(default={}, description="The address of each model without its weights.")
    command: Command | None = None
    source: str | None = Field(default=None, description="The name of the model's file.")
    other: str | None = Field(default=None, description="The name of the second model's file.")
    options: dict[str, Any] = Field(default={}, description="Those that the request gave.")
    seconds: float = Field(default=0, description="From the end of the upload until now, or until the job ended.")
    expires: datetime | None = Field(default=None, description="When a job that has ended is deleted, at the latest.")
    download: Download | None = None

    @classmethod
    def of(cls, job: Job, lifetime: float) -> Self:
        return cls(
            id=job.id,
            state=job.state,
            progress=job.progress,
            report=job.report and _with_urls(job.report),
            error=job.error and _about(job, job.error),
            inspection=job.inspection,
            check=job.check,
            graphs={name: f"{_job_url(job.id)}/graphs/{quote(name)}" for name in job.graphs},
            command=job.command,
            source=job.source,
            other=job.other,
            options=job.options,
            seconds=round((job.finished or time.time()) - job.created, 3),
            expires=datetime.fromtimestamp(min(job.finished + lifetime, _FAR_AHEAD), UTC) if job.finished else None,
            download=_download_of(job),
        )


def accepted_reply(job: Job, lifetime: float) -> Response:
    headers = {"Location": _job_url(job.id), "Preference-Applied": "respond-async", "X-Cache": _cache_use(job)}
    return Response(JobStatus.of(job, lifetime).model_dump_json(), 202, headers, Form.REPORT)


def outcome_reply(store: JobStore, job: Job, form: Form, inline: bool) -> Response:
    if job.report is None:
        raise _failure(job)
    report = _with_urls(job.report)
    if objection := _objection(report, form):
        raise ProblemError(_about(job, Problem.of("not-acceptable", objection)))
    headers = {
        "Link": f'<{_job_url(job.id)}>; rel="describedby"',
        "Vary": "Accept",
        "X-Cache": _cache_use(job),
        "X-Validation": report.validation.status,
        "X-Ops-Before": str(report.before.ops),
        "X-Ops-After": str(report.after.ops),
    }
    open_result = partial(store.open_result, job)
    match form:
        case Form.MODEL:
            reply = download(report.files[0], _saved_as(job, report.files[0]), open_result, Headers())
            reply.headers.update(headers)
            return reply
        case Form.ZIP:
            headers["Content-Disposition"] = 'attachment; filename="result.zip"'
            return streams.Streamed(streams.zip_of_results(report, open_result), 200, headers, form)
        case Form.REPORT if inline:
            return streams.Streamed(streams.report_with_contents(report, open_result), 200, headers, form)
        case Form.REPORT:
            return Response(report.model_dump_json(), 200, headers, form)


def answer_of(job: Job) -> Inspection | Check:
    """For the commands that make no report."""
    if (answer := job.inspection or job.check) is None:
        raise _failure(job)
    return answer


def file_reply(store: JobStore, job: Job, name: str, request_headers: Headers) -> Response:
    files = {file.name: file for file in job.report.files} if job.report else {}
    if name not in files:
        detail = f"the job has no file {name!r}; its state is {job.state} and its files are {list(files)}"
        raise refusal("not-found", detail)
    return download(files[name], _saved_as(job, files[name]), partial(store.open_result, job), request_headers)


def download_reply(store: JobStore, job: Job, request_headers: Headers) -> Response:
    if not (job.report and (whole := _download_of(job))):
        raise refusal("not-found", f"the job has no files; its state is {job.state}")
    if len(job.report.files) == 1:
        return download(job.report.files[0], whole.name, partial(store.open_result, job), request_headers)
    reply = outcome_reply(store, job, Form.ZIP, inline=False)
    reply.headers["Content-Disposition"] = attachment(whole.name)
    return reply


def _download_of(job: Job) -> Download | None:
    """Several files are one zip. A browser renames a second model.onnx.data, so its model would read the first."""
    if not (job.report and (files := job.report.files)):
        return None
    name = _saved_as(job, files[0])
    if job.report.parts or "name" not in job.options:
        source = "".join(filter(str.isprintable, PureWindowsPath(job.source or "").name))  # either kind of slash
        ending = ".parts" if job.report.parts else f".optimized{PurePath(name).suffix}"
        name = (_EXTENSIONS.sub("", source) or "model") + ending
    return Download(
        name=name if len(files) == 1 else f"{_EXTENSIONS.sub('', name)}.zip", url=f"{_job_url(job.id)}/download"
    )


def graph_reply(store: JobStore, job: Job, name: str, request_headers: Headers) -> Response:
    if name not in job.graphs:
        raise refusal("not-found", f"the job has no graph {name!r}, only {list(job.graphs)}; ask with graphs=true")
    return download(job.graphs[name], f"{name}.onnx", partial(store.open_result, job), request_headers)


def _saved_as(job: Job, file: ResultFile) -> str:
    """A result that is no ONNX binary, and that has the default name, gets an extension of its own."""
    return _FILE_NAMES.get(job.options.get("format", ""), file.name) if file.name == "model.onnx" else file.name


def _failure(job: Job) -> ProblemError:
    return ProblemError(_about(job, job.error or DELETED))


def _cache_use(job: Job) -> str:
    return "hit" if job.report and job.report.cached else "miss"


def _objection(report: Report, form: Form) -> str | None:
    names = [file.name for file in report.files]
    if form is Form.MODEL and len(names) > 1:
        return f"the result is several files, {names}; fetch them from {_job_url(report.id)}, or accept {Form.ZIP}"
    if form is Form.ZIP and streams.REPORT_NAME in names:
        return f"a zip holds the report as {streams.REPORT_NAME}, so the option name must be something else"
    return None


def _job_url(job_id: str) -> str:
    return address(f"/jobs/{job_id}")


def _with_urls(report: Report) -> Report:
    files = [
        file.model_copy(update={"url": f"{_job_url(report.id)}/files/{quote(file.name, safe='')}"})
        for file in report.files
    ]
    return report.model_copy(update={"files": files})


def _about(job: Job, problem: Problem) -> Problem:
    return problem.model_copy(update={"instance": _job_url(job.id)})
