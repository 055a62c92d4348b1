"""One job's process: forked warm, watched and killable."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.process import BaseProcess

import psutil

from graphlathe.limits import Limits
from graphlathe_service.jobs import worker
from graphlathe_service.jobs.job import JobFolder
from graphlathe_service.jobs.runner import Library

SECONDS_BETWEEN_LIMIT_CHECKS = 0.05

_forks = multiprocessing.get_context("forkserver")


def start_fork_server() -> Library:
    # Every worker imports the server's main script again, and with it the commands.
    _forks.set_forkserver_preload(["graphlathe_service.cli", "graphlathe_service.jobs.preload"])
    with ProcessPoolExecutor(1, _forks) as pool:
        return pool.submit(worker.describe_library).result()


class WorkerProcess:
    def __init__(self, folder: JobFolder, limits: Limits) -> None:
        self._process = _forks.Process(target=work_as_child, args=(folder, limits))
        self._process.start()
        self._handle: psutil.Process | None = None
        with suppress(psutil.NoSuchProcess):
            self._handle = psutil.Process(self._process.pid)
        self._ended = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._process.sentinel, self._on_end)

    async def ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()
        return self._ended.is_set()

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    def private_memory(self) -> int:
        return private_memory(self._handle) if self._handle else 0

    async def kill(self) -> None:
        if self._handle:
            kill_all(self._handle)
        await self._ended.wait()
        self._process.join()
        self._process.close()

    def _on_end(self) -> None:
        asyncio.get_running_loop().remove_reader(self._process.sentinel)
        self._ended.set()


def _with_descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill_all(process: psutil.Process) -> None:
    """Through psutil, which never hits a reused pid and still reaches a worker whose fork server has died."""
    for each in _with_descendants(process):
        with suppress(psutil.NoSuchProcess):
            each.kill()


def private_memory(process: psutil.Process) -> int:
    """RssAnon on Linux, of a worker and its runtimes' processes. The kernel can drop mapped weights at any time."""
    total = 0
    for each in _with_descendants(process):
        with suppress(psutil.NoSuchProcess):
            memory = each.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total


def work_as_child(folder: JobFolder, limits: Limits) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, but the server decides what stops
    threading.Thread(target=_end_with, args=(multiprocessing.parent_process(),), daemon=True).start()
    gc.disable()  # a graph is one big cycle, which it would scan again and again
    worker.execute(folder, limits)


def _end_with(server: BaseProcess) -> None:
    server.join()
    os._exit(1)
