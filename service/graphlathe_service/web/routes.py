"""The routes. Their docstrings are the descriptions in the OpenAPI document."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from graphlathe.options import InspectOptions, Options, SplitOptions
from graphlathe.report import Inspection, RuleInfo
from graphlathe_service.jobs.job import OPTIONS, Command, JobFolder
from graphlathe_service.jobs.manager import JobManager
from graphlathe_service.problems import refusal
from graphlathe_service.settings import variable
from graphlathe_service.web import schema
from graphlathe_service.web.accept import choose_form
from graphlathe_service.web.query import Query, parse_query
from graphlathe_service.web.replies import JobStatus, file_reply, inspection_of, outcome_reply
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
    return await _rewrite("optimize", request, jobs)


@router.post(
    "/split",
    tags=["Models"],
    response_class=Response,
    responses=schema.SPLIT_RESPONSES,
    openapi_extra=schema.job_request(SplitOptions),
)
async def split(request: Request, jobs: Jobs) -> Response:
    """Optimize a model, and split it into ordered parts: one for each group of value names in `parts`."""
    return await _rewrite("split", request, jobs)


@router.post("/inspect", tags=["Models"], openapi_extra=schema.job_request(InspectOptions))
async def inspect(request: Request, jobs: Jobs) -> Inspection:
    """A model's inputs, outputs, opsets, op counts and size. `search` finds the names of values to cut at."""
    folder, _ = await _submit("inspect", request, jobs)
    return inspection_of(folder, await jobs.outcome(folder))


async def _submit(command: Command, request: Request, jobs: JobManager) -> tuple[JobFolder, Query]:
    query = parse_query(request.query_params, OPTIONS[command])
    return await jobs.submit(command, partial(receive_upload, request, query, jobs.settings.max_upload_size)), query


async def _rewrite(command: Command, request: Request, jobs: JobManager) -> Response:
    form = choose_form(",".join(request.headers.getlist("accept")))
    folder, query = await _submit(command, request, jobs)
    return outcome_reply(folder, await jobs.outcome(folder), form, query.inline)


@router.get("/passes", tags=["Models"])
async def list_passes(jobs: Jobs) -> list[RuleInfo]:
    """Every pass and rule. The options `skip` and `enable` take their names and families."""
    return jobs.library.catalogue


@router.get("/jobs/{id}", tags=["Jobs"])
def get_job(job_id: JobId, jobs: Jobs) -> JobStatus:
    """A job's state, and its report or error once it has ended."""
    return JobStatus.of(*jobs.find(job_id))


@router.get("/jobs/{id}/files/{name}", tags=["Jobs"], response_class=Response, responses=schema.FILE_RESPONSES)
def get_file(job_id: JobId, name: str, jobs: Jobs) -> Response:
    """One of the report's `files`. `Range` is supported."""
    return file_reply(*jobs.find(job_id), name)


@router.delete("/jobs/{id}", tags=["Jobs"], status_code=204, response_description="The job's files are gone.")
async def delete_job(job_id: JobId, jobs: Jobs) -> None:
    """Cancel the job if it has not ended, and delete its files."""
    await jobs.delete(job_id)


@router.get("/healthz", tags=["Service"])
async def health() -> Health:
    """Answers while the server is alive."""
    return Health()


@router.get("/readyz", tags=["Service"])
def readiness(jobs: Jobs) -> Health:
    """Answers 200 while the server can take jobs, and 503 otherwise."""
    if not jobs.store.is_writable():
        raise refusal("unavailable", f"the folder of jobs in {variable('data_dir')} is missing, read-only or full")
    return Health()


@router.get("/version", tags=["Service"])
async def version(jobs: Jobs) -> dict[str, str]:
    """The versions of Graphlathe, onnx and onnxruntime."""
    return jobs.library.versions


@router.get("/", include_in_schema=False)
async def home() -> Response:
    return RedirectResponse("docs")
