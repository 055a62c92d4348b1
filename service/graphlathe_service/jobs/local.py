"""The runner that needs nothing installed: a bounded number of processes on this machine."""

import asyncio
import logging
import time
from dataclasses import dataclass

from graphlathe_service.jobs import endings
from graphlathe_service.jobs.folder_store import FolderStore
from graphlathe_service.jobs.job import JobFolder
from graphlathe_service.jobs.process import SECONDS_BETWEEN_LIMIT_CHECKS, WorkerProcess, start_fork_server
from graphlathe_service.jobs.runner import Library
from graphlathe_service.problems import Problem, explain
from graphlathe_service.settings import Settings

logger = logging.getLogger(__name__)


@dataclass
class _Run:
    folder: JobFolder
    started: bool = False
    interrupted: bool = False
    cancellation: Problem | None = None


class LocalRunner:
    def __init__(self, settings: Settings, store: FolderStore) -> None:
        self._settings = settings
        self._store = store
        self._slots = asyncio.Semaphore(settings.workers)
        self._runs: dict[str, _Run] = {}
        self._work: dict[str, asyncio.Task[Problem | None]] = {}
        self._endings: dict[str, asyncio.Task[None]] = {}

    async def start(self) -> Library:
        unfinished = await asyncio.to_thread(self._store.recover)
        library = await asyncio.to_thread(start_fork_server)
        for job_id in unfinished:
            await self.submit(job_id)
        return library

    async def stop(self, seconds: float) -> None:
        """Give the running jobs time to end. What is left stays on disk for the next server."""
        for job_id, run in self._runs.items():
            if not run.started:
                self._interrupt(job_id)
        if self._endings and self._settings.data_dir:  # without one, no result outlives the server
            await asyncio.wait(self._endings.values(), timeout=seconds)
        for job_id in self._runs:
            self._interrupt(job_id)
        await asyncio.gather(*self._endings.values(), return_exceptions=True)

    async def check(self) -> None:
        """Nothing can be out of reach: a dead fork server is replaced by the next job."""

    async def counts(self) -> dict[str, int]:
        running = min(len(self._runs), self._settings.workers)
        return {"queued": len(self._runs) - running, "running": running}

    async def submit(self, job_id: str) -> None:
        run = self._runs[job_id] = _Run(self._store.folder(job_id))
        self._work[job_id] = asyncio.create_task(self._run(run))
        self._endings[job_id] = asyncio.create_task(self._record_end(run))

    async def wait(self, job_id: str) -> None:
        if ending := self._endings.get(job_id):
            await asyncio.shield(ending)

    async def cancel(self, job_id: str, reason: Problem) -> None:
        if run := self._runs.get(job_id):
            run.cancellation = reason
            self._interrupt(job_id)
            await self.wait(job_id)

    async def mend(self, unfinished: list[str]) -> None:
        """No job gets lost while this process lives."""

    def _interrupt(self, job_id: str) -> None:
        # Once only. `Task.cancelling` cannot tell: it is also true while a timeout inside the task fires.
        if not (run := self._runs[job_id]).interrupted:
            run.interrupted = True
            self._work[job_id].cancel()

    async def _record_end(self, run: _Run) -> None:
        folder, work = run.folder, self._work[run.folder.id]
        try:
            await asyncio.wait([work])
            if run.cancellation:
                await asyncio.to_thread(folder.finish, "cancelled", error=run.cancellation)
            elif not work.cancelled() and (problem := work.result()):
                await asyncio.to_thread(folder.finish, "failed", error=problem)
        except OSError:  # better no record than one that says "running" forever
            await asyncio.to_thread(self._store.delete, folder.id)
            raise
        finally:
            del self._runs[folder.id], self._work[folder.id], self._endings[folder.id]

    async def _run(self, run: _Run) -> Problem | None:
        try:
            async with self._slots:
                run.started = True
                return await self._supervise(run.folder)
        except Exception as error:
            logger.exception("job %s could not be run", run.folder.id[:8])
            return explain(error)

    async def _supervise(self, folder: JobFolder) -> Problem | None:
        """Run the job within its limits. Returns what kept the worker from recording an outcome, if anything did."""
        deadline = time.monotonic() + self._settings.job_time_limit
        process = WorkerProcess(folder, self._settings.limits)
        try:
            while not await process.ends_within(SECONDS_BETWEEN_LIMIT_CHECKS):
                if time.monotonic() > deadline:
                    return endings.over_time(self._settings.job_time_limit, folder)
                if process.private_memory() > self._settings.job_memory_limit:
                    return endings.over_memory(self._settings, folder)
            return endings.sudden_end(process.exit_code, folder) if process.exit_code else None
        finally:
            await process.kill()
