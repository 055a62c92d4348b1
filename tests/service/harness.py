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

GRAPHLATHE = [sys.executable, "-m", "graphlathe_service"]
PATIENCE = 120  # seconds; only keeps a broken test from hanging
AS_MODEL = {"Accept": "application/octet-stream"}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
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

    def job_folders(self):
        return set((self.data_dir / "jobs").iterdir())

    def jobs_in(self, state):
        jobs = [self.http.get(f"/jobs/{folder.name}").json() for folder in self.job_folders()]
        return [job for job in jobs if job.get("state") == state]

    def validating_job(self):
        return eventually(lambda: [job for job in self.jobs_in("running") if job["progress"] == "validate"])[0]

    def workers(self):
        """The children of the fork server."""
        return [worker for helper in self.process.children() for worker in helper.children()]


@contextmanager
def serve(folder, **settings):
    settings = {"data_dir": folder / "data"} | settings
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHLATHE_")}
    environment |= {f"GRAPHLATHE_{name.upper()}": str(value) for name, value in settings.items()}
    log = folder / "server.log"
    with log.open("w") as output:
        process = psutil.Popen(
            [*GRAPHLATHE, "serve", "--port", "0"], env=environment, stdout=output, stderr=subprocess.STDOUT
        )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"running on (http://\S+)", log.read_text())

    try:
        with httpx.Client(base_url=eventually(address)[1], timeout=PATIENCE, trust_env=False) as http:
            yield Server(process, http, settings["data_dir"])
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            try:
                process.wait(10)
            except psutil.TimeoutExpired:  # a failed test has left a request open
                process.kill()
