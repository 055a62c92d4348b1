"""Behind a proxy, through outages and stops, and with other people's clients."""

import gzip
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from graphlathe.cpus import usable_cpus
from graphlathe.limits import Limits
from graphlathe_service.jobs import worker
from graphlathe_service.jobs.job import Job, JobFolder
from service.browser import visiting
from service.cluster import cluster, free_port
from service.harness import ASYNC, PATIENCE, eventually, problem, running, serve
from service.models import REDUCIBLE, endless, op_types, with_weights

ROOT = Path(__file__).parents[2]


def connect(server):
    return socket.create_connection((server.http.base_url.host, server.http.base_url.port))


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    """The address of a service behind nginx, as the example configures it."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("nginx is not on PATH")
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    with serve(folder, root_path="graphlathe/") as server:
        location = (ROOT / "deploy/nginx.conf").read_text().replace(":8000", f":{server.http.base_url.port}")
        paths = "".join(
            f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; error_log stderr notice; events {{}}"
            f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port};\n{location} }} }}"
        )
        with running([nginx, "-c", folder / "nginx.conf", "-e", "stderr"], folder / "nginx.log") as (_, says):
            says("nginx/")
            yield f"http://127.0.0.1:{port}/graphlathe/"


@pytest.mark.nginx
def test_a_200_mb_model_goes_through_nginx_as_a_job(proxied):
    model, weights = with_weights(rows=200_000)
    with httpx.Client(base_url=proxied.removesuffix("/graphlathe/"), timeout=PATIENCE, trust_env=False) as http:
        location = http.post("/graphlathe/optimize?validation=off", content=model, headers=ASYNC).headers["location"]
        [file] = eventually(lambda: http.get(location).json()["report"])["files"]
        content = http.get(file["url"]).content
        assert (hashlib.sha256(content).hexdigest(), len(content) > len(weights) > 200e6) == (file["sha256"], True)
        assert http.get("/graphlathe/").headers["location"] == "/graphlathe/docs"
        assert http.post("/graphlathe/optimize", content=b"x").json()["instance"].startswith("/graphlathe/jobs/")


@pytest.mark.nginx
@pytest.mark.chromium
def test_the_page_and_swagger_ui_work_under_a_prefix(proxied, chromium):
    with visiting(chromium, proxied) as visit:  # which fails on any address without the prefix
        page = visit.page
        visit.run("Optimize", model=("a.onnx", REDUCIBLE))
        expect(page.frame_locator("iframe").locator("#origin")).to_contain_text("Relu")
        assert op_types(visit.download(page.get_by_role("link", name="Download"))[1]) == ["Relu"]
        page.get_by_role("link", name="HTTP API").click()
        operation = page.locator("#operations-Service-version")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table")).to_contain_text("onnxruntime")


def test_head_conditions_ranges_and_codings(server):
    url = server.optimize(REDUCIBLE).json()["files"][0]["url"]
    whole, head = server.http.get(url), server.http.head(url)
    assert (head.status_code, head.content, head.headers["content-length"]) == (200, b"", str(len(whole.content)))
    assert [server.http.head(path).status_code for path in ("/healthz", "/optimize")] == [200, 405]
    etag = whole.headers["etag"]
    for known, status in ((etag, 304), (f'"other", W/{etag}', 304), ("*", 304), ('"other"', 200)):
        reply = server.http.get(url, headers={"If-None-Match": known})
        assert (reply.status_code, reply.headers["etag"]) == (status, etag)
    assert server.http.get(url, headers={"Range": "items=0-5"}).content == whole.content
    deflated = server.optimize(zlib.compress(REDUCIBLE), headers={"Content-Encoding": "deflate"})
    assert ("deflate" in problem(deflated, 415, "unsupported-encoding"), deflated.headers["accept-encoding"]) == (
        True,
        "gzip",
    )
    assert server.optimize(gzip.compress(REDUCIBLE), headers={"Content-Encoding": "gzip"}).status_code == 200


def test_aborted_downloads_leak_no_descriptor(tmp_path):
    with serve(tmp_path) as server:
        url = server.optimize(with_weights(rows=12_000)[0], validation="off").json()["files"][0]["url"]
        before = server.process.num_fds()
        for number in range(200):
            with connect(server) as client:
                client.sendall(f"GET {url} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                client.recv(100 * bool(number % 10))
        assert eventually(lambda: server.process.num_fds() <= before)


def test_neither_a_stalled_upload_nor_a_waiting_client_keeps_the_server_from_stopping(tmp_path):
    with serve(tmp_path, drain_time=2) as server, connect(server) as stalled, connect(server) as waiting:
        head = b"POST /optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(endless())
        stalled.sendall(head + b"half")
        waiting.sendall(head + endless())
        server.validating_job()
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.redis
def test_a_job_outlives_its_worker_and_outages_of_the_storage_and_of_redis(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "gone").touch()
    link = tmp_path / "storage"

    def mount(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(link)

    mount("shared")
    with cluster(tmp_path, replicas=1, storage_url=link, drain_time=0) as service:
        for command in service.worker_commands:
            command.suspend()
        job_id = service.submit(REDUCIBLE)
        mount("gone")
        for command in service.worker_commands:
            command.resume()
        logs = [tmp_path / f"worker{n}.log" for n in (0, 1)]
        eventually(lambda: sum(log.read_text().count("the storage failed") for log in logs) > 3)  # RQ's three tries
        assert 'graphlathe_active_jobs{state="running"} 1' in service.http.get("/metrics").text
        [busy] = [command for command in service.worker_commands if command.children()]
        busy.terminate()
        assert busy.wait(PATIENCE) == 0
        service.redis.kill()
        assert "graphlathe_active_jobs{" not in service.http.get("/metrics").text
        assert service.http.get("/healthz").status_code == 200
        time.sleep(1)
        service.redis.start()
        mount("shared")
        assert service.ended(job_id)["state"] == "succeeded"


def test_a_result_is_on_disk_before_it_is_reported(tmp_path, monkeypatch):
    folder, flushed = JobFolder.new_in(tmp_path), []
    folder.model.write_bytes(REDUCIBLE)
    folder.save(Job(id=folder.id, command="optimize", options={"validation": "off", "level": 0}))
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file).st_ino, folder.load().state)))
    worker.execute(folder, Limits())
    before = [folder.results / "model.onnx", folder.results, folder.path / "job.json"]
    assert flushed[:4] == [
        *((path.stat().st_ino, "running") for path in before),
        (folder.path.stat().st_ino, "succeeded"),
    ]


@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_a_quota_limits_the_cpus(tmp_path, monkeypatch, files, is_limited):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == (1 if is_limited else 8)


def test_the_server_refuses_windows():
    code = "import os; from graphlathe_service.cli import environment as e; os.name = 'nt'; e.read_settings()"
    assert "use WSL or Docker" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


CLIENT = """
import io, sys
from client import AuthenticatedClient
from client.api.models import optimize
from client.models import OptimizeReply
from client.types import File

client = AuthenticatedClient(sys.argv[1], "secret", httpx_args={"trust_env": False})
body = File(io.BytesIO(sys.stdin.buffer.read()))
sys.stdout.buffer.write(optimize.sync(client=client, body=body, reply=OptimizeReply.MODEL).payload.read())
"""


@pytest.mark.download
def test_a_generated_client_gets_the_model(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    tool = [uv, "tool", "run", "--python", sys.executable, "--from", "openapi-python-client==0.29.1"]
    if subprocess.run([*tool, "python", "--version"], capture_output=True).returncode:
        pytest.skip("openapi-python-client cannot be downloaded")
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    options = [
        "--path",
        ROOT / "openapi/openapi.json",
        "--meta",
        "none",
        "--output-path",
        "client",
        "--config",
        "config.yaml",
    ]
    subprocess.run([*tool, "openapi-python-client", "generate", *options], cwd=tmp_path, check=True)
    with serve(tmp_path, token="secret") as server:
        command = [sys.executable, "-c", CLIENT, str(server.http.base_url)]
        done = subprocess.run(command, cwd=tmp_path, input=REDUCIBLE, capture_output=True)
    assert op_types(done.stdout) == ["Relu"], done.stderr.decode()
