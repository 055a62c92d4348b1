"""What a client can do with a job, and the cache."""

import signal
import socket

import numpy as np
import pytest

from service.harness import AS_MODEL, ASYNC, eventually, has_ended, on_both_back_ends, problem
from service.models import REDUCIBLE, endless, npz, op_types, with_weights

pytestmark = on_both_back_ends


def test_a_finished_job_keeps_its_result_alone_until_deleted(server):
    report = server.optimize(REDUCIBLE, seed=101, graphs=False).json()
    url = f"/jobs/{report['id']}"
    assert eventually(lambda: len(server.files_of(report["id"])) == 1)
    assert server.http.delete(url).status_code == 204
    assert report["id"] not in {folder.name for folder in server.job_folders()}
    for reply in (server.http.get(url), server.http.delete(url), server.http.get(report["files"][0]["url"])):
        assert report["id"] in problem(reply, 404, "not-found")


def test_respond_async_leads_to_the_result(server):
    reply = server.optimize(REDUCIBLE, headers={"Prefer": "wait=5, Respond-Async"}, seed=102)
    job_id = reply.json()["id"]
    assert (reply.status_code, reply.json()["state"]) == (202, "queued")
    assert (reply.headers["location"], reply.headers["preference-applied"]) == (f"/jobs/{job_id}", "respond-async")
    [file] = server.ended(job_id)["report"]["files"]
    assert op_types(server.http.get(file["url"]).content) == ["Relu"]


def test_an_asynchronous_failure_is_in_the_job(server):
    job = server.ended(server.http.post("/split?parts=nope", content=REDUCIBLE, headers=ASYNC).json()["id"])
    assert (job["state"], job["error"]["status"]) == ("failed", 422)
    assert "nope" in job["error"]["detail"]


def test_a_browser_gets_a_page(server):
    url = f"/jobs/{server.optimize(REDUCIBLE).json()['id']}"
    page = server.http.get(url, headers={"Accept": "text/html,application/xml;q=0.9,*/*;q=0.8"})
    assert (page.headers["content-type"], page.headers["vary"]) == ("text/html; charset=utf-8", "Accept")
    assert "Transpose" in page.text
    assert server.http.get(url, headers={"Accept": "*/*"}).headers["content-type"] == "application/json"


def test_deleting_stops_running_and_queued_jobs(server):
    running = [server.submit(endless()) for _ in range(2)]
    eventually(lambda: all(server.job(job_id)["progress"] == "validate" for job_id in running))
    workers = server.workers()
    queued = server.submit(endless())
    assert (len(workers), server.job(queued)["state"]) == (2, "queued")
    for job_id in (queued, *running):
        assert server.http.delete(f"/jobs/{job_id}").status_code == 204
        assert server.job(job_id)["state"] == "cancelled"
        assert eventually(lambda: server.files_of(job_id) == [])  # noqa: B023
    assert eventually(lambda: all(map(has_ended, workers)))
    assert server.optimize(REDUCIBLE, seed=103).status_code == 200


def test_a_job_stops_when_its_waiting_client_leaves(server):
    model = endless()
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as client:
        client.sendall(b"POST /optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(model) + model)
        job_id = server.validating_job()["id"]
        [worker] = server.workers()
    assert server.ended(job_id)["state"] == "cancelled"
    assert eventually(lambda: has_ended(worker) and server.files_of(job_id) == [])


@pytest.mark.parametrize(
    ("blow", "status", "kind", "cause"),
    [(signal.SIGSEGV, 422, "worker-crashed", "SIGSEGV"), (signal.SIGKILL, 503, "unavailable", "killed")],
)
def test_a_dying_process_fails_its_own_request_alone(server, background, blow, status, kind, cause):
    request = background(server.optimize, endless())
    job_id = server.validating_job()["id"]
    [worker] = server.workers()
    worker.send_signal(blow)
    detail = problem(request.result(), status, kind)
    assert cause in detail
    assert "at the stage" in detail
    assert eventually(lambda: server.files_of(job_id) == [])
    assert server.optimize(REDUCIBLE, seed=200 + blow).status_code == 200


def test_an_equal_request_hits_the_cache_and_gets_a_job_of_its_own(server):
    first = server.optimize(REDUCIBLE, seed=104)
    second = server.optimize(files={"model": REDUCIBLE, "options": '{"seed": 104}'})
    assert [(each.headers["x-cache"], each.json()["cached"]) for each in (first, second)] == [
        ("miss", False),
        ("hit", True),
    ]
    model = server.http.get(first.json()["files"][0]["url"]).content
    server.http.delete(f"/jobs/{first.json()['id']}")
    assert server.http.get(second.json()["files"][0]["url"]).content == model
    assert server.optimize(REDUCIBLE, seed=104, headers=AS_MODEL).content == model
    accepted = server.optimize(REDUCIBLE, seed=104, headers=ASYNC)
    assert (accepted.status_code, accepted.headers["x-cache"], accepted.json()["state"]) == (202, "hit", "succeeded")


def test_any_difference_misses_the_cache(server):
    model, weights = with_weights(location="w.bin")

    def send(data=("w.bin", weights), rows=1, seed=105):
        files = {"model": model, "data": data, "samples": npz(x=np.ones((rows, 64), np.float32))}
        return server.optimize(files=files, seed=seed)

    assert [send().headers["x-cache"] for _ in range(2)] == ["miss", "hit"]
    for difference in ({"data": ("w.bin", bytes(4) + weights[4:])}, {"rows": 2}, {"seed": 106}):
        assert send(**difference).headers["x-cache"] == "miss"
    assert "w.bin" in problem(send(data=("other.bin", weights)), 422, "invalid-model")
