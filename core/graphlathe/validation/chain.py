"""Models that run one after the other, under the names of the model that joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from onnx import ModelProto

from graphlathe.formats.skeleton import Skeleton
from graphlathe.runtime import Feed, Session
from graphlathe.validation.runnable import Runnable


@dataclass(frozen=True)
class Link:
    model: Runnable
    inputs: Mapping[str, str]
    """For each of its inputs, the value of the joined model that it gets."""
    values: Mapping[str, str]
    """For each value of the joined model that it makes, its own name."""


class Chain(Runnable):
    """The file is the joined model, unoptimized. It is checked and timed, but all answers come from the links."""

    def __init__(self, joined: Skeleton, links: Sequence[Link]) -> None:
        super().__init__(joined, links[0].model.library)
        self.links = links
        self.noise_sources = {name for link in links for name in link.model.noise_sources}

    def open(
        self,
        *,
        seed_by_name: bool = True,
        extra: Sequence[str] = (),
        proto: ModelProto | None = None,
        optimize: bool = False,
    ) -> Session:
        passed_on = [name for link in self.links for name in link.inputs.values()]
        wanted = {*extra, *passed_on, *(info.name for info in self.proto.graph.output)}
        steps = []
        for link in self.links:
            values = {name: own for name, own in link.values.items() if name in wanted}
            session = link.model.open(seed_by_name=seed_by_name, extra=list(values.values()), optimize=optimize)
            steps.append((session, link.inputs, values))
        # A change of opset may have made values that neither original has.
        known = {name for link in self.links for name in (*link.values, *link.inputs.values())}
        if others := [name for name in extra if name not in known]:
            session = super().open(seed_by_name=seed_by_name, extra=others, optimize=optimize)
            inputs = {info.name: info.name for info in self.proto.graph.input}
            steps.append((session, inputs, {name: name for name in others}))
        return cast("Session", _InTurn(steps))


@dataclass(frozen=True)
class _InTurn:
    steps: Sequence[tuple[Session, Mapping[str, str], Mapping[str, str]]]

    def run(self, values: Feed) -> Feed:
        values = dict(values)
        for session, inputs, made in self.steps:
            results = session.run({own: values[name] for own, name in inputs.items() if name in values})
            values |= {name: results[own] for name, own in made.items()}
        return values
