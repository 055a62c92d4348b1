"""Running onnxruntime in a child process, so that a crash of it is an error and no more."""

from graphlathe.runtime.child import Settings, alternate, operator_schemas, version, warm_up
from graphlathe.runtime.process import Background, Crashed, RunFailed, call, job_scope, start_early
from graphlathe.runtime.session import Feed, Resident, Session, run_once

__all__ = [
    "Background",
    "Crashed",
    "Feed",
    "Resident",
    "RunFailed",
    "Session",
    "Settings",
    "alternate",
    "call",
    "job_scope",
    "operator_schemas",
    "run_once",
    "start_early",
    "version",
    "warm_up",
]
