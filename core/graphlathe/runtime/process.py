"""The child process, as its parent sees it. Each thread has its own, which starts when it is first needed."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from graphlathe.runtime import child

T = TypeVar("T")

_START = f"from {child.__name__} import main; main()"
_MOST_IDLE_BYTES = 1 << 26
"""A child that was given more than this is not kept for the next job, so that its memory goes back."""


class RunFailed(Exception):
    """onnxruntime could not load or run a model."""


class Crashed(RunFailed):
    """Its process died in the attempt."""


class Child:
    def __init__(self, may_fork: bool) -> None:
        self.parent, self.is_forked = os.getpid(), may_fork and sys.platform == "linux"
        self.closed_sessions: list[int] = []
        self.bytes_given, self._lock, self._unread = 0, threading.Lock(), 0
        self._popen: subprocess.Popen[bytes] | None = None
        pid, self._requests, self._replies = self._fork() if self.is_forked else self._spawn()
        self._pid = pid
        self.end = weakref.finalize(self, _end, self.parent, pid, self._popen, (self._requests, self._replies))
        """Kills the process if it still lives, and returns its exit code."""

    def _fork(self) -> tuple[int, IO[bytes], IO[bytes]]:
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        # Our other threads only wait or draw progress, and hold no lock that the child takes.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        for unused in (theirs_in, theirs_out) if pid else (ours_in, ours_out):
            os.close(unused)
        if not pid:
            try:
                child.serve(os.fdopen(theirs_in, "rb"), os.fdopen(theirs_out, "wb"), self.parent)
            finally:
                os._exit(0)
        return pid, os.fdopen(ours_out, "wb"), os.fdopen(ours_in, "rb")

    def _spawn(self) -> tuple[int, IO[bytes], IO[bytes]]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command = [sys.executable, "-P", "-c", _START]
        self._popen = popen = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        assert popen.stdin and popen.stdout
        return popen.pid, popen.stdin, popen.stdout

    def kill(self) -> None:
        """Whoever is waiting for it sees a crash."""
        if self.end.alive:
            os.kill(self._pid, signal.SIGKILL)

    @property
    def is_usable(self) -> bool:
        return self.parent == os.getpid() and self.end.alive and (self._popen is None or self._popen.poll() is None)

    def tell(self, function: Callable[..., object], *arguments: Any) -> None:
        """Starts a call, whose reply the next one passes over."""
        closed, self.closed_sessions = self.closed_sessions, []
        pickle.dump((closed, function, arguments), self._requests, pickle.HIGHEST_PROTOCOL)
        self._requests.flush()
        self._unread += 1

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        result: T
        try:
            with self._lock:
                self.tell(function, *arguments)
                while self._unread:
                    (result, error), self._unread = pickle.load(self._replies), self._unread - 1
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):  # another thread may have closed the pipes
            code = self.end() or 0
            raise Crashed(f"onnxruntime crashed with {signal.Signals(-code).name if code < 0 else code}") from None
        except BaseException:
            self.end()
            raise
        if error is not None:
            raise RunFailed(" ".join(error.rpartition("Status Message:")[2].split())[:600])
        return result


def _end(parent: int, pid: int, popen: subprocess.Popen[bytes] | None, pipes: tuple[IO[bytes], ...]) -> int:
    if parent != os.getpid():  # a fork of the parent does not own the child
        return 0
    if popen:
        popen.kill()
        code = popen.wait()
    else:
        os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    for pipe in pipes:
        with suppress(OSError):
            pipe.close()
    return code


class _PerThread(threading.local):
    child: Child | None = None
    may_fork = False
    background: "Background | None" = None
    """The work that this thread has started."""
    stop: threading.Event | None = None
    """In the thread of such work: set once nobody waits for it."""


_thread = _PerThread()


class _Abandoned(Exception):
    """Ends background work whose job is over."""


class Background:
    """Work that mostly waits for the child, done in a thread while this one goes on."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._stop, self._error, self._child = threading.Event(), list[BaseException](), current_child()
        self._worker = threading.Thread(target=self._do, args=(work,), daemon=True)
        _thread.background = self
        self._worker.start()

    def _do(self, work: Callable[[], None]) -> None:
        _thread.child, _thread.stop = self._child, self._stop
        try:
            work()
        except BaseException as error:
            self._error.append(error)

    def wait(self) -> None:
        self._worker.join()
        for error in self._error:
            raise error

    def abandon(self) -> None:
        if self._worker.is_alive():
            self._stop.set()
            self._child.kill()
            self._worker.join()
            self._child.end()


def start_early() -> None:
    """Lets the child import onnxruntime while this process, which must be Graphlathe's own, imports all else."""
    _thread.child = Child(may_fork=True)
    _thread.child.tell(child.get_ready)


def current_child() -> Child:
    if _thread.stop and _thread.stop.is_set():
        raise _Abandoned
    if _thread.child is None or not _thread.child.is_usable:
        _thread.child = Child(_thread.may_fork)
    return _thread.child


def call(function: Callable[..., T], *arguments: Any) -> T:
    """Call a module's function in the child. Whatever goes wrong there is a `RunFailed` here."""
    return current_child().call(function, *arguments)


@contextmanager
def job_scope(*, may_fork: bool) -> Iterator[None]:
    """Forking takes a millisecond, but is safe only in a process whose threads we know. Anywhere else the child is a
    fresh interpreter, which takes a fifth of a second, and so is kept for the thread's next job."""
    _thread.may_fork = may_fork
    try:
        yield
    finally:
        if _thread.background:
            _thread.background.abandon()
        _thread.may_fork, _thread.background = False, None
        if (used := _thread.child) and (used.is_forked or used.bytes_given > _MOST_IDLE_BYTES):
            used.end()
