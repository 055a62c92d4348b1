"""The store that needs nothing installed: a folder on this machine, in which the jobs also run."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from graphlathe_service.jobs.endings import GIVEN_UP
from graphlathe_service.jobs.job import JOB_ID, MAX_ATTEMPTS, Job, JobFolder
from graphlathe_service.problems import Problem, refusal
from graphlathe_service.settings import variable


class FolderStore:
    orphan_lifetime = math.inf  # an upload may take any time, and `recover` deletes what a killed server left

    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir.absolute() / "jobs"
        self._root.mkdir(parents=True, exist_ok=True)
        self._latest: dict[str, str] = {}

    def check(self) -> None:
        check_writable(self._root)

    def folder(self, job_id: str) -> JobFolder:
        return JobFolder(self._root / job_id)

    def create(self) -> JobFolder:
        return JobFolder.new_in(self._root)

    def add(self, job: Job, folder: JobFolder) -> None:
        folder.save(job)
        self._index(job)

    def add_copy(self, job: Job, original: Job) -> None:
        folder = self.folder(job.id)
        try:
            for file in original.files:
                _link_or_copy(self.folder(original.id).results / file.name, folder.results / file.name)
        except FileNotFoundError:
            for path in folder.results.iterdir():  # or a run would write through the links
                path.unlink()
            raise
        shutil.rmtree(folder.uploads)
        self.add(job, folder)

    def load(self, job_id: str) -> Job | None:
        folder = self.folder(job_id)
        job = folder.load()
        return job.model_copy(update={"progress": folder.progress()}) if job and job.state == "running" else job

    def latest_with(self, cache_key: str) -> Job | None:
        return self.load(job_id) if (job_id := self._latest.get(cache_key)) else None

    def open_result(self, job: Job, name: str) -> BinaryIO:
        return (self.folder(job.id).results / name).open("rb")

    def delete(self, job_id: str) -> None:
        if (job := self.load(job_id)) and job.cache_key and self._latest.get(job.cache_key) == job_id:
            self._latest.pop(job.cache_key, None)
        self.folder(job_id).delete()

    def ids(self) -> list[str]:
        return [path.name for path in self._root.iterdir() if JOB_ID.fullmatch(path.name)]

    def recover(self) -> list[str]:
        """Settle what an earlier server left behind. Returns the jobs to run, in the order of their arrival."""
        jobs = []
        for folder in map(self.folder, self.ids()):
            if job := folder.load():
                jobs.append(job)
            else:
                folder.delete()
        jobs.sort(key=lambda job: job.created)
        for job in jobs:
            self._index(job)
        return [job.id for job in jobs if self._prepare_to_run(job)]

    def _prepare_to_run(self, job: Job) -> bool:
        folder = self.folder(job.id)
        if job.finished is not None or not folder.model.exists():
            folder.finish("failed", error=Problem.of("unavailable", "the server stopped while the job was ending"))
            return False
        if job.state == "running":
            if job.interruptions + 1 >= MAX_ATTEMPTS:
                folder.finish("failed", error=GIVEN_UP)
                return False
            with suppress(OSError):  # on a full disk, the run says so
                folder.rewind(job)
        return True

    def _index(self, job: Job) -> None:
        if job.cache_key:
            self._latest[job.cache_key] = job.id


def check_writable(folder: Path) -> None:
    if not (os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 0):
        raise refusal("unavailable", f"the folder of jobs in {variable('data_dir')} is missing, read-only or full")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
