"""The life of a job, from the upload to its expiry."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from graphlathe.options import BaseOptions
from graphlathe_service.jobs.job import Command, Job, JobFolder
from graphlathe_service.jobs.runner import Library, Runner
from graphlathe_service.jobs.store import JobStore
from graphlathe_service.problems import Problem, refusal
from graphlathe_service.settings import Settings, variable

logger = logging.getLogger(__name__)

CANCELLED = Problem.of("cancelled", "the job was deleted before it ended")


@dataclass(frozen=True)
class JobManager:
    settings: Settings
    store: JobStore
    runner: Runner
    library: Library
    observers: list[Callable[[Job], None]] = field(default_factory=list)

    async def counts(self) -> dict[str, int]:
        return await asyncio.to_thread(self.store.counts)

    async def submit(self, command: Command, receive: Callable[[JobFolder], Awaitable[BaseOptions]]) -> JobFolder:
        """Queue a job once `receive` has filled its folder. A broken upload leaves nothing behind."""
        folder = self.store.create()
        try:
            options = (await receive(folder)).model_dump(mode="json", exclude_unset=True)
            folder.save(Job(id=folder.id, command=command, options=options))
            await self.runner.submit(folder)
        except BaseException:
            await asyncio.to_thread(folder.delete)
            raise
        return folder

    async def outcome(self, folder: JobFolder) -> Job | None:
        await self.runner.wait(folder)
        return folder.load()

    def find(self, job_id: str) -> tuple[JobFolder, Job]:
        if (folder := self.store.find(job_id)) and (job := folder.load()):
            return folder, job
        lifetime = f"{self.settings.result_ttl:g} s ({variable('result_ttl')})"
        raise refusal("not-found", f"there is no job {job_id!r}; a finished job is kept for {lifetime}")

    async def delete(self, job_id: str) -> None:
        """Forget a finished job. An unfinished one is stopped and keeps its record, for whoever waits for it."""
        folder, job = self.find(job_id)
        if job.finished is None:
            await self.runner.cancel(folder)
            await asyncio.to_thread(folder.finish, "cancelled", error=CANCELLED)
            if self.find(job_id)[1].state == "cancelled":  # else it ended first, and has files
                return
        await asyncio.to_thread(folder.delete)


@asynccontextmanager
async def manage_jobs(settings: Settings, store: JobStore, runner: Runner) -> AsyncIterator[JobManager]:
    await asyncio.to_thread(store.recover)
    library = await runner.start()
    expiry = asyncio.create_task(_keep_expiring(store, settings.result_ttl))
    try:
        yield JobManager(settings, store, runner, library)
    finally:
        expiry.cancel()
        await runner.stop()


async def _keep_expiring(store: JobStore, ttl: float) -> None:
    while True:
        try:
            await asyncio.to_thread(store.expire, ttl)
        except OSError:
            logger.exception("old jobs could not be deleted")
        await asyncio.sleep(min(ttl / 2, 60))
