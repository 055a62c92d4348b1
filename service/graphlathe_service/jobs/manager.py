"""The life of a job, from the upload to its expiry."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from graphlathe.options import BaseOptions
from graphlathe_service.jobs.endings import DELETED
from graphlathe_service.jobs.fingerprint import Fingerprint
from graphlathe_service.jobs.job import JOB_ID, Command, Job, JobFolder
from graphlathe_service.jobs.retention import Retention
from graphlathe_service.jobs.runner import Library, Runner
from graphlathe_service.jobs.store import JobStore
from graphlathe_service.problems import ProblemError, explain, is_disk_full, refusal
from graphlathe_service.settings import Settings, variable

logger = logging.getLogger(__name__)

Receive = Callable[[JobFolder, Fingerprint], Awaitable[BaseOptions]]

_SECONDS_BETWEEN_SWEEPS = 3


class JobManager:
    def __init__(self, settings: Settings, store: JobStore, runner: Runner, library: Library) -> None:
        self.settings = settings
        self.store = store
        self.runner = runner
        self.library = library
        self.observers: list[Callable[[Job], None]] = []
        """Each is called once for every job that this process accepted, when that job has ended."""
        self._followers: dict[str, asyncio.Task[Job]] = {}
        self._entering = 0
        self.stop_by = math.inf
        """Once the server is told to stop: when running jobs are cut off, by the monotonic clock."""

    async def counts(self) -> dict[str, int]:
        """How many jobs are `queued` and `running`."""
        return await self.runner.counts()

    async def submit(self, command: Command, receive: Receive, *, draws_graphs: bool = False) -> Job:
        """Accept a job once `receive` has filled its folder. A broken upload leaves nothing behind."""
        await self._check_queue()  # now, and not only after gigabytes of upload
        with _full_disk_explained():
            folder = self.store.create()
            try:
                fingerprint = Fingerprint(folder, is_needed=self.settings.cache and command not in ("check", "inspect"))
                options = (await receive(folder, fingerprint)).model_dump(mode="json", exclude_unset=True)
                job = Job(
                    id=folder.id, command=command, options=options, labels=fingerprint.labels, draws_graphs=draws_graphs
                )
                if fingerprint.is_needed and not (options.get("measure") or options.get("tune")):  # times go stale
                    job.cache_key = fingerprint.key(job, self.library.versions)
                    if copy := await asyncio.to_thread(self._from_cache, job, job.cache_key):
                        self._announce(copy)
                        return copy
                await self._enqueue(job, folder)
            except BaseException:
                await asyncio.to_thread(self._discard, folder)
                raise
        self._followers[job.id] = asyncio.create_task(self._follow(job))
        self._followers[job.id].add_done_callback(lambda _: self._followers.pop(job.id))
        return job

    async def outcome(self, job: Job) -> Job:
        """Wait for a job that `submit` returned."""
        if follower := self._followers.get(job.id):
            return await asyncio.shield(follower)
        return job if job.finished else await self._final_record(job)

    def find(self, job_id: str) -> Job:
        if JOB_ID.fullmatch(job_id) and (job := self.store.load(job_id)):
            return job
        raise refusal(
            "not-found",
            f"there is no job {job_id!r}; a finished job is kept for {self.settings.result_ttl:g} s"
            f" ({variable('result_ttl')}), or until newer results fill {variable('result_quota')}",
        )

    async def delete(self, job_id: str) -> None:
        """Forget a finished job. An unfinished one is stopped and keeps its record, for whoever waits for it."""
        if (await asyncio.to_thread(self.find, job_id)).finished is None:
            await self.runner.cancel(job_id, DELETED)
            if (await asyncio.to_thread(self.find, job_id)).state == "cancelled":  # else it ended first, and has files
                return
        await asyncio.to_thread(self.store.delete, job_id)

    def stop_following(self) -> None:
        for follower in self._followers.values():
            follower.cancel()

    async def _check_queue(self) -> None:
        limit = self.settings.max_queue_length
        if (await self.counts())["queued"] + self._entering >= limit:
            raise refusal("queue-full", f"the queue holds its limit of {limit} jobs ({variable('max_queue_length')})")

    async def _enqueue(self, job: Job, folder: JobFolder) -> None:
        await self._check_queue()
        self._entering += 1
        try:
            await asyncio.to_thread(self.store.add, job, folder)
            await self.runner.submit(job.id)
        finally:
            self._entering -= 1

    def _from_cache(self, job: Job, key: str) -> Job | None:
        """A hit is a job of its own, so that no client can delete another's result."""
        original = self.store.latest_with(key)
        # During an upgrade, the worker may have had other versions than the key names.
        if not (original and original.report and original.report.versions == self.library.versions):
            return None
        names = {part: job.labels.get(f"{part}/{job.id}") for part in ("model", "other")}
        copy = job.ended(
            "succeeded",
            graphs=original.graphs,
            report=original.report.model_copy(
                update={"id": job.id, "cached": True, "source": names["model"], "other": names["other"]}
            ),
        )
        try:
            self.store.add_copy(copy, original)
        except FileNotFoundError:
            return None
        return copy

    def _discard(self, folder: JobFolder) -> None:
        with suppress(ProblemError):  # if the storage is out of reach, a later sweep does it
            self.store.delete(folder.id)
        folder.delete()

    async def _follow(self, job: Job) -> Job:
        try:
            await self.runner.wait(job.id)
            job = await self._final_record(job)
        except (OSError, ProblemError) as error:
            logger.error("the outcome of job %s could not be recorded or read: %s", job.id[:8], error)
            job = job.ended("failed", error=explain(error))
        self._announce(job)
        return job

    async def _final_record(self, job: Job) -> Job:
        return await asyncio.to_thread(self.store.load, job.id) or job.ended("cancelled", error=DELETED)

    def _announce(self, job: Job) -> None:
        for observer in self.observers:
            observer(job)


@contextmanager
def _full_disk_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise ProblemError(explain(error)) from error
        raise


@asynccontextmanager
async def manage_jobs(settings: Settings, store: JobStore, runner: Runner) -> AsyncIterator[JobManager]:
    jobs = JobManager(settings, store, runner, await runner.start())
    upkeep = asyncio.create_task(_keep_up(jobs))
    try:
        yield jobs
    finally:
        upkeep.cancel()
        jobs.stop_following()
        await runner.stop(min(settings.patience, max(0, jobs.stop_by - time.monotonic())))


async def _keep_up(jobs: JobManager) -> None:
    retention = Retention(jobs.settings, jobs.store)
    while True:
        try:
            await jobs.runner.mend(await asyncio.to_thread(retention.sweep))
        except (OSError, ProblemError) as error:
            logger.warning("the upkeep of jobs is put off: %s", error)
        except Exception:
            logger.exception("the upkeep of jobs failed")
        await asyncio.sleep(min(jobs.settings.result_ttl / 2, _SECONDS_BETWEEN_SWEEPS))
