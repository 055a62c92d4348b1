"""A real cluster on loopback: Redis, two replicas of the API and some workers."""

import itertools
import shutil
import socket
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import httpx
import psutil
import pytest

from service.harness import ADDRESS, GRAPHLATHE, PATIENCE, SERVE, Server, running


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def s3_environment(port):
    """What leads every client to a mock of S3 on this port, and to nothing else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "*",
        "no_proxy": "*",
    }


class Redis:
    def __init__(self, folder, stack):
        self._program = shutil.which("redis-server") or pytest.skip("redis-server is not on PATH")
        self._folder, self._stack, self._port = folder, stack, free_port()
        self.url = f"redis://127.0.0.1:{self._port}"

    def start(self, persistent=False):
        options = {"bind": "127.0.0.1", "port": self._port, "dir": self._folder, "save": ""}
        options |= {"appendonly": "yes", "appendfsync": "always"} if persistent else {}
        command = [self._program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
        self._process, says = self._stack.enter_context(running(command, self._folder / "redis.log"))
        says("Ready to accept connections")

    def kill(self):
        self._process.kill()
        self._process.wait()


@dataclass
class Cluster(Server):
    """Its client takes turns among the replicas, as a load balancer would."""

    redis: Redis
    replicas: list[psutil.Popen]
    worker_commands: list[psutil.Popen]

    def workers(self):
        """The processes that hold a model, as in an embedded server."""
        found = []
        for command in self.worker_commands:
            with suppress(psutil.NoSuchProcess):
                found += [child for horse in command.children() for child in horse.children()]
        return found


@contextmanager
def cluster(folder, *, workers=2, replicas=2, persistent=False, **settings):
    with ExitStack() as redis_stack, ExitStack() as stack:
        redis = Redis(folder, redis_stack)
        redis.start(persistent)
        data = folder / "data"
        settings = {"data_dir": data, "storage_url": data, "redis_url": redis.url} | settings

        def start(command, name, count):
            return [stack.enter_context(running(command, folder / f"{name}{n}.log", settings)) for n in range(count)]

        servers, commands = start(SERVE, "replica", replicas), start([*GRAPHLATHE, "worker"], "worker", workers)
        addresses = [httpx.URL(says(ADDRESS)[1]) for _, says in servers]
        for _, says in commands:
            says("the worker is ready")
        turns = itertools.cycle(addresses)

        def balance(request):
            request.url = request.url.copy_with(port=next(turns).port)

        hooks = {"request": [balance]}
        with httpx.Client(base_url=addresses[0], timeout=PATIENCE, trust_env=False, event_hooks=hooks) as http:
            processes = [process for process, _ in servers]
            yield Cluster(processes[0], http, data, redis, processes, [process for process, _ in commands])
