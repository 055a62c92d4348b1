"""What the routes need from whatever runs the jobs."""

from dataclasses import dataclass
from typing import Protocol

from graphlathe.report import RuleInfo
from graphlathe_service.jobs.job import JobFolder


@dataclass(frozen=True)
class Library:
    """What a worker tells about the library, which the HTTP process never loads."""

    versions: dict[str, str]
    catalogue: list[RuleInfo]


class Runner(Protocol):
    async def start(self) -> Library:
        """Return once jobs can be run."""

    async def stop(self) -> None: ...

    async def submit(self, folder: JobFolder) -> None:
        """Queue a job whose uploads and record are in its folder."""

    async def wait(self, folder: JobFolder) -> None:
        """Return once the job's record holds its outcome."""

    async def cancel(self, folder: JobFolder) -> None:
        """Return once nothing works on the job any more. Its record is left as it is."""
