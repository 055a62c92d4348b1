"""What the routes need from wherever jobs are kept. Every call may block."""

from typing import BinaryIO, Protocol

from graphlathe_service.jobs.job import Job, JobFolder


class JobStore(Protocol):
    orphan_lifetime: float
    """Seconds after which files without a record cannot be a job on its way in."""

    def check(self) -> None:
        """Raise a problem if jobs cannot be stored now."""

    def create(self) -> JobFolder:
        """A local folder to receive a new job's uploads."""

    def add(self, job: Job, folder: JobFolder) -> None:
        """Take over the uploads, and make the job known."""

    def add_copy(self, job: Job, original: Job) -> None:
        """Make a finished job known, with the files of another. Raises FileNotFoundError if those are gone."""

    def load(self, job_id: str) -> Job | None: ...

    def latest_with(self, cache_key: str) -> Job | None:
        """The job that was last added with this key."""

    def open_result(self, job: Job, name: str) -> BinaryIO: ...

    def delete(self, job_id: str) -> None: ...

    def ids(self) -> list[str]: ...
