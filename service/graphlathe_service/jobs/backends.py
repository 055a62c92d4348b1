"""Choosing and starting the back end that the settings ask for."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from graphlathe_service.jobs.folder_store import FolderStore
from graphlathe_service.jobs.local import LocalRunner
from graphlathe_service.jobs.manager import JobManager, manage_jobs
from graphlathe_service.jobs.runner import Runner
from graphlathe_service.jobs.scratch import data_folder, scratch_folder
from graphlathe_service.jobs.store import JobStore
from graphlathe_service.settings import Settings


@asynccontextmanager
async def open_jobs(settings: Settings) -> AsyncIterator[JobManager]:
    with (_cluster if settings.redis_url else _embedded)(settings) as (store, runner):
        async with manage_jobs(settings, store, runner) as jobs:
            yield jobs


@contextmanager
def _embedded(settings: Settings) -> Iterator[tuple[JobStore, Runner]]:
    with data_folder(settings) as folder:
        store = FolderStore(folder)
        yield store, LocalRunner(settings, store)


@contextmanager
def _cluster(settings: Settings) -> Iterator[tuple[JobStore, Runner]]:
    # Late, because their libraries are an extra.
    from graphlathe_service.jobs.cluster.runner import ClusterRunner
    from graphlathe_service.jobs.cluster.store import SharedStore

    with scratch_folder(settings) as scratch:
        store = SharedStore(settings, scratch)
        yield store, ClusterRunner(settings, store)
