"""Opening a result as its user will: the file itself, with onnxruntime's optimizer on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphlathe.runtime import Feed, RunFailed
from graphlathe.validation.compare import Tolerance, compare
from graphlathe.validation.runner import Runnable, shapes_of
from graphlathe.validation.search import Trial

Values = dict[str, Any]

_SLACK = 25
"""onnxruntime's own rewrites round too, so only a result that is far outside the tolerance is at fault."""


@dataclass
class Deployment:
    original: Runnable
    trials: Sequence[Trial]
    outputs: Sequence[str]
    tolerance: Tolerance | None
    """None if two runs cannot be compared, as with random ops."""
    has_decisions: bool
    """If so, a near-tie may spoil one run, and only a difference in every run counts."""

    def complaint(self, results: Sequence[Runnable], feeds: list[Feed], plain: list[Values]) -> str | None:
        """`plain` is what the results gave with the optimizer off. The original is only opened if there is a doubt."""
        if not self.has_decisions:  # then all data takes one path, and one run of each shape will do
            chosen = list({str(shapes_of(feed)): index for index, feed in enumerate(feeds)}.values())
            feeds, plain = ([each[index] for index in chosen] for each in (feeds, plain))
            self.trials = [self.trials[index] for index in chosen]
        try:
            failure, drifts = None, self._differences(plain, run_files(results, feeds), _SLACK)
        except RunFailed as error:
            failure, drifts = str(error), []
        if not failure and (not drifts or (self.has_decisions and len(drifts) < len(feeds))):
            return None
        try:
            session = self.original.open(extra=self.outputs, optimize=True)
            deployed = [session.run(trial.feed) for trial in self.trials]
        except RunFailed:
            return _complaint_on_loading(results)
        if failure:
            return f"the result fails in onnxruntime at its default settings, unlike the original: {failure}"
        if self._differences([trial.values for trial in self.trials], deployed, 1):
            return None  # the optimizer changes this model's answers anyway, as with quantized ones
        return f"with onnxruntime's optimizer on, {drifts[0]}"

    def _differences(self, wanted: list[Values], gotten: list[Values], slack: float) -> list[str]:
        """The first of each run that has one."""
        if self.tolerance is None:
            return []
        tolerance, found = self.tolerance.widened(slack), []
        for want, got in zip(wanted, gotten, strict=True):
            comparisons = [compare(name, want[name], got[name], tolerance) for name in self.outputs]
            found += [f"output {c.name!r} differs: {c.mismatch}" for c in comparisons if c.mismatch][:1]
        return found


def run_files(models: Sequence[Runnable], feeds: list[Feed]) -> list[Values]:
    for model in models:
        session = None if model.is_large_single_file else model.open_file(optimize=True)
        if session is None or not model.takes_plain_feeds:
            session = model.open(optimize=True)
        feeds = [values | session.run(values) for values in feeds]
        del session  # before the next part is loaded
    return feeds


def _complaint_on_loading(results: Sequence[Runnable]) -> str | None:
    try:
        for result in results:
            result.open_file(optimize=False)
    except RunFailed as error:
        return f"the result's file does not load: {error}"
    return None
