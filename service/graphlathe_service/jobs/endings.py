"""What a client is told when a job did not come to its own end."""

import signal

from graphlathe_service.jobs.job import MAX_ATTEMPTS, JobFolder
from graphlathe_service.problems import Problem
from graphlathe_service.settings import Settings, variable

DELETED = Problem.of("cancelled", "the job was deleted before it ended")
ABANDONED = Problem.of("cancelled", "the client left before the job ended; send 'Prefer: respond-async' to leave early")
GIVEN_UP = Problem.of("unavailable", f"the job was interrupted {MAX_ATTEMPTS} times; the workers' logs may say why")

_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}


def over_time(seconds: float, folder: JobFolder) -> Problem:
    return _over_limit("time-limit", f"{seconds:g} s", "job_time_limit", folder)


def over_memory(settings: Settings, folder: JobFolder) -> Problem:
    return _over_limit("memory-limit", settings.job_memory_limit.human_readable(), "job_memory_limit", folder)


def sudden_end(exit_code: int, folder: JobFolder) -> Problem:
    if -exit_code in _CRASHES:
        return Problem.of(
            "worker-crashed", f"the worker crashed with {signal.Signals(-exit_code).name} {_when(folder)}"
        )
    if -exit_code == signal.SIGKILL:
        return Problem.of("unavailable", f"the worker was killed {_when(folder)}; the machine may be out of memory")
    return Problem.of("unavailable", f"the worker ended with code {exit_code} {_when(folder)}")


def _over_limit(kind: str, limit: str, setting: str, folder: JobFolder) -> Problem:
    return Problem.of(kind, f"the job took more than {limit} ({variable(setting)}) {_when(folder)}")


def _when(folder: JobFolder) -> str:
    return f"at the stage {stage!r}" if (stage := folder.progress()) else "while starting"
