"""A real `graphlathe serve` on a free loopback port."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest

GRAPHLATHE = [sys.executable, "-m", "graphlathe_service"]
SERVE = [*GRAPHLATHE, "serve", "--port", "0"]
ADDRESS = r"running on (http://[\d.:]+)"
PATIENCE = 120  # seconds; only keeps a broken test from hanging
AS_MODEL = {"Accept": "application/octet-stream"}
RECORDS = ("job.json", "progress")
ASYNC = {"Prefer": "respond-async"}

on_both_back_ends = pytest.mark.parametrize(
    "server", ["embedded", pytest.param("clustered", marks=pytest.mark.redis)], indirect=True
)


def eventually(condition):
    deadline, pause = time.monotonic() + PATIENCE, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause := min(pause * 1.3, 0.1))  # asking takes time from the process that we wait for
    return result


def problem(response, status, kind):
    """Check that the response is this problem, and return its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (body["type"], body["status"]) == (f"urn:graphlathe:problem:{kind}", status), body
    return body["detail"]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@dataclass
class Server:
    process: psutil.Popen
    http: httpx.Client
    data_dir: Path

    def optimize(self, model=None, *, headers=None, files=None, **query):
        return self.http.post("/optimize", content=model, files=files, headers=headers, params=query)

    def submit(self, model, **query):
        reply = self.optimize(model, headers=ASYNC, **query)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/jobs/{job_id}").json()

    def ended(self, job_id):
        eventually(lambda: self.job(job_id)["state"] not in ("queued", "running"))
        return self.job(job_id)

    def job_folders(self):
        """In a cluster, those in the shared storage and those in each process's scratch folder."""
        return {*self.data_dir.glob("jobs/*"), *self.data_dir.glob("scratch/*/*")}

    def files_of(self, job_id):
        """All that is kept for the job besides its record and progress."""
        folders = [folder for folder in self.job_folders() if folder.name == job_id]
        return [name for folder in folders for *_, names in os.walk(folder) for name in names if name not in RECORDS]

    def jobs_in(self, state):
        jobs = [self.job(job_id) for job_id in {folder.name for folder in self.job_folders()}]
        return [job for job in jobs if job.get("state") == state]

    def validating_job(self):
        return eventually(lambda: [job for job in self.jobs_in("running") if job["progress"] == "validate"])[0]

    def workers(self):
        """The children of the fork server."""
        return [worker for helper in self.process.children() for worker in helper.children()]


def environment_with(settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHLATHE_")}
    return environment | {f"GRAPHLATHE_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def running(command, log, settings=None):
    """Gives the process, and a function that waits for a pattern in its output."""
    with log.open("w") as output:
        process = psutil.Popen(command, env=environment_with(settings or {}), stdout=output, stderr=subprocess.STDOUT)

    def said(pattern):
        assert process.poll() is None, log.read_text()
        return re.search(pattern, log.read_text())

    try:
        yield process, lambda pattern: eventually(lambda: said(pattern))
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            try:
                process.wait(10)
            except psutil.TimeoutExpired:  # a failed test has left a request open
                process.kill()


@contextmanager
def serve(folder, *, launcher=(), **settings):
    settings = {"data_dir": folder / "data"} | settings
    with (
        running([*launcher, *SERVE], folder / "server.log", settings) as (process, says),
        httpx.Client(base_url=says(ADDRESS)[1], timeout=PATIENCE, trust_env=False) as http,
    ):
        yield Server(process, http, settings["data_dir"])
