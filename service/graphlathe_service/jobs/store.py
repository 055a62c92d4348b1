"""The folder of all jobs."""

import os
import re
import secrets
import shutil
import time
from pathlib import Path

from graphlathe_service.jobs.job import JobFolder
from graphlathe_service.problems import Problem

_ID = re.compile(r"[0-9a-f]{32}")


class JobStore:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir.absolute() / "jobs"
        self._root.mkdir(parents=True, exist_ok=True)

    def create(self) -> JobFolder:
        folder = JobFolder(self._root / secrets.token_hex(16))
        folder.create()
        return folder

    def find(self, job_id: str) -> JobFolder | None:
        path = self._root / job_id
        return JobFolder(path) if _ID.fullmatch(job_id) and path.is_dir() else None

    def is_writable(self) -> bool:
        return os.access(self._root, os.W_OK) and shutil.disk_usage(self._root).free > 0

    def counts(self) -> dict[str, int]:
        states = [job.state for folder in self._folders() if (job := folder.load())]
        return {state: states.count(state) for state in ("queued", "running")}

    def recover(self) -> None:
        """Settle what an earlier server left unfinished."""
        for folder in self._folders():
            if folder.load() is None:
                folder.delete()
            else:
                folder.finish("failed", error=Problem.of("unavailable", "the server stopped before the job ended"))

    def expire(self, ttl: float) -> None:
        for folder in self._folders():
            if (job := folder.load()) and job.finished is not None and job.finished + ttl < time.time():
                folder.delete()

    def _folders(self) -> list[JobFolder]:
        return [folder for path in self._root.iterdir() if (folder := self.find(path.name))]
