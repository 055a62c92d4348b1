"""What runs in the child process. It imports onnxruntime late, since a parent may never need that."""

import json
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from typing import IO, Any

from graphlathe.cpus import usable_cpus

_SECONDS_BETWEEN_PARENT_CHECKS = 0.1
_SHORTEST_TIMING = 0.002
_SMALLEST_MODEL = '<ir_version: 8, opset_import: ["" : 17]> g (float x) => (float y) { y = Neg(x) }'
_sessions: dict[int, Any] = {}


@dataclass(frozen=True)
class Settings:
    """By default, a session computes a model exactly as it is written, in as little memory as it can."""

    optimize: bool = False
    """Whether onnxruntime's own optimizer is on, as it is for a user who sets nothing."""
    prepack: bool = False
    """Whether onnxruntime may copy the weights into its own layout."""
    threads: int = 0
    data_folder: str | None = None
    custom_op_library: str | None = None
    profile_prefix: str | None = None
    """If set, the session records a profile there until `profile` ends it."""


def serve(requests: IO[bytes], replies: IO[bytes], parent: int) -> None:
    """Answer calls until the parent leaves."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, but the parent decides what stops
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    while True:
        try:
            closed, function, arguments = pickle.load(requests)
        except EOFError:
            return
        for key in closed:
            _sessions.pop(key, None)
        try:
            reply = pickle.dumps((function(*arguments), None), pickle.HIGHEST_PROTOCOL)
        except Exception as error:  # onnxruntime's errors share no other base class
            reply = pickle.dumps((None, str(error) or type(error).__name__))
        replies.write(reply)
        replies.flush()
        del arguments, reply


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_PARENT_CHECKS)
    os._exit(1)


def _from_its_folder(path: str) -> str:
    """onnxruntime takes no path that is not UTF-8, and only a folder of the user's can make one so."""
    folder, name = os.path.split(path)
    os.chdir(folder)
    return name


def load(model: bytes | str, settings: Settings) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Left to itself, onnxruntime starts a thread for each core of the machine, whatever the container may use.
    allowed = 0 if (cpus := usable_cpus()) == os.cpu_count() else cpus
    options.log_severity_level, options.intra_op_num_threads = 4, settings.threads or allowed
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not settings.optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The default order transposes every weight before it uses the first.
        options.execution_order, options.enable_mem_pattern = onnxruntime.ExecutionOrder.PRIORITY_BASED, False
    if not settings.prepack:
        options.add_session_config_entry("session.disable_prepacking", "1")
    if settings.profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, _from_its_folder(settings.profile_prefix)
    if settings.data_folder:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.fsencode(settings.data_folder)
        )
    if settings.custom_op_library:
        options.register_custom_ops_library(os.fsencode(settings.custom_op_library))
    options.add_session_config_entry("session.load_model_format", "ONNX")  # whatever the file's name ends in
    model = _from_its_folder(model) if isinstance(model, str) else model
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def open_session(key: int, model: bytes | str, settings: Settings) -> tuple[list[str], list[str]]:
    """Returns the names of the inputs and of the outputs."""
    session = _sessions[key] = load(model, settings)
    inputs = (*session.get_inputs(), *session.get_overridable_initializers())
    return [entry.name for entry in inputs], [entry.name for entry in session.get_outputs()]


def settle(key: int, kind: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    _sessions[key] = kind(*arguments)


def ask(key: int, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return method(_sessions[key], *arguments)


def run(key: int, feed: dict[str, Any], seconds: float | None) -> list[Any]:
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    alarm = threading.Timer(seconds or 0, setattr, (options, "terminate", True))
    if seconds:
        alarm.start()
    try:
        return list(_sessions[key].run(None, feed, options))
    finally:
        alarm.cancel()


def profile(key: int, feed: dict[str, Any], runs: int) -> dict[str, float]:
    """The milliseconds that a run spends in each op type. The first run only warms up."""
    for _ in range(runs + 1):
        _sessions[key].run(None, feed)
    with open(_sessions[key].end_profiling(), "rb") as file:  # noqa: PTH123
        events = json.load(file)
    warm = next(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    times: dict[str, float] = {}
    for event in events:
        op = event.get("args", {}).get("op_name")
        if op and event["cat"] == "Node" and event["ts"] >= warm and op not in ("If", "Loop", "Scan"):
            times[op] = times.get(op, 0) + event["dur"] / 1000 / runs
    return times


def race(
    keys: list[int], feeds: list[dict[str, Any]], seconds: float, least_rounds: int, by_processor: bool
) -> tuple[list[list[float]], float]:
    """For each round, the seconds of one run of each session. Also the processor time that all rounds took."""
    clock = time.process_time if by_processor else time.perf_counter

    def timed(index: int, repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            _sessions[keys[index]].run(None, feeds[index])
        return (clock() - start) / repeats

    used = time.process_time()
    return alternate(timed, seconds, least_rounds), time.process_time() - used


def alternate(timed: Callable[[int, int], float], seconds: float, least_rounds: int) -> list[list[float]]:
    """`timed` takes which of two models to run and how often, and gives the seconds of one run."""
    quickest = min(timed(index, 1) for index in (0, 1, 0, 1))
    repeats, deadline = max(1, int(_SHORTEST_TIMING / quickest)), time.perf_counter() + seconds
    rounds: list[list[float]] = []
    while len(rounds) < least_rounds or time.perf_counter() < deadline:
        order = (1, 0) if len(rounds) % 2 else (0, 1)  # so that neither always finds the other's caches
        times = {index: timed(index, repeats) for index in order}
        rounds.append([times[0], times[1]])
    return rounds


def run_once(model: bytes, feed: dict[str, Any]) -> list[Any]:
    return list(load(model, Settings(threads=1)).run(None, feed))


def get_ready() -> None:
    """What the first validation would otherwise wait for."""
    import onnx.parser

    warm_up(model := onnx.parser.parse_model(_SMALLEST_MODEL).SerializeToString())
    onnx.checker.check_model(model, full_check=True)


def warm_up(model: bytes) -> None:
    """Fill onnxruntime's registries in this very process, so that children forked from it need not."""
    load(model, Settings(threads=1))


@cache
def version() -> str:
    try:
        return metadata.version("onnxruntime")
    except metadata.PackageNotFoundError:  # another build, such as onnxruntime-gpu
        return str(import_module("onnxruntime").__version__)


def operator_schemas() -> list[Any]:
    return list(import_module("onnxruntime.capi._pybind_state").get_all_operator_schema())


def main() -> None:
    serve(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"), os.getppid())
