"""The one way in which validation runs a model: with its seeds, its state, its parts and its adapters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from graphlathe.contract import Adapter, Run
from graphlathe.runtime import Feed, RunFailed, Session
from graphlathe.validation.runnable import Runnable

Values = dict[str, Any]


class Loaded(Protocol):
    """A model in some runtime."""

    def run(self, values: Feed) -> Values: ...


Open = Callable[[Runnable], Loaded]

MOST_STEPS = 3
_VALUES_AT_ONCE = 400


class Steps(list[Any]):
    """What one output of a stateful model gives, step by step."""


@dataclass(frozen=True)
class Trial:
    """Inputs that the original accepts, and what it makes of them."""

    feed: Feed
    values: Values
    origin: str | None = None
    """The name of the sample, or None if the inputs were made up."""
    steps: int = 1
    later: Sequence[Feed] = ()
    """For a decoder: the inputs besides the cache that change on each step after the first."""


@dataclass(frozen=True)
class Runner:
    parts: Sequence[Runnable]
    """They run in turn, each on the inputs and on what the earlier ones put out."""
    adapters: Sequence[Adapter] = ()
    """They give the parts the original's interface. The first is the outermost."""
    feedback: Mapping[str, str] = field(default_factory=dict)
    """For the input of each state, the output that it gets on the next step."""
    extra: Sequence[str] = ()
    """Inner values to return besides the outputs."""
    seeds_by_name: bool = True
    """If not, all random ops share one seed."""
    expectations: Sequence[Adapter] = ()
    """For the original: the adapters of a result that has other outputs, which they then make of the original's."""

    def as_written(self, part: Runnable) -> Session:
        return part.open(seed_by_name=self.seeds_by_name, extra=self.extra)

    def as_deployed(self, part: Runnable) -> Session:
        """With the runtime's optimizer on, and from the very file where that can be seeded and fed."""
        may_use_file = not (part.is_large_single_file or self.extra)
        session = part.open_file(optimize=True) if may_use_file else None
        if session is None or part.noise_sources or not part.takes_plain_feeds:
            session = part.open(seed_by_name=self.seeds_by_name, extra=self.extra, optimize=True)
        return session

    def start(self, open_part: Open | None = None) -> Run:
        """Loads the parts. Random ops start over from their seeds."""
        sessions = list(map(open_part or self.as_written, self.parts))

        def run_in_turn(feed: Feed) -> Values:
            results: Values = {}
            for session in sessions:
                results |= session.run(feed | results)
            return results

        run: Run = run_in_turn
        for adapter in reversed(self.adapters):
            run = partial(adapter.run, inner=run)
        return (lambda feed: self.expected(feed, run(feed))) if self.expectations else run

    def expected(self, feed: Feed, values: Values) -> Values:
        for adapter in self.expectations:
            values = adapter.expected(feed, values)
        return values

    def run(self, trials: Sequence[Trial], open_part: Open | None = None) -> list[Values]:
        run = self.start(open_part)
        return [self.over_steps(run, trial) for trial in trials]

    def over_steps(self, run: Run, trial: Trial) -> Values:
        steps = [run(trial.feed)]
        while len(steps) < trial.steps:
            feed = self._next_feed(trial, steps[-1])
            if trial.later:  # a cache is large, and the last one holds the entries of all others
                feed |= trial.later[len(steps) - 1]
                steps[-1] = {name: value for name, value in steps[-1].items() if name not in self.feedback.values()}
            steps.append(run(feed))
        if not self.feedback:
            return steps[0]
        return {name: Steps(step[name] for step in steps if name in step) for name in steps[-1]}

    def _next_feed(self, trial: Trial, results: Values) -> Feed:
        return trial.feed | {state: results[output] for state, output in self.feedback.items()}

    def possible_steps(self, trials: Sequence[Trial]) -> list[int]:
        """A later step may fail, as when a cache outgrows its mask."""
        run, counts = self.start(), []
        for trial in trials:
            count, results = 1, trial.values
            with suppress(RunFailed):
                while count < MOST_STEPS:
                    results = run(self._next_feed(trial, results))
                    count += 1
            counts.append(count)
        return counts

    def feeds(self, trial: Trial) -> list[Feed]:
        """What the first part itself takes at each step, if the state is the original's. For a decoder, the prompt."""
        if trial.later:
            return [self.adapted(trial.feed)]
        earlier = ({name: trial.values[name][n] for name in self.feedback.values()} for n in range(trial.steps - 1))
        return [self.adapted(feed) for feed in (trial.feed, *(self._next_feed(trial, step) for step in earlier))]

    def adapted(self, feed: Feed) -> Feed:
        for adapter in self.adapters:
            feed = adapter.to_model(feed)
        return feed

    def observe(self, names: Sequence[str], feeds: Sequence[Feed]) -> Iterator[Values]:
        """Some inner values on one of `feeds`, until all have been given on all. That bounds the memory."""
        [model] = self.parts
        for start in range(0, len(names), _VALUES_AT_ONCE):
            group = names[start : start + _VALUES_AT_ONCE]
            session = model.open(seed_by_name=self.seeds_by_name, extra=group)
            for feed in feeds:
                values = feed | session.run(feed)
                yield {name: values[name] for name in group}
