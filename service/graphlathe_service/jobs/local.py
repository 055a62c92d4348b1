"""The runner that needs nothing installed: a bounded number of processes on this machine."""

import asyncio
import logging
import signal
import time

from graphlathe_service.jobs.job import JobFolder
from graphlathe_service.jobs.process import WorkerProcess, start_fork_server
from graphlathe_service.jobs.runner import Library
from graphlathe_service.problems import Problem, explain
from graphlathe_service.settings import Settings, variable

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LIMIT_CHECKS = 0.05
_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}


class LocalRunner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.workers)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def start(self) -> Library:
        return await asyncio.to_thread(start_fork_server)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def submit(self, folder: JobFolder) -> None:
        task = self._tasks[folder.id] = asyncio.create_task(self._run(folder))
        task.add_done_callback(lambda _: self._tasks.pop(folder.id))

    async def wait(self, folder: JobFolder) -> None:
        if task := self._tasks.get(folder.id):
            await asyncio.wait([task])

    async def cancel(self, folder: JobFolder) -> None:
        if (task := self._tasks.get(folder.id)) and not task.cancelling():
            task.cancel()
        await self.wait(folder)

    async def _run(self, folder: JobFolder) -> None:
        try:
            async with self._slots:
                problem = await self._supervise(folder)
        except Exception as error:
            logger.exception("job %s could not be run", folder.id)
            problem = explain(error)
        if problem:
            await asyncio.to_thread(folder.finish, "failed", error=problem)

    async def _supervise(self, folder: JobFolder) -> Problem | None:
        """Run the job within its limits. Returns what kept the worker from recording an outcome, if anything did."""
        seconds, memory = self._settings.job_time_limit, self._settings.job_memory_limit
        deadline = time.monotonic() + seconds
        process = WorkerProcess(folder)
        try:
            while not await process.ends_within(_SECONDS_BETWEEN_LIMIT_CHECKS):
                if time.monotonic() > deadline:
                    return _over_limit("time-limit", f"{seconds:g} s", "job_time_limit", folder)
                if process.private_memory() > memory:
                    return _over_limit("memory-limit", memory.human_readable(), "job_memory_limit", folder)
            return _sudden_end(process.exit_code, folder) if process.exit_code else None
        finally:
            await process.kill()


def _over_limit(kind: str, limit: str, setting: str, folder: JobFolder) -> Problem:
    return Problem.of(kind, f"the job took more than {limit} ({variable(setting)}) {_when(folder)}")


def _sudden_end(exit_code: int, folder: JobFolder) -> Problem:
    if -exit_code in _CRASHES:
        return Problem.of(
            "worker-crashed", f"the worker crashed with {signal.Signals(-exit_code).name} {_when(folder)}"
        )
    if -exit_code == signal.SIGKILL:
        return Problem.of("unavailable", f"the worker was killed {_when(folder)}; the machine may be out of memory")
    return Problem.of("unavailable", f"the worker ended with code {exit_code} {_when(folder)}")


def _when(folder: JobFolder) -> str:
    return f"at the stage {stage!r}" if (stage := folder.progress()) else "while starting"
