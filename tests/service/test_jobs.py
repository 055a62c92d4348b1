import signal
import sys

import pytest

from service.harness import eventually, has_ended, problem, serve
from service.models import REDUCIBLE, endless


def files_of(server, job_id):
    return {path.name for path in (server.data_dir / "jobs" / job_id).rglob("*") if path.is_file()}


def test_a_finished_job_keeps_its_result_alone_until_deleted(server):
    report = server.optimize(REDUCIBLE).json()
    url = f"/jobs/{report['id']}"
    assert files_of(server, report["id"]) == {"job.json", "progress", "model.onnx"}
    assert server.http.delete(url).status_code == 204
    assert files_of(server, report["id"]) == set()
    for reply in (server.http.get(url), server.http.delete(url), server.http.get(report["files"][0]["url"])):
        assert report["id"] in problem(reply, 404, "not-found")


def test_jobs_queue_for_a_worker_and_can_be_cancelled(tmp_path, background):
    with serve(tmp_path, workers=1) as server:
        first = background(server.optimize, endless())
        running = server.validating_job()
        second = background(server.optimize, REDUCIBLE)
        [queued] = eventually(lambda: server.jobs_in("queued"))
        third = background(server.optimize, REDUCIBLE)
        eventually(lambda: len(server.jobs_in("queued")) == 2)
        [worker] = server.workers()

        for job, request in ((queued, second), (running, first)):
            assert server.http.delete(f"/jobs/{job['id']}").status_code == 204
            assert problem(request.result(), 409, "cancelled")
            assert server.http.get(f"/jobs/{job['id']}").json()["state"] == "cancelled"
            assert files_of(server, job["id"]) <= {"job.json", "progress"}
        assert has_ended(worker)
        assert third.result().status_code == 200


@pytest.mark.parametrize(
    ("blow", "status", "kind", "cause"),
    [(signal.SIGSEGV, 422, "worker-crashed", "SIGSEGV"), (signal.SIGKILL, 503, "unavailable", "killed")],
)
def test_a_dying_worker_fails_its_own_request_alone(server, background, blow, status, kind, cause):
    request = background(server.optimize, endless())
    server.validating_job()
    [worker] = server.workers()
    worker.send_signal(blow)
    detail = problem(request.result(), status, kind)
    assert cause in detail
    assert "at the stage" in detail
    assert server.optimize(REDUCIBLE).status_code == 200


def test_workers_are_forked_from_a_process_without_threads(server):
    assert server.optimize(REDUCIBLE).status_code == 200
    assert {helper.num_threads() for helper in server.process.children()} == {1}


def test_a_dead_fork_server_is_replaced(tmp_path, background):
    with serve(tmp_path) as server:
        request = background(server.optimize, endless())
        server.validating_job()
        [worker] = server.workers()
        worker.parent().kill()
        assert problem(request.result(), 503, "unavailable")
        assert eventually(lambda: has_ended(worker))
        assert server.optimize(REDUCIBLE).status_code == 200


def test_the_time_limit(tmp_path):
    with serve(tmp_path, job_time_limit=0.5) as server:
        assert "GRAPHLATHE_JOB_TIME_LIMIT" in problem(server.optimize(endless()), 422, "time-limit")
        assert server.workers() == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells private memory apart")
def test_the_memory_limit(tmp_path):
    with serve(tmp_path, job_memory_limit="250MiB") as server:
        assert "GRAPHLATHE_JOB_MEMORY_LIMIT" in problem(server.optimize(endless(megabytes=200)), 422, "memory-limit")
        assert server.workers() == []
        assert server.optimize(REDUCIBLE).status_code == 200


def test_old_results_expire_and_running_jobs_do_not(tmp_path, background):
    with serve(tmp_path, result_ttl=2, workers=2) as server:
        background(server.optimize, endless())
        running = server.validating_job()
        job_id = server.optimize(REDUCIBLE).json()["id"]
        eventually(lambda: [folder.name for folder in server.job_folders()] == [running["id"]])
        assert "GRAPHLATHE_RESULT_TTL" in problem(server.http.get(f"/jobs/{job_id}"), 404, "not-found")
        assert server.http.delete(f"/jobs/{running['id']}").status_code == 204


def test_a_killed_server_leaves_no_process_and_its_successor_answers_for_its_jobs(tmp_path, background):
    with serve(tmp_path) as server:
        [file] = server.optimize(REDUCIBLE).json()["files"]
        background(server.optimize, endless())
        running = server.validating_job()
        family = server.process.children(recursive=True)
        server.process.kill()
        assert eventually(lambda: all(map(has_ended, family)))
    with serve(tmp_path) as server:
        assert len(server.http.get(file["url"]).content) == file["bytes"]
        job = server.http.get(f"/jobs/{running['id']}").json()
        assert (job["state"], job["error"]["status"]) == ("failed", 503)


def test_without_a_data_dir_nothing_outlives_the_server(tmp_path, tmp_path_factory, monkeypatch):
    temporary = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")  # the server must see to that itself; telemetry leaves a file here
    with serve(tmp_path, data_dir="") as server:
        assert server.optimize(REDUCIBLE).status_code == 200
        assert len(list(temporary.rglob("model.onnx"))) == 1
    assert server.process.returncode == 0
    assert list(temporary.iterdir()) == []
