"""Holding results against the original."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from graphlathe.formats.skeleton import scan
from graphlathe.ir import Model
from graphlathe.options import Options
from graphlathe.report import OutputComparison, Validation, ValidationRun
from graphlathe.validation.compare import Tolerance, compare
from graphlathe.validation.near_ties import compare_past_decisions
from graphlathe.validation.runner import Feed, RunFailed, Runnable, shapes_of
from graphlathe.validation.search import Search, Trial
from graphlathe.validation.structure import checker_complaint, interface_complaint


class Validator:
    def __init__(self, original: Runnable, model: Model, options: Options, samples: Sequence[Feed]) -> None:
        """`model` is the original as prepared for the passes, which have not touched it."""
        self.original, self.model, self.options = original, model, options
        self.tolerance = Tolerance.of(model, options)
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.obstacle: str | None = None
        """Why nothing can be compared, and what to send."""
        try:
            search = Search(original, model, options)
        except RunFailed as error:
            advice = "for custom ops, give the command line or Python their library as custom_op_library"
            self.obstacle = f"onnxruntime cannot load the original ({error}); {advice}"
            return
        search.run(samples)
        self.trials, self.notes = search.trials, search.notes
        if not self.trials:
            tried = "the samples" if samples else "any inputs that were made up"
            advice = "send `samples` (.npz files of inputs that it accepts) or `test_shapes`"
            self.obstacle = f"the original gave no usable result on {tried} ({search.rejections[0]}); {advice}"

    def check(self, path: Path) -> Validation:
        result = Runnable(scan(path), self.original.library)
        if complaint := self._structural_complaint(result):
            return Validation(status="failed", reason=f"the result is malformed: {complaint}")
        if self.obstacle:
            return Validation(status="unverified", reason=self.obstacle)
        # Inlining renames random ops. All of them then share one seed, which is a weaker test but a fair one.
        seed_by_name = result.noise_sources <= self.original.noise_sources
        expected = self._expected(seed_by_name) if self.original.noise_sources else [t.outputs for t in self.trials]
        notes = list(self.notes)
        try:
            session = result.open(seed_by_name=seed_by_name)
            runs = [
                self._compare(want, session.run(trial.feed)) for trial, want in zip(self.trials, expected, strict=True)
            ]
            del session
            mismatch = next((comparison for run in runs for comparison in run if comparison.mismatch), None)
            if mismatch and (excused := self._excuse(result, seed_by_name, notes)):
                runs, mismatch = excused, None
        except RunFailed as error:
            return Validation(status="failed", reason=f"the result does not run: {error}")
        if mismatch and self._is_erratic:
            return Validation(status="unverified", reason="two runs of the original on the same inputs differ")
        if self.original.noise_sources:
            notes.append("random ops were given the same noise in both models")
        return Validation(
            status="failed" if mismatch else "passed",
            reason=f"output {mismatch.name!r} differs: {mismatch.mismatch}" if mismatch else None,
            assumptions=notes,
            runs=[
                ValidationRun(shapes=shapes_of(t.feed), outputs=run) for t, run in zip(self.trials, runs, strict=True)
            ],
        )

    def _structural_complaint(self, result: Runnable) -> str | None:
        complaint = checker_complaint(result)
        if complaint and not checker_complaint(self.original):
            return complaint
        may_fix_dims = bool(self.options.input_shapes or self.options.dims)
        return interface_complaint(self.model, result.proto, may_fix_dims=may_fix_dims)

    def _expected(self, seed_by_name: bool) -> list[dict[str, Any]]:
        session = self.original.open(seed_by_name=seed_by_name)
        return [session.run(trial.feed) for trial in self.trials]

    def _compare(self, want: dict[str, Any], got: dict[str, Any]) -> list[OutputComparison]:
        return [compare(name, want[name], got[name], self.tolerance) for name in want]

    def _excuse(self, result: Runnable, seed_by_name: bool, notes: list[str]) -> list[list[OutputComparison]] | None:
        feeds = [trial.feed for trial in self.trials]
        try:
            explained = compare_past_decisions(self.model, self.original, result, feeds, self.tolerance, seed_by_name)
        except RunFailed:
            return None
        if explained is None:
            return None
        notes += [f"a near-tie flips {node}, so the floats that feed it were compared instead" for node in explained[1]]
        return explained[0]

    @cached_property
    def _is_erratic(self) -> bool:
        pairs = zip(self._expected(True), self._expected(True), strict=True)
        return any(comparison.mismatch for first, second in pairs for comparison in self._compare(first, second))
