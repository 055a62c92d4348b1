"""Finding inputs that the original accepts, and that reach both sides of its Ifs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlathe.ir import Model
from graphlathe.options import Options
from graphlathe.task import Limits
from graphlathe.validation.compare import is_informative
from graphlathe.validation.guesses import STYLES, CannotGuess, Guesser, Style
from graphlathe.validation.runner import Feed, RunFailed, Runnable

_MOST_REJECTIONS = 100
_MOST_WASTED_SECONDS = 100
_BRANCH_ATTEMPTS = 6


@dataclass
class Trial:
    feed: Feed
    values: dict[str, Any]
    """The original's, by name."""


class Search:
    def __init__(
        self, original: Runnable, model: Model, options: Options, outputs: list[str], extra: list[str]
    ) -> None:
        """A trial must give some usable `outputs`, and also records the `extra` values."""
        self.model, self.options, self.outputs, self.recorded = model, options, outputs, [*outputs, *extra]
        self.branches = {node: set[bool]() for node in model.graph.nodes if node.op == "If"}
        self.session = original.open(extra=[*self.recorded, *(node.inputs[0].name for node in self.branches)])
        self.trials: list[Trial] = []
        self.rejections: list[str] = []
        self.notes: list[str] = []
        self._wasted_seconds = 0.0
        self._styles = list(STYLES)

    def run(self, samples: Sequence[Feed], limits: Limits) -> None:
        for index, sample in enumerate(samples):
            if not self._try(sample):
                self.notes.append(f"sample {index + 1} was left out: {self.rejections[-1]}")
        try:
            if self.options.test_shapes or not samples:
                self._guess(Guesser(self.model, self.options.seed, limits))
        except CannotGuess as error:
            self.rejections.append(str(error))
        for node, taken in self.branches.items():
            if len(taken) == 1 and node.inputs[0].const is None:
                self.notes.append(f"only the {'then' if True in taken else 'else'} branch of {node} was run")

    def _guess(self, guesser: Guesser) -> None:
        given: Sequence[Mapping[str, Sequence[int]]] = self.options.test_shapes
        runs = given or [{}] * (self.options.runs if guesser.inputs else 1)
        for run, shapes in enumerate(runs):
            if not self._try_styles(guesser, run, shapes):
                if given:
                    self.notes.append(f"test_shapes {dict(shapes)} were left out: {self.rejections[-1]}")
                elif not self.trials:
                    return
        for attempt in range(_BRANCH_ATTEMPTS):
            if all(len(taken) != 1 or node.inputs[0].const for node, taken in self.branches.items()):
                return
            style = Style("ones", "all") if attempt == _BRANCH_ATTEMPTS - 1 else self._styles[0]
            self._try(guesser.feed(style, len(runs) + attempt, runs[0]), only_for_a_new_branch=True)

    def _try_styles(self, guesser: Guesser, run: int, shapes: Mapping[str, Sequence[int]]) -> bool:
        tried = set()
        for style in self._styles:
            guess = tuple(guesser.shapes(style, run, shapes).values()), style.is_gentle and style.ties
            is_spent = len(self.rejections) >= _MOST_REJECTIONS or self._wasted_seconds > _MOST_WASTED_SECONDS
            if guess in tried or is_spent:
                continue
            tried.add(guess)
            try:
                feed = guesser.feed(style, run, shapes)
            except CannotGuess as error:
                self.rejections.append(str(error))
                continue
            if self._try(feed):
                if not style.single_batch and style.sizes != "ones":  # a last resort does not become the habit
                    self._styles = [style, *(other for other in self._styles if other != style)]
                return True
        return False

    def _try(self, feed: Feed, *, only_for_a_new_branch: bool = False) -> bool:
        start = time.monotonic()
        try:
            results = self.session.run(feed)
        except RunFailed as error:
            self._wasted_seconds += time.monotonic() - start
            self.rejections.append(str(error))
            return False
        if not is_informative([results[name] for name in self.outputs]):
            self.rejections.append("its outputs were all NaN or empty")
            return False
        sides = {node: bool(np.all(results[node.inputs[0].name])) for node in self.branches}
        if only_for_a_new_branch and all(side in self.branches[node] for node, side in sides.items()):
            return False
        for node, side in sides.items():
            self.branches[node].add(side)
        self.trials.append(Trial(feed, {name: results[name] for name in self.recorded}))
        return True
