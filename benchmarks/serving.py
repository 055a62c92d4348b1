"""The service under load, with a model over protobuf's limit, and through S3. Each starts its servers on loopback.

python benchmarks/serving.py load | large | s3

`s3` needs `minio` on the PATH. moto, which the tests use, reads a whole object for each range of it.
"""

import os
import random
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import onnx
import psutil
import s3fs

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from graphs import assert_equivalent, model, parse  # noqa: E402
from service.cluster import cluster, free_port, s3_environment  # noqa: E402
from service.harness import AS_MODEL, running, serve  # noqa: E402

CLIENTS, REQUESTS = 32, 1000


@contextmanager
def sampled(measure, every):
    samples, done = [], threading.Event()

    def keep_measuring():
        while not done.wait(every):
            samples.append(measure())

    thread = threading.Thread(target=keep_measuring)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def private_megabytes(process):
    with suppress(psutil.NoSuchProcess):
        memory = process.memory_info()
        return (memory.rss - memory.shared) / 1e6
    return 0


def load(folder):
    def ask(index):
        rng = random.Random(index)
        proto = model(f"Tanh(Identity(x) @ rand(3, 400) * {rng.randrange(300)}.0)")
        data = proto.SerializeToString()
        route, body, status = rng.choice(
            [("/optimize", data, 200)] * 5
            + [("/inspect", data, 200), ("/optimize", data[:999], 422), ("/optimize", rng.randbytes(999), 422)]
            + [("/optimize?levle=1", data, 422), ("/split?parts=nothing", data, 422)]
        )
        reply = server.http.post(route, content=body, headers=AS_MODEL)
        if reply.status_code == 429:
            time.sleep(min(int(reply.headers["retry-after"]), 1))
            return "429"
        if reply.status_code == status == 200 and route == "/optimize":
            assert_equivalent(proto, onnx.load_from_string(reply.content))
        return f"right {status}" if reply.status_code == status else f"WRONG {reply.status_code}"

    def probe():
        start = time.perf_counter()
        prober.get("/healthz").raise_for_status()
        return (time.perf_counter() - start) * 1000, private_megabytes(server.process)

    with (
        serve(folder, max_queue_length=24) as server,
        httpx.Client(base_url=server.http.base_url, trust_env=False) as prober,
        sampled(probe, 0.02) as samples,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        start = time.perf_counter()
        answers = Counter(clients.map(ask, range(REQUESTS)))
        print(f"{REQUESTS} requests from {CLIENTS} clients in {time.perf_counter() - start:.0f} s: {dict(answers)}")
    latencies, memory = zip(*samples, strict=True)
    print(f"/healthz: 99th percentile {statistics.quantiles(latencies, n=100)[-1]:.0f} ms over {len(latencies)} probes")
    print(
        "HTTP process, private MB after each quarter:", [round(memory[len(memory) * k // 4 - 1]) for k in (1, 2, 3, 4)]
    )


def write_large_model(folder, layers, width=8192):
    """Returns the model, whose weights are in the folder."""
    nodes = " ".join(f"t{k} = Transpose(w{k}) m{k} = MatMul(v{k}, t{k}) v{k + 1} = Tanh(m{k})" for k in range(layers))
    proto = parse(f"(float[N,2,{width}] v0) => (float[N,2,{width}] v{layers}) {{ {nodes} }}")
    with (folder / "weights").open("wb") as file:
        for k in range(layers):
            tensor = proto.graph.initializer.add(name=f"w{k}", data_type=1, dims=[width, width], data_location=1)
            for key, value in {"location": "weights", "offset": file.tell(), "length": 4 * width**2}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(((np.random.default_rng(k).random((width, width), np.float32) - 0.5) / 30).data)
    return proto


def large(folder):
    proto = write_large_model(folder, 12)
    with (
        serve(folder) as server,
        (folder / "weights").open("rb") as weights,
        sampled(lambda: max(map(private_megabytes, server.workers()), default=0), 0.02) as samples,
    ):
        report = server.optimize(files={"model": proto.SerializeToString(), "data": ("weights", weights)}).json()
        with server.http.stream("GET", report["files"][1]["url"]) as reply:
            received = sum(map(len, reply.iter_bytes(1 << 20)))
    print(f"{report['before']['bytes']:,} bytes up and {received:,} down; validation {report['validation']['status']}")
    print(f"{report['before']['ops']} -> {report['after']['ops']} ops")
    print(f"the worker peaked at {max(samples):.0f} MB of private memory")


def s3(folder):
    proto, port = write_large_model(folder, 32, 4096), free_port()
    os.environ |= s3_environment(port) | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_ROOT_USER": "test"}
    os.environ |= dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "MINIO_ROOT_PASSWORD"), "benchmark")
    minio = ["minio", "server", "--address", f"127.0.0.1:{port}", str(folder / "objects")]

    def family(process):
        with suppress(psutil.NoSuchProcess):
            return sum(each.memory_full_info().pss / 1e6 for each in (process, *process.children(recursive=True)))
        return 0

    with running(minio, folder / "s3.log") as (_, says):
        says("API: ")
        s3fs.S3FileSystem().mkdir("models")
        with (
            cluster(folder, workers=1, replicas=1, storage_url="s3://models") as service,
            (folder / "weights").open("rb") as weights,
            sampled(lambda: (family(service.process), family(service.worker_commands[0])), 0.05) as samples,
        ):
            service.http.timeout = None
            files = {"model": proto.SerializeToString(), "data": ("weights", weights)}
            reply = service.optimize(files=files, validation="off")
            assert reply.is_success, reply.text
            report = reply.json()
            with service.http.stream("GET", report["files"][-1]["url"]) as reply:
                received = sum(map(len, reply.iter_bytes(1 << 20)))
    web, worker = map(max, zip(*samples, strict=True))
    print(f"{report['before']['bytes']:,} bytes up and {received:,} down")
    print(f"the web process peaked at {web:.0f} MB, and all processes of the worker together at {worker:.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        {"load": load, "large": large, "s3": s3}[sys.argv[1]](Path(name))
