"""Opening a result as its user will: the file itself, with onnxruntime's optimizer on."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphlathe.runtime import RunFailed
from graphlathe.validation.judge import Judge, worst_mismatches
from graphlathe.validation.runnable import shapes_of
from graphlathe.validation.runner import Runner, Trial, Values

_SLACK = 25
"""onnxruntime's own rewrites round too, so only a result that is far outside the tolerance is at fault."""


@dataclass(frozen=True)
class Deployment:
    original: Runner
    judge: Judge | None
    """None if two runs cannot be compared, as with random ops."""
    has_decisions: bool
    """If so, a near-tie may spoil one run, and only a difference in every run counts."""

    def complaint(self, result: Runner, trials: Sequence[Trial], plain: list[Values]) -> str | None:
        """`plain` is what the result gave with the optimizer off. The original is only opened if there is a doubt."""
        if not self.has_decisions:  # then all data takes one path, and one run of each shape will do
            chosen = list({str(shapes_of(trial.feed)): index for index, trial in enumerate(trials)}.values())
            trials, plain = [trials[index] for index in chosen], [plain[index] for index in chosen]
        try:
            failure, drifts = None, self._differences(plain, result.run(trials, result.as_deployed), _SLACK)
        except RunFailed as error:
            failure, drifts = str(error), []
        if not failure and (not drifts or (self.has_decisions and len(drifts) < len(trials))):
            return None
        try:
            deployed = self.original.run(trials, self.original.as_deployed)
        except RunFailed:
            return _complaint_on_loading(result)
        if failure:
            return f"the result fails in onnxruntime at its default settings, unlike the original: {failure}"
        if self._differences([trial.values for trial in trials], deployed, 1):
            return None  # the optimizer changes this model's answers anyway, as with quantized ones
        return f"with onnxruntime's optimizer on, {drifts[0]}"

    def _differences(self, wanted: list[Values], gotten: list[Values], slack: float) -> list[str]:
        """The first of each run that has one."""
        if (judge := self.judge) is None:
            return []
        runs = (judge.mismatches(want, got, slack) for want, got in zip(wanted, gotten, strict=True))
        return [worst_mismatches(run)[0] for run in runs if run]


def _complaint_on_loading(result: Runner) -> str | None:
    try:
        for part in result.parts:
            part.open_file(optimize=False)
    except RunFailed as error:
        return f"the result's file does not load: {error}"
    return None
