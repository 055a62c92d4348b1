"""The jobs of a cluster, in the storage that all its processes share.

    jobs/<id>/job.json        the record, written when the job is accepted and when it ends
    jobs/<id>/progress        the stage, from when a worker takes the job
    jobs/<id>/uploads/<n>     with `names`, which lists their paths
    jobs/<id>/results/<n>     the report's files in order, and then the graphs
    cache/<key>               the id of the latest job with that key

Files are numbered because fsspec reads patterns into names, and users choose the names.
"""

import json
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from graphlathe_service.jobs.cluster.storage import Storage
from graphlathe_service.jobs.folder_store import check_writable
from graphlathe_service.jobs.job import JOB_ID, Job, JobFolder, Outcome, State
from graphlathe_service.settings import Settings


class SharedStore:
    orphan_lifetime: float = 6 * 3600

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._storage = Storage(settings)
        self._scratch = scratch

    def check(self) -> None:
        check_writable(self._scratch)
        self._storage.write("ready", b"", is_durable=False)

    def create(self) -> JobFolder:
        return JobFolder.new_in(self._scratch)

    def add(self, job: Job, folder: JobFolder) -> None:
        paths = [path for path in folder.uploads.rglob("*") if path.is_file()]
        for number, path in enumerate(paths):
            self._storage.upload(path, f"jobs/{job.id}/uploads/{number}")
        names = [str(path.relative_to(folder.uploads)) for path in paths]
        self._storage.write(f"jobs/{job.id}/uploads/names", json.dumps(names).encode())
        self._publish(job)

    def add_copy(self, job: Job, original: Job) -> None:
        for number in range(len(_result_names(original))):
            self._storage.copy(f"jobs/{original.id}/results/{number}", f"jobs/{job.id}/results/{number}")
        self._publish(job)

    def load(self, job_id: str) -> Job | None:
        job = self.record(job_id)
        if job and job.finished is None:
            stage = self._storage.read(f"jobs/{job_id}/progress")
            if stage is not None:
                return job.model_copy(update={"state": "running", "progress": stage.decode() or None})
        return job

    def record(self, job_id: str) -> Job | None:
        try:
            return Job.model_validate_json(self._storage.read(f"jobs/{job_id}/job.json") or b"")
        except ValidationError:
            return None

    def unfinished(self, job_id: str) -> Job | None:
        job = self.record(job_id)
        return job if job and job.finished is None else None

    def latest_with(self, cache_key: str) -> Job | None:
        job_id = self._storage.read(f"cache/{cache_key}")
        return self.record(job_id.decode()) if job_id else None

    def open_result(self, job: Job, name: str) -> BinaryIO:
        return self._storage.open(f"jobs/{job.id}/results/{_result_names(job).index(name)}")

    def delete(self, job_id: str) -> None:
        job = self.record(job_id)
        if job and job.cache_key and self._storage.read(f"cache/{job.cache_key}") == job_id.encode():
            self._storage.remove(f"cache/{job.cache_key}")
        self._storage.remove(f"jobs/{job_id}/job.json")  # first, so that nobody finds half a job
        self._storage.remove_tree(f"jobs/{job_id}")

    def ids(self) -> list[str]:
        return [name for name in self._storage.names_in("jobs") if JOB_ID.fullmatch(name)]

    def note_progress(self, job_id: str, stage: str | None) -> None:
        self._storage.write(f"jobs/{job_id}/progress", (stage or "").encode(), is_durable=False)

    def fetch_uploads(self, folder: JobFolder) -> None:
        with self._storage.open(f"jobs/{folder.id}/uploads/names") as names:
            for number, name in enumerate(json.load(names)):
                self._storage.download(f"jobs/{folder.id}/uploads/{number}", folder.uploads / name)

    def put_results(self, job: Job, folder: JobFolder) -> None:
        for number, name in enumerate(_result_names(job)):
            self._storage.upload(folder.results / name, f"jobs/{job.id}/results/{number}")

    def finish(self, job_id: str, state: State, **outcome: Outcome) -> None:
        """Record the outcome, unless there is one already, and drop the files that are no longer needed."""
        if (job := self.record(job_id)) is None:
            self._storage.remove_tree(f"jobs/{job_id}")
            return
        if job.finished is None:
            job = job.ended(state, **outcome)
            if state != "succeeded":  # first, since a full disk may have no room for the record
                self._storage.remove_tree(f"jobs/{job_id}/results")
                self._storage.remove_tree(f"jobs/{job_id}/uploads")
            self._save(job)
        elif job.state != "succeeded":
            self._storage.remove_tree(f"jobs/{job_id}/results")
        self._storage.remove_tree(f"jobs/{job_id}/uploads")

    def _publish(self, job: Job) -> None:
        self._save(job)
        if job.cache_key:
            self._storage.write(f"cache/{job.cache_key}", job.id.encode())
        JobFolder(self._scratch / job.id).delete()

    def _save(self, job: Job) -> None:
        self._storage.write(f"jobs/{job.id}/job.json", job.model_dump_json().encode())


def _result_names(job: Job) -> list[str]:
    return [file.name for file in job.files]
