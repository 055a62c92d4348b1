"""A worker's side of the queue."""

import importlib
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress

from redis import RedisError
from rq import Queue, Worker
from rq.executions import Execution
from rq.job import Job as QueuedJob
from rq.serializers import JSONSerializer

from graphlathe_service.jobs.cluster.attempt import Workplace, workplace
from graphlathe_service.jobs.cluster.queue import open_queue
from graphlathe_service.jobs.job import JobFolder
from graphlathe_service.jobs.scratch import scratch_folder
from graphlathe_service.settings import Settings, variable

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_SILENT_SECONDS_UNTIL_DEAD = 10
_RQS_DEQUEUE_MARGIN = 15  # an idle RQ worker wakes this long before its time to live is up


def work(settings: Settings) -> None:
    """Run jobs until SIGTERM or Ctrl-C, which give the current one the drain time to end."""
    importlib.import_module("graphlathe_service.jobs.preload")
    with scratch_folder(settings) as scratch:
        workplace.set(Workplace(settings, scratch, os.getpid()))
        logger.info("the worker is ready")
        while not _work_while_connected(settings):
            for stop in (signal.SIGTERM, signal.SIGINT):
                signal.signal(stop, lambda *_: sys.exit(0))
            time.sleep(1)


def _work_while_connected(settings: Settings) -> bool:
    """Returns whether the worker was told to stop. RQ also gives up on some errors of Redis."""
    worker = None
    try:
        worker = _Worker(open_queue(settings))
        worker.work(logging_level="WARNING")
    except RedisError as error:
        logger.warning("Redis at %s cannot be used: %s", variable("redis_url"), error)
    return worker is not None and worker.told_to_stop


class _Worker(Worker):
    max_connection_wait_time = float(_HEARTBEAT_SECONDS)
    told_to_stop = False

    def __init__(self, queue: Queue) -> None:
        super().__init__(
            [queue],
            connection=queue.connection,
            serializer=JSONSerializer,
            job_monitoring_interval=_HEARTBEAT_SECONDS,
            maintenance_interval=_HEARTBEAT_SECONDS,
            worker_ttl=_RQS_DEQUEUE_MARGIN + _HEARTBEAT_SECONDS,
        )

    def get_heartbeat_ttl(self, job: QueuedJob, working_time: float = 0.0) -> int:
        return _SILENT_SECONDS_UNTIL_DEAD  # RQ's own is over a minute

    def handle_warm_shutdown_request(self) -> None:
        self.told_to_stop = True
        logger.info("the worker stops once it has no job")
        deadline = threading.Timer(workplace.get().settings.patience, self.kill_horse)  # another worker then retries it
        deadline.daemon = True
        deadline.start()

    def set_shutdown_requested_date(self) -> None:
        with suppress(RedisError):
            super().set_shutdown_requested_date()  # type: ignore[no-untyped-call]

    def register_death(self) -> None:
        with suppress(RedisError):
            super().register_death()  # type: ignore[no-untyped-call]

    def unsubscribe(self) -> None:
        # RQ wakes the listening thread before it tells it to stop, and may then wait a minute for it.
        if self.pubsub and self.pubsub_thread:
            self.pubsub_thread.stop(timeout=0)
            with suppress(RedisError):
                self.pubsub.unsubscribe()

    def maintain_heartbeats(self, job: QueuedJob, execution: Execution) -> None:
        with suppress(RedisError):  # the job goes on while Redis is away
            if self.connection.hget(job.key, "worker_name") not in (None, b"", self.name.encode()):
                raise RuntimeError(f"job {job.id[:8]} has been handed to another worker")
            super().maintain_heartbeats(job, execution)

    def execute_job(self, job: QueuedJob, queue: Queue) -> None:
        try:
            super().execute_job(job, queue)
        finally:
            if self.horse_pid:
                self.kill_horse()
                self.wait_for_horse()
                self._horse_pid = 0
            JobFolder(workplace.get().scratch / job.id).delete()

    def kill_horse(self, sig: signal.Signals = signal.SIGKILL) -> None:
        # RQ looks the group up, and finds the worker's own if the horse has just begun or ended.
        if pid := self.horse_pid:
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    kill(pid, sig)
