"""How long a job will take. Work is counted in the rows that go through all weights once."""

import math
import time
from collections.abc import Callable

import numpy as np

from graphlathe.errors import TooLarge
from graphlathe.ir import Model
from graphlathe.limits import Limits

_ROUNDING = 2500
"""Rounding all weights takes as long as this many rows."""
_TRIALS = 2
_BENCHMARK_SIDE, _BENCHMARK_RUNS = 512, 8
_QUIET_SECONDS = 3


def work_of(*, written: int, seen: int, probed: float, checked: int) -> dict[str, float]:
    """By stage, for so many rows of text to write, to calibrate on, to probe with in all, and to validate with."""
    return {
        "write": 2 * written,
        "survey": _ROUNDING + seen / 2 + 1.5 * probed,
        "sweep": _ROUNDING + 3.5 * seen if seen else 0,
        "check": (1 + 2 * _TRIALS) * checked,
    }


def refuse_if_too_slow(model: Model, work: float, limits: Limits) -> None:
    """The estimate assumes that all runs as fast as a large product does here, so it errs on the low side."""
    tensors = {value.const for graph in model.graphs() for value in graph.initializers if value.const}
    sizes = {tuple(sorted(tensor.shape)): tensor.size for tensor in tensors if len(tensor.shape) == 2}
    # The largest matrix is most likely a table, in which little is computed.
    weights = sum(tensor.size for tensor in tensors if len(tensor.shape) == 2) - max(sizes.values(), default=0)
    if (seconds := work * weights / _multiplications_per_second()) > limits.job_time_limit:
        raise TooLarge(
            f"precision=int4 would take at least {_in_words(seconds)} for this model, and a job may take "
            f"{_in_words(limits.job_time_limit)} (GRAPHLATHE_JOB_TIME_LIMIT); the command line has no limit"
        )


def _multiplications_per_second() -> float:
    square, quickest = np.ones((_BENCHMARK_SIDE,) * 2, np.float32), math.inf
    for _ in range(_BENCHMARK_RUNS):
        start = time.perf_counter()
        np.matmul(square, square.copy())
        quickest = min(quickest, time.perf_counter() - start)
    return _BENCHMARK_SIDE**3 / quickest


def _in_words(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 100 else f"{seconds:.2g} s"


class Schedule:
    """Says what is being done, and how long the rest will take at the pace so far."""

    def __init__(self, work: dict[str, float], progress: Callable[[str], None]) -> None:
        self._work, self._progress, self._start = work, progress, time.monotonic()
        self._done = dict.fromkeys(work, 0.0)

    def tell(self, stage: str, share: float, text: str) -> None:
        """`share` of the stage is done. The earlier stages are over."""
        stages = list(self._work)
        self._done |= dict.fromkeys(stages[: stages.index(stage)], 1.0) | {stage: share}
        done, elapsed = (
            sum(self._work[name] * part for name, part in self._done.items()),
            time.monotonic() - self._start,
        )
        if done and elapsed > _QUIET_SECONDS:
            text += f", about {_in_words(elapsed * (sum(self._work.values()) - done) / done)} left"
        self._progress(text)
