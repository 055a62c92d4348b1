"""The embedded back end: its queue, its processes and its restarts."""

import signal
import socket

from service.harness import eventually, has_ended, problem, serve
from service.models import REDUCIBLE, endless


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
            assert server.files_of(job["id"]) == []
        assert has_ended(worker)
        assert third.result().status_code == 200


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


def test_old_results_expire_and_running_jobs_do_not(tmp_path, background):
    with serve(tmp_path, result_ttl=2, workers=2) as server:
        background(server.optimize, endless())
        running = server.validating_job()
        job_id = server.optimize(REDUCIBLE).json()["id"]
        eventually(lambda: [folder.name for folder in server.job_folders()] == [running["id"]])
        assert "GRAPHLATHE_RESULT_TTL" in problem(server.http.get(f"/jobs/{job_id}"), 404, "not-found")
        assert server.http.delete(f"/jobs/{running['id']}").status_code == 204


def test_a_killed_server_leaves_no_process_and_its_successor_takes_over_its_jobs(tmp_path):
    with serve(tmp_path, workers=1) as server:
        [file] = server.optimize(REDUCIBLE).json()["files"]
        running, queued = server.submit(endless()), server.submit(REDUCIBLE, seed=1)
        server.validating_job()
        with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as client:
            client.sendall(b"POST /optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\nsome")
            eventually(lambda: len(server.job_folders()) == 4)
            family = server.process.children(recursive=True)
            server.process.kill()
        assert eventually(lambda: all(map(has_ended, family)))
    with serve(tmp_path, workers=1) as server:
        assert len(server.job_folders()) == 3
        assert len(server.http.get(file["url"]).content) == file["bytes"]
        assert server.optimize(REDUCIBLE).headers["x-cache"] == "hit"
        assert server.validating_job()["id"] == running
        assert server.job(queued)["state"] == "queued"
        server.http.delete(f"/jobs/{running}")
        assert server.ended(queued)["state"] == "succeeded"


def test_a_job_that_outlasts_three_servers_is_given_up(tmp_path):
    for attempt in range(3):
        with serve(tmp_path, drain_time=0) as server:
            if attempt == 0:
                server.submit(endless())
            job_id = server.validating_job()["id"]
        assert server.process.returncode == 0
    with serve(tmp_path) as server:
        assert "interrupted 3 times" in server.job(job_id)["error"]["detail"]
        assert server.files_of(job_id) == []


def test_sigterm_lets_the_running_job_end_and_leaves_the_queued_one_for_later(tmp_path):
    with serve(tmp_path, workers=1, drain_time=120) as server:
        running, queued = server.submit(endless()), server.submit(REDUCIBLE)
        server.validating_job()
        [worker] = server.workers()
        server.process.terminate()
        eventually(lambda: "Waiting for application shutdown" in (tmp_path / "server.log").read_text())
        worker.send_signal(signal.SIGSEGV)  # an end that the test can time, and that only a draining server records
        assert server.process.wait(120) == 0
        assert server.files_of(queued) == [queued]
    with serve(tmp_path) as server:
        assert "SIGSEGV" in server.job(running)["error"]["detail"]
        assert server.ended(queued)["state"] == "succeeded"


def test_without_a_data_dir_nothing_outlives_the_server(tmp_path, tmp_path_factory, monkeypatch):
    temporary = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")  # the server must see to that itself; telemetry leaves a file here
    with serve(tmp_path, data_dir="") as server:
        assert server.optimize(REDUCIBLE).status_code == 200
        assert len(list(temporary.rglob("model.onnx"))) == 1
    assert server.process.returncode == 0
    assert list(temporary.iterdir()) == []
