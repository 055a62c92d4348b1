"""A replica's side of the queue."""

import asyncio
import logging
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import TypeVar

from redis import RedisError
from rq import Retry
from rq.command import send_stop_job_command
from rq.exceptions import DuplicateJobError, InvalidJobOperation, NoSuchJobError
from rq.job import Job as QueuedJob
from rq.job import JobStatus

from graphlathe_service.jobs import endings
from graphlathe_service.jobs.cluster.queue import open_queue
from graphlathe_service.jobs.cluster.store import SharedStore
from graphlathe_service.jobs.job import MAX_ATTEMPTS
from graphlathe_service.jobs.runner import Library
from graphlathe_service.jobs.worker import describe_library
from graphlathe_service.problems import Problem, ProblemError, refusal
from graphlathe_service.settings import Settings, variable

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ATTEMPT = "graphlathe_service.jobs.cluster.attempt.attempt"
_IN_RQS_HANDS = (JobStatus.QUEUED, JobStatus.STARTED)
_SECONDS_TO_KEEP_FAILURES = 3600
_SECONDS_TO_AWAIT_A_STOP = 5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class ClusterRunner:
    def __init__(self, settings: Settings, store: SharedStore) -> None:
        self._settings = settings
        self._store = store
        self._queue = open_queue(settings)
        self._redis = self._queue.connection

    async def start(self) -> Library:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return await asyncio.wrap_future(pool.submit(describe_library))

    async def stop(self, seconds: float) -> None:
        self._redis.close()

    async def check(self) -> None:
        await _ask_redis(self._redis.ping)

    async def counts(self) -> dict[str, int]:
        started = self._queue.started_job_registry
        return await _ask_redis(lambda: {"queued": self._queue.count, "running": started.get_job_count(cleanup=False)})

    async def submit(self, job_id: str) -> None:
        await _ask_redis(lambda: self._enqueue(job_id))

    async def wait(self, job_id: str) -> None:
        pause = _SHORTEST_PAUSE
        while not await asyncio.to_thread(self._has_ended, job_id):
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    async def cancel(self, job_id: str, reason: Problem) -> None:
        # A worker that misses the command still stops, once it sees the record.
        with suppress(ProblemError, TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_AWAIT_A_STOP):
                while not await _ask_redis(lambda: self._withdraw(job_id)):
                    await asyncio.sleep(0.1)
        await asyncio.to_thread(self._store.finish, job_id, "cancelled", error=reason)

    async def mend(self, unfinished: list[str]) -> None:
        await _ask_redis(lambda: self._mend(unfinished))

    def _enqueue(self, job_id: str) -> None:
        with suppress(DuplicateJobError):  # a replica's upkeep came first
            self._queue.enqueue_call(
                _ATTEMPT,
                args=(job_id,),
                job_id=job_id,
                unique=True,
                timeout=math.ceil(self._settings.job_time_limit),
                retry=Retry(max=MAX_ATTEMPTS - 1),
                result_ttl=0,
                failure_ttl=_SECONDS_TO_KEEP_FAILURES,
            )

    def _status(self, job_id: str) -> JobStatus | None:
        try:
            return QueuedJob(job_id, self._redis).get_status()
        except InvalidJobOperation:
            return None

    def _has_ended(self, job_id: str) -> bool:
        with suppress(RedisError):  # Redis is asked first because that is cheaper
            if self._status(job_id) in _IN_RQS_HANDS:
                return False
        with suppress(ProblemError):
            return self._store.unfinished(job_id) is None
        return False

    def _withdraw(self, job_id: str) -> bool:
        """Take the job off the queue, or tell its worker to stop. Returns whether it is at rest."""
        status = self._status(job_id)
        with suppress(NoSuchJobError, InvalidJobOperation):
            if status == JobStatus.STARTED:
                send_stop_job_command(self._redis, job_id, self._queue.serializer)
            elif status == JobStatus.QUEUED and (queued := self._queue.fetch_job(job_id)):
                queued.cancel()
                self._redis.expire(queued.key, _SECONDS_TO_KEEP_FAILURES)
                self._queue.canceled_job_registry.remove(queued)  # which RQ never empties
        return status != JobStatus.STARTED

    def _mend(self, unfinished: list[str]) -> None:
        self._queue.started_job_registry.cleanup()  # workers do this too, but only between jobs
        for job_id in unfinished:
            status = self._status(job_id)
            if status in _IN_RQS_HANDS or not self._store.unfinished(job_id):
                continue
            if status is None:
                logger.warning("job %s is unknown to Redis, and is queued again", job_id[:8])
                self._enqueue(job_id)
            elif status in (JobStatus.STOPPED, JobStatus.CANCELED):
                self._store.finish(job_id, "cancelled", error=endings.DELETED)
            else:
                self._store.finish(job_id, "failed", error=endings.GIVEN_UP)


async def _ask_redis(call: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(call)
    except RedisError as error:
        detail = f"Redis at {variable('redis_url')} cannot be used ({type(error).__name__})"
        raise refusal("unavailable", detail) from error
