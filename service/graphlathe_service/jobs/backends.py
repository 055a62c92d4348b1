"""Choosing and starting the back end that the settings ask for."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from graphlathe_service.jobs.local import LocalRunner
from graphlathe_service.jobs.manager import JobManager, manage_jobs
from graphlathe_service.jobs.store import JobStore
from graphlathe_service.settings import Settings


@asynccontextmanager
async def open_jobs(settings: Settings) -> AsyncIterator[JobManager]:
    with ExitStack() as stack:
        data_dir = settings.data_dir or Path(stack.enter_context(TemporaryDirectory(prefix="graphlathe-")))
        async with manage_jobs(settings, JobStore(data_dir), LocalRunner(settings)) as jobs:
            yield jobs
