"""A model that is loaded in the child process."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphlathe.runtime import child
from graphlathe.runtime.child import Settings
from graphlathe.runtime.process import call, current_child

Feed = dict[str, Any]

_keys = itertools.count()
_PATH_SETTINGS = ("custom_op_library", "data_folder", "profile_prefix")


def _absolute(path: str) -> str:
    """The child has a working directory of its own."""
    return str(Path(path).absolute())


class Session:
    def __init__(self, model: bytes | str, settings: Settings, size: int = 0, seconds: float | None = None) -> None:
        """`model` is a message or a path, and `size` its bytes with all weights. `seconds` limits each run."""
        paths = {name: _absolute(path) for name in _PATH_SETTINGS if (path := getattr(settings, name))}
        model, settings = _absolute(model) if isinstance(model, str) else model, replace(settings, **paths)  # type: ignore[arg-type]
        self._key, self._model, self._settings, self._size, self._seconds = next(_keys), model, settings, size, seconds
        self._load()

    def _load(self) -> None:
        self._child = current_child()
        self._child.bytes_given += self._size
        self.inputs, self.outputs = self._child.call(child.open_session, self._key, self._model, self._settings)

    def adapted(self, values: Feed) -> Feed:
        """The values as the model takes them when it is timed."""
        return values

    def feed_of(self, values: Feed) -> Feed:
        """Of the values, the model takes those that it has inputs for."""
        return {name: values[name] for name in self.inputs if name in values}

    def profile(self, values: Feed, runs: int) -> dict[str, float]:
        return self._child.call(child.profile, self._key, self.feed_of(self.adapted(values)), runs)

    def race(
        self, other: "Session", values: Feed, seconds: float, least_rounds: int
    ) -> tuple[list[list[float]], float]:
        keys, feeds = [self._key, other._key], [each.feed_of(each.adapted(values)) for each in (self, other)]
        return self._child.call(child.race, keys, feeds, seconds, least_rounds)

    def run(self, values: Feed) -> dict[str, Any]:
        """After a crash, the model is loaded again."""
        if not self._child.is_usable:
            self._load()
        feed = self.feed_of(values)
        results = self._child.call(child.run, self._key, feed, self._seconds)
        self._child.bytes_given += sum(getattr(array, "nbytes", 0) for array in (*feed.values(), *results))
        return dict(zip(self.outputs, results, strict=True))

    def __del__(self) -> None:
        if owner := getattr(self, "_child", None):
            owner.closed_sessions.append(self._key)


def run_once(model: bytes, feed: Feed) -> list[Any]:
    """Load and run a small model, on one thread."""
    return call(child.run_once, model, feed)
