"""The routes. Their docstrings are the descriptions in the OpenAPI document."""

import asyncio
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from graphlathe.options import CheckOptions, CompareOptions, InspectOptions, JoinOptions, Options, SplitOptions
from graphlathe.report import Check, Inspection, RuleInfo
from graphlathe_service.html_report import HTML_HEADERS, job_page
from graphlathe_service.jobs.endings import ABANDONED
from graphlathe_service.jobs.job import OPTIONS, Command, Job
from graphlathe_service.jobs.manager import JobManager
from graphlathe_service.web import schema
from graphlathe_service.web.accept import Form, choose_form, prefers_async, prefers_html
from graphlathe_service.web.addressing import address
from graphlathe_service.web.query import parse_query
from graphlathe_service.web.replies import (
    JobStatus,
    accepted_reply,
    answer_of,
    file_reply,
    graph_reply,
    outcome_reply,
)
from graphlathe_service.web.uploads import receive_upload


async def _job_manager(request: Request) -> JobManager:
    jobs: JobManager = request.state.jobs
    return jobs


class Health(BaseModel):
    status: Literal["ok"] = "ok"


Jobs = Annotated[JobManager, Depends(_job_manager)]
JobId = Annotated[str, Path(alias="id", description="The `id` of a report.")]

router = APIRouter(responses=schema.PROBLEMS)


@router.post(
    "/optimize",
    tags=["Models"],
    response_class=Response,
    responses=schema.OUTCOME_RESPONSES,
    openapi_extra=schema.job_request(Options),
)
async def optimize(request: Request, jobs: Jobs) -> Response:
    """Optimize a model, and check that it still computes the same. Send it as the raw body or as the part `model`."""
    return await _run("optimize", request, jobs)


@router.post(
    "/split",
    tags=["Models"],
    response_class=Response,
    responses=schema.SPLIT_RESPONSES,
    openapi_extra=schema.job_request(SplitOptions),
)
async def split(request: Request, jobs: Jobs) -> Response:
    """Optimize a model, and split it into ordered parts: one for each group of value names in `parts`."""
    return await _run("split", request, jobs)


@router.post(
    "/join",
    tags=["Models"],
    response_class=Response,
    responses=schema.OUTCOME_RESPONSES,
    openapi_extra=schema.job_request(JoinOptions),
)
async def join(request: Request, jobs: Jobs) -> Response:
    """Make one optimized model that runs the part `model` and then the part `other`, and check it against the two."""
    return await _run("join", request, jobs)


@router.post(
    "/compare",
    tags=["Models"],
    response_class=Response,
    responses=schema.COMPARE_RESPONSES,
    openapi_extra=schema.job_request(CompareOptions),
)
async def compare(request: Request, jobs: Jobs) -> Response:
    """Validate the parts `model` and `other` against each other. If they disagree, `validation.status` is `failed`."""
    return await _run("compare", request, jobs)


@router.post(
    "/inspect",
    tags=["Models"],
    response_model=Inspection,
    responses={202: schema.OUTCOME_RESPONSES[202]},
    openapi_extra=schema.job_request(InspectOptions),
)
async def inspect(request: Request, jobs: Jobs) -> Response:
    """A model's inputs, outputs, opsets, op counts and size. `search` finds the names of values to cut at."""
    return await _run("inspect", request, jobs)


@router.post(
    "/check",
    tags=["Models"],
    response_model=Check,
    responses={202: schema.OUTCOME_RESPONSES[202]},
    openapi_extra=schema.job_request(CheckOptions),
)
async def check(request: Request, jobs: Jobs) -> Response:
    """For each target, whether it takes the model as it is, and which nodes stop it."""
    return await _run("check", request, jobs)


