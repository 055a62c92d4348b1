"""One attempt at a job, in the process that RQ forks for it.

The model is handled in a child of that process: RQ's timeout is a Python signal handler, which cannot run while
onnxruntime does, and somebody has to watch the memory and to tell a crash from a lost machine.
"""

import multiprocessing
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil
from rq import get_current_job
from rq.timeouts import JobTimeoutException

from graphlathe_service.jobs import endings
from graphlathe_service.jobs.cluster.store import SharedStore
from graphlathe_service.jobs.job import Job, JobFolder
from graphlathe_service.jobs.process import SECONDS_BETWEEN_LIMIT_CHECKS, kill_all, private_memory, work_as_child
from graphlathe_service.problems import Problem, ProblemError, explain
from graphlathe_service.settings import Settings

T = TypeVar("T")

_SECONDS_BETWEEN_REPORTS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15


@dataclass(frozen=True)
class Workplace:
    settings: Settings
    scratch: Path
    worker_pid: int


class _WorkerDied(Exception):
    pass


workplace: ContextVar[Workplace] = ContextVar("workplace")


def attempt(job_id: str) -> None:
    """Returns once the record holds an outcome. If it raises or dies instead, RQ tries again."""
    place = workplace.get()
    store = SharedStore(place.settings, place.scratch)
    patiently = partial(_despite_outages, place.settings.outage_time)
    if (job := patiently(lambda: store.unfinished(job_id))) is None:
        return
    folder = JobFolder(place.scratch / job_id)
    try:
        patiently(lambda: _fetch(job, folder, store))
        if problem := _supervise(folder, store, place):
            folder.finish("failed", error=problem)
        patiently(lambda: _deliver(folder, store))
    except JobTimeoutException:
        queued = get_current_job()
        assert queued and queued.timeout
        late = endings.over_time(queued.timeout, folder)
        patiently(lambda: store.finish(job_id, "failed", error=late))
    except _WorkerDied:
        folder.delete()
        os._exit(1)  # without a word to RQ, which retries the job when the heartbeats stop
    except (OSError, ProblemError) as error:
        if (problem := explain(error)).status != 507:
            raise
        store.finish(job_id, "failed", error=problem)
    finally:
        folder.delete()


def _despite_outages(seconds: float, action: Callable[[], T]) -> T:
    """Waiting here keeps a finished result, which a retry by RQ would compute again."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while True:
        try:
            return action()
        except ProblemError as error:
            if error.problem.status != 503 or time.monotonic() + pause > deadline:
                raise
        if os.getppid() != workplace.get().worker_pid:
            raise _WorkerDied
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _fetch(job: Job, folder: JobFolder, store: SharedStore) -> None:
    store.note_progress(job.id, None)
    folder.delete()
    folder.create()
    folder.save(job)
    store.fetch_uploads(folder)


def _deliver(folder: JobFolder, store: SharedStore) -> None:
    ended = folder.load()
    assert ended
    if store.unfinished(ended.id):
        store.put_results(ended, folder)
    fields = "report", "inspection", "check", "error", "graphs"
    outcome = {name: value for name in fields if (value := getattr(ended, name))}
    store.finish(ended.id, ended.state, **outcome)


def _supervise(folder: JobFolder, store: SharedStore, place: Workplace) -> Problem | None:
    """Returns what kept the child from recording an outcome, if anything did."""
    child = multiprocessing.get_context("fork").Process(target=work_as_child, args=(folder, place.settings.limits))
    child.start()
    handle = psutil.Process(child.pid)
    try:
        reported_stage, reported_at = None, time.monotonic()
        while child.exitcode is None:
            if os.getppid() != place.worker_pid:
                raise _WorkerDied
            if private_memory(handle) > place.settings.job_memory_limit:
                return endings.over_memory(place.settings, folder)
            if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                with suppress(ProblemError):  # the storage may be back when the job ends
                    if not store.unfinished(folder.id):
                        return endings.DELETED
                    if (stage := folder.progress()) != reported_stage:
                        store.note_progress(folder.id, stage)
                        reported_stage = stage
                reported_at = time.monotonic()
            child.join(SECONDS_BETWEEN_LIMIT_CHECKS)
        return endings.sudden_end(child.exitcode, folder) if child.exitcode else None
    finally:
        kill_all(handle)
        child.join()
