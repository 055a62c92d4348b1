"""Each limit, and that its refusal names the setting."""

import shutil
import subprocess
import sys
from functools import partial

import pytest

from graphs import model
from service.cluster import cluster
from service.harness import ASYNC, GRAPHLATHE, environment_with, eventually, problem, serve
from service.models import REDUCIBLE, endless, with_weights

BACK_ENDS = [
    pytest.param(serve, id="embedded"),
    pytest.param(partial(cluster, replicas=1), id="clustered", marks=pytest.mark.redis),
]


@pytest.fixture(scope="module", params=BACK_ENDS)
def tight(request, tmp_path_factory):
    limits = {"max_upload_size": "100kB", "max_queue_length": 1, "job_memory_limit": "250MiB", "result_quota": "150kB"}
    with request.param(tmp_path_factory.mktemp("tight"), workers=1, cache=False, max_nodes=20, **limits) as server:
        yield server


def test_the_upload_limit_holds_with_and_without_a_length(tight):
    before = tight.job_folders()
    for body in (bytes(100_001), iter([bytes(60_000)] * 2)):
        assert "GRAPHLATHE_MAX_UPLOAD_SIZE" in problem(tight.optimize(body), 413, "too-large")
    assert tight.job_folders() <= before


def test_a_full_queue_refuses_until_there_is_room(tight):
    running = tight.submit(endless())
    tight.validating_job()
    queued = tight.submit(REDUCIBLE)
    refused = tight.optimize(REDUCIBLE, headers=ASYNC)
    assert "GRAPHLATHE_MAX_QUEUE_LENGTH" in problem(refused, 429, "queue-full")
    assert int(refused.headers["retry-after"]) > 0
    tight.http.delete(f"/jobs/{running}")
    assert tight.ended(queued)["state"] == "succeeded"
    assert tight.optimize(REDUCIBLE).status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells private memory apart")
def test_the_memory_limit(tight):
    assert "GRAPHLATHE_JOB_MEMORY_LIMIT" in problem(tight.optimize(endless(megabytes=200)), 422, "memory-limit")
    assert tight.workers() == []
    assert tight.optimize(REDUCIBLE).status_code == 200


def test_the_librarys_limits_reach_the_job(tight):
    fitting, too_many = (model("-" * nodes + "x").SerializeToString() for nodes in (20, 21))
    assert "GRAPHLATHE_MAX_NODES" in problem(tight.optimize(too_many), 413, "too-large")
    assert tight.optimize(fitting).status_code == 200


def test_the_cache_can_be_off(tight):
    assert [tight.optimize(REDUCIBLE).headers["x-cache"] for _ in range(2)] == ["miss", "miss"]


def test_the_oldest_results_make_room(tight):
    oldest, *newer = (tight.optimize(with_weights()[0]).json()["id"] for _ in range(3))  # 66 kB each
    eventually(lambda: tight.http.get(f"/jobs/{oldest}").status_code == 404)
    assert "GRAPHLATHE_RESULT_QUOTA" in tight.job(oldest)["detail"]
    assert [tight.job(job_id)["state"] for job_id in newer] == ["succeeded"] * 2


@pytest.mark.parametrize("start", BACK_ENDS)
def test_the_time_limit(start, tmp_path):
    with start(tmp_path, workers=1, job_time_limit=1) as server:
        assert "GRAPHLATHE_JOB_TIME_LIMIT" in problem(server.optimize(endless()), 422, "time-limit")
        assert server.workers() == []


def test_a_full_disk_is_a_clear_error_and_passes(tmp_path):
    (tmp_path / "data").mkdir()
    mount = 'mount -t tmpfs -o size=3m none "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path / "data"]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("this machine lets no process mount a small disk for itself")
    with serve(tmp_path, launcher=on_small_disk) as server:
        too_large_to_store, too_large_to_write_again = bytes(4 << 20), with_weights(rows=2000)[0]
        for body in (too_large_to_store, too_large_to_write_again):
            assert "GRAPHLATHE_DATA_DIR" in problem(server.optimize(body), 507, "disk-full")
        assert server.optimize(with_weights(rows=800)[0]).status_code == 200


@pytest.mark.parametrize(
    ("command", "settings", "cause"),
    [
        ("worker", {}, "GRAPHLATHE_REDIS_URL is not set"),
        ("serve", {"redis_url": "redis://127.0.0.1"}, "GRAPHLATHE_STORAGE_URL"),
        ("worker", {"redis_url": "127.0.0.1", "storage_url": "files"}, "GRAPHLATHE_REDIS_URL cannot be used"),
        ("serve", {"redis_url": "redis://127.0.0.1", "storage_url": "s4://x"}, "GRAPHLATHE_STORAGE_URL cannot be used"),
        ("serve", {"max_queue_length": 0}, "GRAPHLATHE_MAX_QUEUE_LENGTH"),
    ],
)
def test_a_wrong_setting_is_named(command, settings, cause):
    done = subprocess.run([*GRAPHLATHE, command], env=environment_with(settings), capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
