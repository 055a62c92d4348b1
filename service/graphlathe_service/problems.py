"""Every way a request can fail, as an RFC 9457 problem."""

import errno
from typing import Self

from pydantic import BaseModel, Field

from graphlathe.errors import CannotConvert, GraphlatheError, ValidationFailed
from graphlathe.report import Report

TYPE_PREFIX = "urn:graphlathe:problem:"
_RETRY_SECONDS = 2

# The kinds are part of the public contract.
KINDS = {
    "bad-request": (400, "The request is malformed"),
    "unauthorized": (401, "A bearer token is required"),
    "not-found": (404, "Not found"),
    "method-not-allowed": (405, "Method not allowed"),
    "not-acceptable": (406, "The reply cannot take the form asked for"),
    "cancelled": (409, "The job was cancelled"),
    "precondition-failed": (412, "A precondition does not hold"),
    "too-large": (413, "The request is over a limit"),
    "unsupported-encoding": (415, "The body's content coding is not supported"),
    "range-not-satisfiable": (416, "The range lies outside the file"),
    "invalid-model": (422, "The model cannot be used"),
    "invalid-option": (422, "An option cannot be used"),
    "validation-failed": (422, "The result could not be verified"),
    "time-limit": (422, "The job took too long"),
    "memory-limit": (422, "The job took too much memory"),
    "worker-crashed": (422, "The model crashed its worker"),
    "queue-full": (429, "The queue is full"),
    "internal-error": (500, "Graphlathe has a bug"),
    "unavailable": (503, "The service cannot do this now"),
    "disk-full": (507, "The server's disk is full"),
}


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    type: str = Field(description=f"Stable: `{TYPE_PREFIX}` and the kind of error.")
    title: str
    status: int
    detail: str = Field(description="Names the node, value, option or setting at fault.")
    instance: str | None = Field(default=None, description="The job, if the request became one.")
    is_about_the_model: bool | None = Field(
        default=None, description="True if the options are well formed, but this model cannot be made to meet them."
    )
    report: Report | None = Field(default=None, description="Given when validation failed.")

    @classmethod
    def of(cls, kind: str, detail: str, report: Report | None = None) -> Self:
        status, title = KINDS.get(kind, (422, "The request was refused"))
        detail = detail.encode(errors="backslashreplace").decode()  # JSON cannot hold lone surrogates
        return cls(type=TYPE_PREFIX + kind, title=title, status=status, detail=detail, report=report)


class ProblemError(Exception):
    def __init__(self, problem: Problem, headers: dict[str, str] | None = None) -> None:
        super().__init__(problem.detail)
        self.problem = problem
        self.headers = headers or ({"Retry-After": str(_RETRY_SECONDS)} if problem.status in (429, 503) else None)


def refusal(kind: str, detail: str) -> ProblemError:
    return ProblemError(Problem.of(kind, detail))


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def explain(error: Exception) -> Problem:
    match error:
        case ProblemError():
            return error.problem
        case ValidationFailed():
            return Problem.of(error.kind, str(error), error.report)
        case CannotConvert():
            return Problem.of(error.kind, str(error)).model_copy(update={"is_about_the_model": True})
        case GraphlatheError():
            return Problem.of(error.kind, str(error))
        case MemoryError():
            return Problem.of("memory-limit", "the job asked for more memory than the machine has")
        case OSError() if is_disk_full(error):
            return Problem.of("disk-full", "there is no room left in the server's GRAPHLATHE_DATA_DIR")
    return Problem.of("internal-error", f"unexpected {type(error).__name__}; the server's log has the details")
