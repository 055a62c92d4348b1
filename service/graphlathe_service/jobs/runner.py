"""What the routes need from whatever runs the jobs."""

from dataclasses import dataclass
from typing import Protocol

from graphlathe.report import RuleInfo
from graphlathe_service.problems import Problem


@dataclass(frozen=True)
class Library:
    """What a worker tells about the library, which the HTTP process never loads."""

    versions: dict[str, str]
    catalogue: list[RuleInfo]


class Runner(Protocol):
    async def start(self) -> Library:
        """Return once jobs can be run."""

    async def stop(self, seconds: float) -> None:
        """Jobs that run in this process may take that long to end."""

    async def check(self) -> None:
        """Raise a problem if jobs cannot be queued now."""

    async def counts(self) -> dict[str, int]:
        """How many jobs are `queued` and `running`."""

    async def submit(self, job_id: str) -> None:
        """Queue a job that the store holds."""

    async def wait(self, job_id: str) -> None:
        """Return once the job's record holds its outcome, or is gone."""

    async def cancel(self, job_id: str, reason: Problem) -> None:
        """Stop the job and record it as cancelled, unless it ends first."""

    async def mend(self, unfinished: list[str]) -> None:
        """Called every few seconds, to see that none of these jobs has been lost."""
