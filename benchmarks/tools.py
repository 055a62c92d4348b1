"""The optimizers, and what one run of each costs. Only the standard library: a child's peak includes its parent's."""

import http.client
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

GRAPHLATHE = Path(sys.executable).with_name("graphlathe")
REHEARSAL = Path(__file__).parents[1] / "examples" / "classifier.onnx"
MOST_RUNS, ENOUGH_SECONDS = 5, 6
"""The best of this many runs counts. A slow tool gets fewer."""


class Tool(NamedTuple):
    imports: str
    call: str
    """Python that turns the file `source` into the file `target`."""
    flags: str | None = None
    """For Graphlathe, whose whole process is its command."""


def _graphlathe(flags):
    call = f"main(['optimize', source, target, *{flags.split()}], standalone_mode=False)"
    return Tool("import graphlathe.pipeline; from graphlathe_service.cli import main", call, flags)


TOOLS = {
    "graphlathe": _graphlathe("--validation off"),
    "validated": _graphlathe("--validation auto"),
    "opset-23": _graphlathe("--opset 23"),
    "onnxsim": Tool("import onnx, onnxsim", "onnx.save(onnxsim.simplify(onnx.load(source))[0], target)"),
    "onnxslim": Tool("import onnx, onnxslim", "onnx.save(onnxslim.slim(onnx.load(source)), target)"),
    "onnxscript": Tool(
        "import onnx_ir, onnxscript.optimizer",
        "onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(source)), target)",
    ),
    "ort-basic": Tool(
        "import onnxruntime as r",
        "o = r.SessionOptions(); o.graph_optimization_level = r.GraphOptimizationLevel.ORT_ENABLE_BASIC; "
        "o.optimized_model_filepath = target; r.InferenceSession(source, o)",
    ),
    "copy": Tool("import shutil", "shutil.copyfile(source, target)"),
}

_WARM = """
import os, resource, sys, time
{imports}
def run(source, target):
    {call}
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
rehearsal, source, target = sys.argv[1:]
run(rehearsal, target)  # for what a tool imports late
idle, seconds, growth = peak(), [], None
while len(seconds) < {most_runs} and sum(seconds) < {enough_seconds}:
    os.remove(target)
    start = time.perf_counter()
    run(source, target)
    seconds.append(time.perf_counter() - start)
    growth = peak() - idle if growth is None else growth
print(min(seconds), growth)
"""


class Failed(Exception):
    """A tool gave no result."""


def run_process(command):
    """Its seconds, peak megabytes and last line of output."""
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        log = errors if status else out
        log.seek(0)
        last_line = log.read().strip().rpartition("\n")[2]
    if status:
        raise Failed(last_line[:200])
    return seconds, usage.ru_maxrss / 1024, last_line


def best_of(run, source, target):
    """`run` returns its seconds first. Each time, the source is in the page cache and the target is not there yet."""
    results = []
    while len(results) < MOST_RUNS and sum(seconds for seconds, *_ in results) < ENOUGH_SECONDS:
        target.unlink(missing_ok=True)
        read_through(source)
        results.append(run())
    return min(results)


def read_through(path):
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def as_process(tool, source, target):
    if tool.flags:
        command = [GRAPHLATHE, "optimize", source, target, *tool.flags.split()]
    else:
        script = f"import sys; {tool.imports}; source, target = sys.argv[1:]; {tool.call}"
        command = [sys.executable, "-c", script, source, target]
    seconds, peak, _ = best_of(lambda: run_process(command), source, target)
    return {"seconds": seconds, "peak_mb": peak}


def warm(tool, source, target):
    """With imports left out: the time, and how far memory grows."""
    script = _WARM.format(imports=tool.imports, call=tool.call, most_runs=MOST_RUNS, enough_seconds=ENOUGH_SECONDS)
    read_through(source)
    seconds, growth = run_process([sys.executable, "-c", script, REHEARSAL, source, target])[2].split()
    return {"warm_seconds": float(seconds), "warm_mb": float(growth)}


@contextmanager
def server(folder):
    """Gives the port of a Graphlathe service without a cache."""
    log, settings = folder / "server.log", {"GRAPHLATHE_CACHE": "false", "GRAPHLATHE_DATA_DIR": str(folder / "jobs")}
    command = [GRAPHLATHE, "serve", "--port", "0"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | settings) as process,
    ):
        try:
            while not (found := re.search(r"running on http://[\d.]+:(\d+)", log.read_text())):
                if process.poll() is not None:
                    raise Failed(log.read_text())
                time.sleep(0.1)
            yield int(found[1])
        finally:
            process.terminate()


def round_trip(port, source, target):
    """From the first byte of the upload to the last of the download, with validation off."""

    def run():
        start, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port, blocksize=1 << 20)
        headers = {"Accept": "application/octet-stream", "Content-Length": source.stat().st_size}
        with source.open("rb") as upload, target.open("wb") as download:
            connection.request("POST", "/optimize?validation=off", upload, headers)
            reply = connection.getresponse()
            if reply.status != 200:
                raise Failed(reply.read().decode())
            shutil.copyfileobj(reply, download, 1 << 20)
        seconds = time.perf_counter() - start
        connection.request("DELETE", re.search(r"/jobs/\w+", reply.headers["Link"])[0])
        connection.getresponse().read()
        return (seconds,)

    return {"seconds": best_of(run, source, target)[0]}
