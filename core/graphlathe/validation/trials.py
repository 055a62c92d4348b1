"""Finding inputs that the original accepts, that reach both sides of its Ifs, and in which it detects something."""

import itertools
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphlathe.ir import Model
from graphlathe.limits import Limits
from graphlathe.options import Options
from graphlathe.runtime import Feed, RunFailed
from graphlathe.transforms.transform import AnyTransform, fitted
from graphlathe.validation.compare import is_informative, leaves
from graphlathe.validation.guesses import LOUDNESSES, STYLES, CannotGuess, Guesser, Style
from graphlathe.validation.runnable import Runnable
from graphlathe.validation.runner import Trial
from graphlathe.wording import Plain, once

_MOST_REJECTIONS = 100
_MOST_WASTED_SECONDS = 100
_BRANCH_ATTEMPTS = 6
_WILD, _QUIET = 1e12, 1 / 16


class TrialSearch:
    def __init__(
        self,
        original: Runnable,
        model: Model,
        options: Options,
        outputs: list[str],
        extra: list[str],
        transforms: Sequence[AnyTransform],
    ) -> None:
        """A trial must give some usable `outputs`, and also records the `extra` values."""
        self.model, self.options, self.outputs, self.recorded = model, options, outputs, [*outputs, *extra]
        self.branches = {node: set[bool]() for node in model.graph.nodes if node.op == "If"}
        self.idle = {node: None for node in model.graph.nodes if node.op == "NonMaxSuppression" and node.output.name}
        """The detectors that have not kept a box yet."""
        watched = [*(node.inputs[0].name for node in self.branches), *(node.output.name for node in self.idle)]
        self.session = original.open(extra=[*self.recorded, *watched])
        self.trials: list[Trial] = []
        self.rejections: list[str] = []
        self.notes: list[str] = []
        self._left_out: dict[tuple[str, str | None, str], list[str]] = defaultdict(list)
        """By the words for one of them and for several, and by the cause."""
        self._wasted_seconds, self._transforms = 0.0, transforms
        self._styles = list(STYLES)

    def run(self, samples: Sequence[tuple[str, Feed]], limits: Limits) -> None:
        for origin, sample in samples:
            if not self._try(sample, origin=origin):
                self._left_out["the sample {} was", "the samples {} were", self.rejections[-1]].append(origin)
        try:
            if self.options.makes_up_inputs or not samples:
                self._guess(Guesser(self.model, self.options.seed, limits))
        except CannotGuess as error:
            self.rejections.append(str(error))
        self._note_gaps()

    def _note_gaps(self) -> None:
        for (one, several, cause), names in self._left_out.items():
            self.notes += [f"{start} left out: {cause}" for start in once(names, one, several)]
        for side, word in ((True, "then"), (False, "else")):
            nodes = (node for node, taken in self.branches.items() if taken == {side} and node.inputs[0].const is None)
            self.notes += once(nodes, f"only the {word} branch of {{}} was run")
        if self.trials:
            self.notes += once(
                self.idle,
                "{} kept no box in any run, so what follows it was not tested",
                "{} kept no box in any run, so what follows them was not tested",
            )
            self.notes += once(
                (name for name in self.outputs if not any(is_informative([t.values[name]]) for t in self.trials)),
                "the output {} was empty or NaN in every run, which proves nothing",
                "the outputs {} were empty or NaN in every run, which proves nothing",
            )

    def typical_feed(self, limits: Limits) -> Feed:
        """Inputs to time with. Validation's made-up sizes are too small for that, so larger ones get a try."""
        if self.trials[0].origin is None and not self.options.test_shapes and self._styles[0].sizes == "small":
            with suppress(CannotGuess, RunFailed):
                style = replace(self._styles[0], sizes="blocks", has_one_row=True)
                self.session.run(feed := Guesser(self.model, self.options.seed, limits).feed(style, 0, {}))
                return feed
        return self.trials[0].feed

    def _guess(self, guesser: Guesser) -> None:
        given: Sequence[Mapping[str, Sequence[int]]] = self.options.test_shapes
        runs = given or [{}] * (self.options.runs if guesser.inputs else 1)
        for run, shapes in enumerate(runs):
            harder = None if given else guesser.variant(self._styles[0], run, len(runs))
            if not (
                (harder and self._try(guesser.feed(harder, run, shapes))) or self._try_styles(guesser, run, shapes)
            ):
                if given:
                    self._left_out["test_shapes {} were", None, self.rejections[-1]].append(Plain(dict(shapes)))
                elif not self.trials:
                    return
        for run, loudness in itertools.product((3, 4), LOUDNESSES):
            if self.idle:
                self._try(guesser.feed(replace(self._styles[0], loudness=loudness), run, runs[0]), must_be_new=True)
        for attempt in range(_BRANCH_ATTEMPTS):
            if all(len(taken) != 1 or node.inputs[0].const for node, taken in self.branches.items()):
                return
            style = Style("ones", "all") if attempt == _BRANCH_ATTEMPTS - 1 else self._styles[0]
            self._try(guesser.feed(style, len(runs) + attempt, runs[0]), must_be_new=True)

    def _try_styles(self, guesser: Guesser, run: int, shapes: Mapping[str, Sequence[int]]) -> bool:
        tried = set()
        for style in self._styles:
            guess = tuple(guesser.shapes(style, run, shapes).values()), style.is_gentle and style.ties, style.loudness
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
                style = self._calmed(guesser, style, run, shapes)
                if not style.single_batch and style.sizes != "ones":  # a last resort does not become the habit
                    self._styles = [style, *(other for other in self._styles if other != style)]
                return True
        return False

    def _calmed(self, guesser: Guesser, style: Style, run: int, shapes: Mapping[str, Sequence[int]]) -> Style:
        """If the latest trial drove the original out of any sane range, a gentler one that does not takes its place."""
        gentle = replace(style, is_gentle=True)
        for calmer in (replace(style, loudness=_QUIET), gentle) if self._is_wild(self.trials[-1]) else ():
            if self._try(guesser.feed(calmer, run, shapes)):
                if not self._is_wild(self.trials[-1]):
                    del self.trials[-2]
                    return calmer
                self.trials.pop()
        return style

    def _is_wild(self, trial: Trial) -> bool:
        """Huge negative numbers alone are a mask's fills."""
        floats = (leaf for name in self.outputs for leaf in leaves(trial.values[name]) if leaf.dtype.kind == "f")
        return any(float(np.fmax.reduce(leaf, axis=None, initial=0)) > _WILD for leaf in floats)

    def _try(self, feed: Feed, *, origin: str | None = None, must_be_new: bool = False) -> bool:
        """With `must_be_new`, a run only counts if it takes a new branch or wakes a detector."""
        start = time.monotonic()
        feed = fitted(feed, self._transforms) if origin is None else feed
        try:
            results = self.session.run(feed)
        except RunFailed as error:
            self._wasted_seconds += time.monotonic() - start
            self.rejections.append(str(error))
            return False
        if not is_informative([results[name] for name in self.outputs]):
            self.rejections.append("its outputs were all NaN or empty, which proves nothing")
            return False
        sides = {node: bool(np.all(results[node.inputs[0].name])) for node in self.branches}
        idle = {node: None for node in self.idle if not results[node.output.name].size}
        if must_be_new and idle == self.idle and all(side in self.branches[node] for node, side in sides.items()):
            return False
        self.idle = idle
        for node, side in sides.items():
            self.branches[node].add(side)
        self.trials.append(Trial(feed, {name: results[name] for name in self.recorded}, origin))
        return True
