"""The process in which a runtime's Python package runs: `host.py LOADER TARGET`. It imports nothing of Graphlathe."""

import ctypes
import json
import os
import runpy
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

_PR_SET_PDEATHSIG = 1


class Host:
    def __init__(self, loader: str, target: str) -> None:
        self.loader, self.target = runpy.run_path(loader), target
        self.runs: dict[int, Any] = {}
        self.feeds: dict[int, dict[str, Any]] = {}

    def version(self) -> str:
        return str(self.loader["version"](self.target))

    def load(self, key: int, path: str, inputs: list[str], outputs: list[str], threads: int) -> None:
        self.runs[key] = self.loader["load"](path, inputs, outputs, threads)

    def run(self, key: int, feed: dict[str, Any]) -> list[dict[str, Any]]:
        self.feeds[key] = {name: np.fromfile(e["file"], e["type"]).reshape(e["dims"]) for name, e in feed.items()}
        described = []
        for index, array in enumerate(map(np.asarray, self.runs[key](self.feeds[key]))):
            array.tofile(file := Path(f"output-{index}").absolute())
            described.append({"file": str(file), "type": array.dtype.name, "dims": array.shape})
        return described

    def time(self, key: int, repeats: int) -> tuple[float, float]:
        wall, processor = time.perf_counter(), time.process_time()
        for _ in range(repeats):
            self.runs[key](self.feeds[key])
        return (time.perf_counter() - wall) / repeats, (time.process_time() - processor) / repeats


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main(loader: str, target: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, but the parent decides what stops
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    if sys.platform == "linux":  # that thread cannot run while a runtime holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # runtimes print as they please
    host = Host(loader, target)
    for request in map(json.loads, sys.stdin):
        os.chdir(request.pop("folder"))
        for key in request.pop("closed"):
            host.runs.pop(key, None)
            host.feeds.pop(key, None)
        try:
            reply = {"result": getattr(host, request.pop("verb"))(**request)}
        except Exception as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
