"""Deleting finished jobs by age and by the room they take."""

import time
from typing import NamedTuple

from graphlathe_service.jobs.store import JobStore
from graphlathe_service.settings import Settings

_SECONDS_SAFE_FROM_QUOTA = 5  # time for a waiting client to begin its download


class _Result(NamedTuple):
    finished: float
    size: int


class Retention:
    def __init__(self, settings: Settings, store: JobStore) -> None:
        self._settings = settings
        self._store = store
        self._results: dict[str, _Result] = {}  # a finished record never changes, so it is read once
        self._without_record_since: dict[str, float] = {}

    def sweep(self) -> list[str]:
        """Delete what is due, and return the unfinished jobs in the order of their arrival."""
        now = time.time()
        results, without_record, unfinished = {}, {}, []
        for job_id in self._store.ids():
            if job_id in self._results:
                results[job_id] = self._results[job_id]
            elif (job := self._store.load(job_id)) is None:
                without_record[job_id] = self._without_record_since.get(job_id, now)
            elif job.finished is None:
                unfinished.append((job.created, job_id))
            else:
                size = sum(file.bytes for file in job.files)
                results[job_id] = _Result(job.finished, size)
        self._results, self._without_record_since = results, without_record
        orphans = [job_id for job_id, since in without_record.items() if now - since > self._store.orphan_lifetime]
        for job_id in self._due(now) + orphans:
            self._store.delete(job_id)
        return [job_id for _, job_id in sorted(unfinished)]

    def _due(self, now: float) -> list[str]:
        due, newer_bytes = [], 0
        for job_id, result in sorted(self._results.items(), key=lambda entry: entry[1], reverse=True):
            age = now - result.finished
            # The newest result stays even if it is larger than the quota, or it could never be fetched.
            over_quota = newer_bytes and result.size and newer_bytes + result.size > self._settings.result_quota
            if age > self._settings.result_ttl or (over_quota and age > _SECONDS_SAFE_FROM_QUOTA):
                due.append(job_id)
            newer_bytes += result.size
        return due
