"""What only a cluster has: S3, and parts that fail one by one."""

import hashlib
import io
import signal
import sys
import zipfile

import httpx
import pytest

from service.cluster import cluster, free_port, s3_environment
from service.harness import eventually, has_ended, problem, running
from service.models import REDUCIBLE, endless, with_weights

pytestmark = pytest.mark.redis


def test_a_job_is_tried_again_when_its_worker_dies_but_not_forever(tmp_path):
    with cluster(tmp_path) as service:
        job_id = service.submit(endless())
        service.validating_job()
        [first] = service.workers()
        horse = first.parent()
        horse.parent().kill()
        assert eventually(lambda: has_ended(first) and has_ended(horse))
        for _ in range(2):
            [again] = eventually(service.workers)
            again.parent().kill()
            assert eventually(lambda: has_ended(again))  # noqa: B023
        error = service.ended(job_id)["error"]
        assert (error["status"], "interrupted 3 times" in error["detail"]) == (503, True)
        assert eventually(lambda: service.files_of(job_id) == [])
        assert service.optimize(REDUCIBLE).status_code == 200


@pytest.mark.parametrize("persistent", [False, True])
def test_accepted_jobs_survive_a_restart_of_redis_and_the_death_of_their_replica(tmp_path, persistent):
    with cluster(tmp_path, workers=1, persistent=persistent) as service:
        finished = service.optimize(REDUCIBLE).json()
        busy = service.submit(endless())
        service.validating_job()
        [worker] = service.workers()
        queued = [service.submit(REDUCIBLE, seed=seed, graphs=False) for seed in (1, 2)]  # one through each replica

        service.redis.kill()
        for reply in (service.optimize(REDUCIBLE), service.http.get("/readyz")):
            assert "GRAPHLATHE_REDIS_URL" in problem(reply, 503, "unavailable")
        assert service.job(finished["id"])["report"] == finished
        service.replicas[1].kill()
        service.http.event_hooks = {}
        service.redis.start(persistent)

        assert service.http.get("/readyz").status_code == 200
        assert service.http.delete(f"/jobs/{busy}").status_code == 204
        assert [service.ended(job_id)["state"] for job_id in queued] == ["succeeded"] * 2
        assert service.job(busy)["state"] == "cancelled"
        assert has_ended(worker)
        assert eventually(lambda: [len(service.files_of(job_id)) for job_id in (busy, *queued)] == [0, 1, 1])


def test_sigterm_lets_a_worker_end_its_job_and_take_no_other(tmp_path):
    with cluster(tmp_path, workers=1, replicas=1) as service:
        busy, queued = service.submit(endless()), service.submit(REDUCIBLE)
        service.validating_job()
        [command], [worker] = service.worker_commands, service.workers()
        command.terminate()
        eventually(lambda: "stops once" in (tmp_path / "worker0.log").read_text())
        worker.send_signal(signal.SIGSEGV)  # an end that the test can time, and that only a draining worker records
        assert command.wait(120) == 0
        assert "SIGSEGV" in service.job(busy)["error"]["detail"]
        assert service.job(queued)["state"] == "queued"
    assert list((service.data_dir / "scratch").iterdir()) == []


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """A client of moto's S3 server, which the environment leads to."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    for name, value in s3_environment(port).items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(command, tmp_path / "s3.log") as (_, says), httpx.Client(base_url=endpoint, trust_env=False) as http:
        says("Running on")
        yield http


def test_files_on_s3(tmp_path, s3):
    with cluster(tmp_path, storage_url="s3://models/a/prefix") as service:
        assert "GRAPHLATHE_STORAGE_URL" in problem(service.http.get("/readyz"), 503, "unavailable")
        s3.put("/models").raise_for_status()
        assert service.http.get("/readyz").status_code == 200

        model, weights = with_weights(rows=10_000, location="sub/w[0]*.bin")
        files = {"model": model, "data": ("sub/w[0]*.bin", weights)}
        options = {"external_data": "always", "name": "a?*[1].onnx"}
        report = service.optimize(files=files, **options).json()
        assert report["validation"]["status"] == "passed"
        for file in report["files"]:
            whole = service.http.get(file["url"]).content
            assert hashlib.sha256(whole).hexdigest() == file["sha256"]
            assert service.http.get(file["url"], headers={"Range": "bytes=-20"}).content == whole[-20:]

        again = service.optimize(files=files, headers={"Accept": "application/zip"}, **options)
        assert again.headers["x-cache"] == "hit"
        assert zipfile.ZipFile(io.BytesIO(again.content)).read("a?*[1].onnx.data") == weights

        busy = service.submit(endless())
        eventually(lambda: service.job(busy)["progress"] == "validate")
        assert service.http.delete(f"/jobs/{busy}").status_code == 204
        assert service.job(busy)["state"] == "cancelled"

        for url in (f"/jobs/{report['id']}", again.links["describedby"]["url"], f"/jobs/{busy}"):
            assert service.http.delete(url).status_code == 204
        listing = s3.get("/models?list-type=2").text
        assert (listing.count("<Key>"), "<Key>a/prefix/ready</Key>" in listing) == (1, True), listing
        assert eventually(lambda: service.job_folders() == set())
