"""Timing two models against each other, as a user runs them."""

import math
import platform
import re
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil

from graphlathe.ir import Scratch
from graphlathe.report import OpTime, Speed
from graphlathe.runtime import Feed, Session
from graphlathe.targets.backend import Backend, BackendSession
from graphlathe.validation.runnable import Runnable, shapes_of
from graphlathe.validation.runner import Runner

_SECONDS, _LEAST_ROUNDS, _PROFILED_RUNS = 2.0, 9, 2
_QUICK_SECONDS, _QUICK_ROUNDS = 0.1, 5
_SESSION_NOISE = 0.02
"""Two sessions of one model differ by this much, since their memory lies differently. No number of runs removes it."""
_BUSY_CPUS = 0.5

Timed = Session | BackendSession


def _race(sessions: Sequence[Any], feeds: Sequence[Feed], threads: int, runtime: str = "onnxruntime") -> Speed:
    """Runs them in turn after a warm-up. The range holds the median ratio with 95% confidence."""
    start, busy = time.perf_counter(), _busy_seconds()
    rounds, own_seconds = sessions[0].race(sessions[1], feeds, _SECONDS, _LEAST_ROUNDS)
    elapsed = time.perf_counter() - start
    others = (_busy_seconds() - busy - own_seconds) / elapsed
    ratios = sorted(first / second for first, second in rounds)
    outside = max(0, math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios))) / 2))
    low, high = ratios[outside] * (1 - _SESSION_NOISE), ratios[-1 - outside] * (1 + _SESSION_NOISE)
    verdict: Literal["faster", "slower", "tie"] = "faster" if low > 1 else "slower" if high < 1 else "tie"
    spare = (psutil.cpu_count() or 1) - threads  # the busy time is the whole machine's too
    is_disturbed = others > max(_BUSY_CPUS, spare / 2) or (threads == 1 and own_seconds < 0.85 * elapsed)
    return Speed(
        before_ms=statistics.median(first for first, _ in rounds) * 1000,
        after_ms=statistics.median(second for _, second in rounds) * 1000,
        speedup=statistics.median(ratios),
        speedup_range=(low, high),
        verdict=verdict,
        runtime=runtime,
        threads=threads,
        cpu=_cpu_name(),
        shapes=shapes_of(feeds[0]),
        warning=f"other work kept {max(others, 0):.1f} CPUs busy meanwhile, so these times are less sure"
        if is_disturbed
        else None,
    )


def opened(file: Runnable, threads: int, backend: Backend | None) -> Timed:
    """In the backend's runtime, or else in onnxruntime."""
    return backend.open(file.path, file.proto.graph, threads) if backend else file.open_for_timing(threads)


def race(before: Runner, after: Runner, feed: Feed, threads: int, backend: Backend | None = None) -> Speed:
    sessions = [opened(runner.parts[0], threads, backend) for runner in (before, after)]
    feeds = [before.adapted(feed), after.adapted(feed)]
    return _race(sessions, feeds, threads, backend.name if backend else "onnxruntime")


def speedup(before: Runner, after: Runner, feed: Feed, threads: int, backend: Backend | None) -> float:
    """For choosing between two models."""
    sessions = [opened(runner.parts[0], threads, backend) for runner in (before, after)]
    return _ratio(sessions, [before.adapted(feed), after.adapted(feed)], threads, _SECONDS, _LEAST_ROUNDS)


def quick_speedup(before: Timed, after: Timed, feed: Feed, threads: int) -> float:
    return _ratio([before, after], [feed, feed], threads, _QUICK_SECONDS, _QUICK_ROUNDS)


def _ratio(sessions: Sequence[Any], feeds: Sequence[Feed], threads: int, seconds: float, least_rounds: int) -> float:
    """One thread is timed by the processor's clock, which other work disturbs less."""
    rounds, _ = sessions[0].race(sessions[1], feeds, seconds, least_rounds, threads == 1)
    return float(statistics.median(first / second for first, second in rounds))


def measure(before: Runner, after: Runner, feed: Feed, threads: int, scratch: Scratch) -> Speed:
    """A race, and the time by op type. The types are those that onnxruntime runs after its own optimizer."""
    sessions = [runner.parts[0].open_for_timing(threads, scratch.new_file()) for runner in (before, after)]
    feeds = [before.adapted(feed), after.adapted(feed)]
    old, new = (session.profile(own, _PROFILED_RUNS) for session, own in zip(sessions, feeds, strict=True))
    speed = _race(sessions, feeds, threads)
    ops = sorted(old | new, key=lambda op: -max(old.get(op, 0), new.get(op, 0)))
    speed.op_types = {op: OpTime(before_ms=old.get(op, 0), after_ms=new.get(op, 0)) for op in ops}
    return speed


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0))


def _cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