async def _run(command: Command, request: Request, jobs: JobManager) -> Response:
    query, waits = parse_query(request.query_params, OPTIONS[command]), not prefers_async(_header(request, "prefer"))
    has_files = command in ("optimize", "split", "join")
    form = query.form or choose_form(_header(request, "accept")) if waits and has_files else Form.REPORT
    receive = partial(receive_upload, request, query, jobs.settings.max_upload_size)
    job = await jobs.submit(command, receive, draws_graphs=query.graphs)
    if not waits:
        return accepted_reply(job)
    job = await _outcome(job, request, jobs)
    if command in ("check", "inspect"):
        return Response(answer_of(job).model_dump_json(), media_type=Form.REPORT)
    return await asyncio.to_thread(outcome_reply, jobs.store, job, form, query.inline)


async def _outcome(job: Job, request: Request, jobs: JobManager) -> Job:
    """Wait for the job, and stop it if the client leaves, since nobody else knows its id."""
    outcome = asyncio.create_task(jobs.outcome(job))
    departure = asyncio.create_task(_departure(request))
    try:
        await asyncio.wait([outcome, departure], return_when=asyncio.FIRST_COMPLETED)
        if not outcome.done():
            await jobs.runner.cancel(job.id, ABANDONED)
        return await outcome
    finally:
        outcome.cancel()
        departure.cancel()


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _header(request: Request, name: str) -> str:
    return ",".join(request.headers.getlist(name))


@router.get("/passes", tags=["Models"])
async def list_passes(jobs: Jobs) -> list[RuleInfo]:
    """Every pass and rule. The options `skip` and `enable` take their names and families."""
    return jobs.library.catalogue


@router.get("/jobs/{id}", tags=["Jobs"], response_model=JobStatus, responses=schema.JOB_RESPONSES)
def get_job(job_id: JobId, request: Request, jobs: Jobs) -> Response:
    """A job's state, and its report or error once it has ended. A browser gets it as a page."""
    status, home = JobStatus.of(jobs.find(job_id)), address(f"/#job={job_id}")
    if prefers_html(_header(request, "accept")):
        return HTMLResponse(
            job_page(status.state, status.progress, status.report, status.error, jobs.library.catalogue, home),
            headers={**HTML_HEADERS, "Vary": "Accept"},
        )
    return Response(status.model_dump_json(), headers={"Vary": "Accept"}, media_type=Form.REPORT)


@router.get("/jobs/{id}/files/{name}", tags=["Jobs"], response_class=Response, responses=schema.FILE_RESPONSES)
def get_file(job_id: JobId, name: str, request: Request, jobs: Jobs) -> Response:
    """One of the report's `files`. `Range` and `If-None-Match` are supported."""
    return file_reply(jobs.store, jobs.find(job_id), name, request.headers)


@router.get("/jobs/{id}/graphs/{name}", tags=["Jobs"], response_class=Response, responses=schema.FILE_RESPONSES)
def get_graph(job_id: JobId, name: str, request: Request, jobs: Jobs) -> Response:
    """One of the job's `graphs`: a model without its weights, for a viewer."""
    return graph_reply(jobs.store, jobs.find(job_id), name, request.headers)


@router.delete("/jobs/{id}", tags=["Jobs"], status_code=204, response_description="The job's files are gone.")
async def delete_job(job_id: JobId, jobs: Jobs) -> None:
    """Cancel the job if it has not ended, and delete its files."""
    await jobs.delete(job_id)


@router.get("/healthz", tags=["Service"])
async def health() -> Health:
    """Answers while the server is alive."""
    return Health()


@router.get("/readyz", tags=["Service"])
async def readiness(jobs: Jobs) -> Health:
    """Answers 200 while the server can take jobs, and 503 otherwise."""
    await asyncio.to_thread(jobs.store.check)
    await jobs.runner.check()
    return Health()


@router.get("/version", tags=["Service"])
async def version(jobs: Jobs) -> dict[str, str]:
    """The versions of Graphlathe, onnx and onnxruntime."""
    return jobs.library.versions
