"""A model that is loaded in the child process."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from graphlathe.runtime import child
from graphlathe.runtime.child import Settings
from graphlathe.runtime.process import call, current_child

Feed = dict[str, Any]
T = TypeVar("T")

_keys = itertools.count()
_PATH_SETTINGS = ("custom_op_library", "data_folder", "profile_prefix")


def _absolute(path: str) -> str:
    """The child has a working directory of its own."""
    return str(Path(path).absolute())


class Session:
    def __init__(
        self,
        model: bytes | str,
        settings: Settings,
        size: int = 0,
        seconds: float | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """`model` is a message or a path, and `size` its bytes with all weights. `seconds` limits each run.

        `aliases` gives the model's own name for each input or output that the caller knows by another.
        """
        self._known_as = {own: name for name, own in (aliases or {}).items()}
        paths = {name: _absolute(path) for name in _PATH_SETTINGS if (path := getattr(settings, name))}
        model, settings = _absolute(model) if isinstance(model, str) else model, replace(settings, **paths)  # type: ignore[arg-type]
        self._key, self._model, self._settings, self._size, self._seconds = next(_keys), model, settings, size, seconds
        self._load()

    def _load(self) -> None:
        self._child = current_child()
        self._child.bytes_given += self._size
        self.inputs, self.outputs = self._child.call(child.open_session, self._key, self._model, self._settings)

    def feed_of(self, values: Feed) -> Feed:
        """Of the values, the model takes those that it has inputs for."""
        return {own: values[name] for own in self.inputs if (name := self._known_as.get(own, own)) in values}

    def profile(self, values: Feed, runs: int) -> dict[str, float]:
        return self._child.call(child.profile, self._key, self.feed_of(values), runs)

    def race(
        self, other: "Session", feeds: Sequence[Feed], seconds: float, least_rounds: int, by_processor: bool = False
    ) -> tuple[list[list[float]], float]:
        keys, taken = [self._key, other._key], [self.feed_of(feeds[0]), other.feed_of(feeds[1])]
        return self._child.call(child.race, keys, taken, seconds, least_rounds, by_processor)

    def run(self, values: Feed) -> dict[str, Any]:
        """After a crash, the model is loaded again."""
        if not self._child.is_usable:
            self._load()
        feed = self.feed_of(values)
        results = self._child.call(child.run, self._key, feed, self._seconds)
        self._child.bytes_given += sum(getattr(array, "nbytes", 0) for array in (*feed.values(), *results))
        return {self._known_as.get(own, own): result for own, result in zip(self.outputs, results, strict=True)}

    def __del__(self) -> None:
        if owner := getattr(self, "_child", None):
            owner.closed_sessions.append(self._key)


class Resident:
    """An object that lives in the child process, for work on values that are too large to send back and forth."""

    def __init__(self, kind: Callable[..., Any], *arguments: Any) -> None:
        self._key, self._child = next(_keys), current_child()
        self._child.call(child.settle, self._key, kind, arguments)

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        result: T = self._child.call(child.ask, self._key, method, arguments)
        return result

    def __del__(self) -> None:
        self._child.closed_sessions.append(self._key)


def run_once(model: bytes, feed: Feed) -> list[Any]:
    """Load and run a small model, on one thread."""
    return call(child.run_once, model, feed)
