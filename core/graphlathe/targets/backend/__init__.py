"""Running a model in another runtime than onnxruntime. The runtime lives in a host process, so its crash is a verdict.

A host reads one JSON request a line, and answers each with one line. Tensors travel as raw files. `host.py` serves the
runtimes that have a Python package, and needs only that and numpy, so it may run in another environment.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, TypeProto

from graphlathe.ir import Array, dtypes
from graphlathe.ir.declarations import declared_shape
from graphlathe.runtime import Crashed, Feed, RunFailed, alternate

_PATIENCE_SECONDS = 180
_LONGEST_MESSAGE = 300
_SHORTEST_RUN = 1e-6
"""A host's processor clock may be too coarse to see a run at all."""
_PLACES = re.compile(r"'?\S*/\S+\.(onnx|mnn|[ch]pp|rs)\b[':\d]*|^> ?|^\[[\d:]+\] ", re.MULTILINE)
"""Our scratch files and the runtime's own source say nothing to a user."""


def python_host(target: str, loader: Path) -> list[str]:
    """`loader` is a script with the functions `version` and `load`."""
    python = os.environ.get(f"GRAPHLATHE_{target.upper()}_PYTHON", sys.executable)
    return [python, "-P", str(Path(__file__).with_name("host.py")), str(loader), target]


class Backend:
    def __init__(self, name: str, title: str, command: Sequence[str], folder: Path) -> None:
        """Raises `RunFailed` if the runtime is not installed. `folder` is for scratch files."""
        self.name, self.title, self._command, self.folder = name, title, command, folder.absolute()
        self.folder.mkdir()
        self._log, self._keys = self.folder / "log", itertools.count()
        self._process: subprocess.Popen[bytes] | None = None
        self.closed_sessions: list[int] = []
        self.version: str = self.call("version")

    def _start(self) -> subprocess.Popen[bytes]:
        pipe, quiet = subprocess.PIPE, {"RUST_BACKTRACE": "0"}
        try:
            with self._log.open("ab") as log:
                process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | quiet)
        except OSError as error:
            raise RunFailed(f"{self._command[0]} does not start: {error}") from None
        self.close = weakref.finalize(self, _end, process)
        return process

    def call(self, verb: str, **arguments: Any) -> Any:
        self._process = process = self._process or self._start()
        assert process.stdin and process.stdout
        closed, self.closed_sessions = self.closed_sessions, []
        request = {"verb": verb, "closed": closed, "folder": str(self.folder), **arguments}
        logged, start, alarm = (
            self._log.stat().st_size,
            time.monotonic(),
            threading.Timer(_PATIENCE_SECONDS, process.kill),
        )
        alarm.start()
        try:
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
        except (BrokenPipeError, ValueError):
            code, self._process = self.close() or 0, None
            how = f"crashed with {signal.Signals(-code).name if code < 0 else code}"
            how = "did not answer" if time.monotonic() - start >= _PATIENCE_SECONDS else how
            raise Crashed(_shortened(f"{self.title} {how} {self._said_since(logged)}")) from None
        finally:
            alarm.cancel()
        if "error" in reply:
            raise RunFailed(_shortened(reply["error"] or self._said_since(logged) or "it gives no reason"))
        return reply["result"]

    def _said_since(self, offset: int) -> str:
        return self._log.read_bytes()[offset:].decode(errors="replace")

    def open(self, path: Path, graph: GraphProto, threads: int = 1) -> "BackendSession":
        return BackendSession(self, next(self._keys), path.absolute(), graph, threads)


def _end(process: subprocess.Popen[bytes]) -> int:
    """A host that has crashed keeps its exit code."""
    process.kill()
    process.communicate()
    return process.returncode


def _shortened(message: str) -> str:
    """A runtime's message goes from the general to the cause, so its end says most."""
    text = " ".join(_PLACES.sub("", message).split())
    return text if len(text) <= _LONGEST_MESSAGE else f"… {text[-_LONGEST_MESSAGE:].partition(' ')[2]}"


class BackendSession:
    def __init__(self, backend: Backend, key: int, path: Path, graph: GraphProto, threads: int) -> None:
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = [info.name for info in graph.input if info.name not in weights]
        self._outputs = {info.name: info.type for info in graph.output}
        self._backend, self._key = backend, key
        for info in (*graph.input, *graph.output):
            if info.type.tensor_type.elem_type not in dtypes.NATIVE:
                raise RunFailed(f"{info.name!r} is no tensor of plain numbers, and only those can be exchanged with it")
        backend.call("load", key=key, path=str(path), inputs=self.inputs, outputs=list(self._outputs), threads=threads)

    def run(self, values: Feed) -> Feed:
        """The host keeps the feed, for `seconds`."""
        feed = {}
        for index, name in enumerate(self.inputs):
            array, file = np.asarray(values[name]), self._backend.folder / f"input-{index}"
            array.tofile(file)
            feed[name] = {"file": str(file), "type": array.dtype.name, "dims": array.shape}
        described = self._backend.call("run", key=self._key, feed=feed)
        if len(described) != len(self._outputs):
            raise RunFailed(f"it gives {len(described)} outputs instead of {len(self._outputs)}")
        arrays = (np.fromfile(entry["file"], entry["type"]).reshape(entry["dims"]) for entry in described)
        return {name: _as_declared(a, kind) for (name, kind), a in zip(self._outputs.items(), arrays, strict=True)}

    def seconds(self, repeats: int) -> tuple[float, float]:
        """The wall time and the processor time of one run on the latest feed."""
        wall, processor = self._backend.call("time", key=self._key, repeats=repeats)
        return wall, processor

    def race(
        self,
        other: "BackendSession",
        feeds: Sequence[Feed],
        seconds: float,
        least_rounds: int,
        by_processor: bool = False,
    ) -> tuple[list[list[float]], float]:
        sessions, used = (self, other), []
        for session, feed in zip(sessions, feeds, strict=True):
            session.run(feed)

        def timed(index: int, repeats: int) -> float:
            wall, processor = sessions[index].seconds(repeats)
            used.append(processor * repeats)
            return max(processor, _SHORTEST_RUN) if by_processor else wall

        return alternate(timed, seconds, least_rounds), sum(used)

    def __del__(self) -> None:
        self._backend.closed_sessions.append(self._key)


def _as_declared(array: Array, kind: TypeProto) -> Array:
    """Some runtimes have no int64, no float16 or no tensor of fewer than two axes, and their users know that."""
    declared, shape = declared_shape(kind), list(array.shape)
    if declared is not None and len(declared) != len(shape):
        sizes = iter(size for size in shape if size != 1)
        shape = [1 if dim == 1 else next(sizes, 1) for dim in declared]
    with np.errstate(invalid="ignore"):
        typed = array.astype(dtypes.to_numpy(kind.tensor_type.elem_type), copy=False)
    return typed.reshape(shape) if np.prod(shape) == array.size else typed
