"""Making a result look like its original, so that both take the same inputs and give the same outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphlathe.runtime import Feed, Session


class Adapter:
    def to_model(self, values: Feed) -> Feed:
        return values

    def from_model(self, values: Feed) -> Feed:
        return values


class Renamed(Adapter):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names, self.originals = names, {new: old for old, new in names.items()}

    def to_model(self, values: Feed) -> Feed:
        hidden = self.originals.keys() - self.names.keys()
        return {self.names.get(name, name): value for name, value in values.items() if name not in hidden}

    def from_model(self, values: Feed) -> Feed:
        return {self.originals.get(name, name): value for name, value in values.items()}


class AdaptedSession(Session):
    def __init__(self, adapters: Sequence[Adapter], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._adapters = adapters

    def feed_of(self, values: Feed) -> Feed:
        for adapter in self._adapters:
            values = adapter.to_model(values)
        return super().feed_of(values)

    def run(self, values: Feed) -> dict[str, Any]:
        results = super().run(values)
        for adapter in reversed(self._adapters):
            results = adapter.from_model(results)
        return results
