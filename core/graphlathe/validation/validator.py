"""Holding results against the original."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from graphlathe.formats.skeleton import scan
from graphlathe.ir import Model, dtypes
from graphlathe.options import Options
from graphlathe.report import OutputComparison, Validation, ValidationRun
from graphlathe.runtime import Feed, RunFailed, Session
from graphlathe.task import Limits
from graphlathe.transforms.contract import Contract
from graphlathe.validation.adapters import adapters_for
from graphlathe.validation.compare import Tolerance, compare
from graphlathe.validation.deployment import Deployment, run_files
from graphlathe.validation.errors import relative_error
from graphlathe.validation.near_ties import compare_past_decisions, has_many_differences, is_decision
from graphlathe.validation.runner import Runnable, shapes_of
from graphlathe.validation.samples import contradicted_dim_name
from graphlathe.validation.search import Search, Trial
from graphlathe.validation.structure import checker_complaint, interface_complaint

_STEPS = 3


class Validator:
    def __init__(
        self,
        original: Runnable,
        model: Model,
        target: Model,
        options: Options,
        samples: Sequence[tuple[str, Feed]],
        feedback: dict[str, str],
        limits: Limits,
    ) -> None:
        """`model` is the original's IR. `target` has the interface that results must have, which a cut changes.

        `feedback` maps the input of each state to the output that it gets on the next step.
        """
        self.feedback, self.samples, self.limits = feedback, samples, limits
        self.original, self.model, self.target, self.options = original, model, target, options
        self.outputs = list(dict.fromkeys(endpoint.name for endpoint in target.graph.outputs))
        own_inputs = {value.name for value in model.graph.inputs}
        self.cut_inputs = [value.name for value in target.graph.inputs if value.name not in own_inputs]
        self.contradicted_dim_name = contradicted_dim_name(
            [*(shapes_of(feed) for _, feed in samples), *options.test_shapes], model
        )
        self.tolerance = Tolerance.of(model, options)
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.obstacle: str | None = None
        """Why nothing can be compared, and what to send."""
        self.original_loads = False
        try:
            search = Search(original, model, options, self.outputs, self.cut_inputs)
        except RunFailed as error:
            advice = "for custom ops, give the command line or Python their library as custom_op_library"
            if "opset" in str(error).lower() and "under development" in str(error):
                advice = f"its opset {model.graph.opset} is newer than the installed onnxruntime runs"
            self.obstacle = f"onnxruntime cannot load the original ({error}); {advice}"
            return
        self.original_loads = True
        search.run(samples, limits)
        self.trials, self.notes = search.trials, search.notes
        self.steps = [len(_steps(search.session, trial.feed, feedback)) if feedback else 1 for trial in self.trials]
        if feedback and self.trials:
            self.notes.append(f"the state was fed back, over {' or '.join(map(str, sorted(set(self.steps))))} steps")
        if not self.trials:
            tried = "the samples" if samples else "any inputs that were made up"
            advice = "send `samples` (.npz files of inputs that it accepts) or `test_shapes`"
            self.obstacle = f"the original gave no usable result on {tried} ({search.rejections[0]}); {advice}"

    @cached_property
    def typical_feed(self) -> Feed:
        if self.cut_inputs or self.trials[0].origin or self.options.test_shapes:
            return self.feed_of(self.trials[0])
        search = Search(self.original, self.model, self.options.model_copy(update={"runs": 1}), self.outputs, [])
        search.run((), self.limits)
        return search.typical_feed(self.limits)

    def feed_of(self, trial: Trial) -> Feed:
        """What a result takes, which for a cut are the original's inner values."""
        return trial.feed | {name: trial.values[name] for name in self.cut_inputs}

    def as_result(self, path: Path, contract: Contract) -> Runnable:
        """The file behind adapters that give it the original's interface."""
        result = Runnable(scan(path), self.original.library)
        result.adapters = adapters_for(contract, list(map(self.feed_of, self.trials)))
        return result

    def as_probed(self, path: Path, contract: Contract, trials: Iterable[Trial]) -> tuple[Runnable, list[Feed]]:
        """The file as it is, and feeds that it takes. Its inner values cannot be adapted."""
        feeds = list(map(self.feed_of, trials))
        for adapter in adapters_for(contract, feeds):
            feeds = list(map(adapter.to_model, feeds))
        return Runnable(scan(path), self.original.library), feeds

    def check(
        self, results: list[Runnable], contract: Contract, *, are_parts: bool, is_delivered: bool = True
    ) -> Validation:
        """Parts run in turn, each on the inputs and what the earlier ones put out.

        Files that the user gets are also opened as the user will open them.
        """
        narrowest = [new for _, new in contract.types.values()] + [dtypes.FLOAT16] * contract.computes_in_half
        self.tolerance = Tolerance.of(self.model, self.options, narrowest)
        if complaint := self._structural_complaint(results, are_parts, contract):
            return Validation(status="failed", reason=f"the result is malformed: {complaint}")
        if self.obstacle:
            for result in results if self.original_loads else ():
                if complaint := result.load_complaint():
                    return Validation(status="failed", reason=f"the result {complaint}")
            if is_delivered and self.original_loads and (complaint := self._deployment.complaint(results, [], [])):
                return Validation(status="failed", reason=complaint)
            return Validation(status="unverified", reason=self.obstacle)
        if contract.max_error is not None:
            return self.check_error(results, contract, contract.max_error)
        return self.check_elements(results, contract, is_delivered=is_delivered)

    def check_error(self, results: list[Runnable], contract: Contract, budget: float) -> Validation:
        feeds, wanted = list(map(self.feed_of, self.trials)), [trial.values for trial in self.trials]
        try:
            gotten = run_files(results, feeds)
        except RunFailed as failure:
            return Validation(status="failed", reason=f"the result does not run: {failure}")
        error = self.error(gotten, contract.held_out)
        _record(contract, error)
        runs = list(map(self._compare, wanted, gotten))
        for comparison in (comparison for run in runs for comparison in run if error <= budget):
            comparison.mismatch = None
        reason = None if error <= budget else f"an output is off by {error:.3g}, which is over max_error={budget:g}"
        return self._validation(reason, list(self.notes), feeds, runs)

    def error(self, gotten: list[dict[str, Any]], held_out: Sequence[int]) -> float:
        """The larger of the errors on all runs and on those held out."""
        groups = filter(None, (range(len(gotten)), held_out))
        return max(
            relative_error([self.trials[i].values for i in runs], [gotten[i] for i in runs], self.outputs)
            for runs in groups
        )

    def check_elements(self, results: list[Runnable], contract: Contract, *, is_delivered: bool) -> Validation:
        # Inlining renames random ops. All of them then share one seed, which is a weaker test but a fair one.
        seed_by_name = all(result.noise_sources <= self.original.noise_sources for result in results)
        expected = (
            self._expected(seed_by_name)
            if self.original.is_random or self.feedback
            else [t.values for t in self.trials]
        )
        feeds = [
            t.feed | {name: want[name] for name in self.cut_inputs}
            for t, want in zip(self.trials, expected, strict=True)
        ]
        notes = list(self.notes)
        try:
            if self.feedback:
                gotten = self._run_steps(results[0].open(seed_by_name=seed_by_name))
            else:
                gotten = _run_in_turn(results, feeds, seed_by_name)
            runs = list(map(self._compare, expected, gotten))
            mismatch = next((comparison for run in runs for comparison in run if comparison.mismatch), None)
            if (
                mismatch
                and len(results) == 1
                and not self.feedback
                and not any(
                    has_many_differences(a[n], b[n])
                    for a, b in zip(expected, gotten, strict=True)
                    for n in self.outputs
                )
                and (excused := self._excuse(results[0], feeds, seed_by_name, notes))
            ):
                runs, mismatch = excused, None
        except RunFailed as error:
            return Validation(status="failed", reason=f"the result does not run: {error}")
        if is_delivered and not mismatch and (complaint := self._deployment.complaint(results, feeds, gotten)):
            return Validation(status="failed", reason=complaint)
        if mismatch and self._is_erratic:
            return Validation(status="unverified", reason="two runs of the original on the same inputs differ")
        if contract.batch:
            notes.append("the result ran on the rows of several runs at once, and each was held against its own")
        if self.original.noise_sources:
            notes.append("random ops were given the same noise in both models")
        if contract.precision and not self.feedback:
            _record(contract, relative_error(expected, gotten, self.outputs))
        reason = f"output {mismatch.name!r} differs: {mismatch.mismatch}" if mismatch else None
        return self._validation(reason, notes, feeds, runs)

    def _validation(
        self, reason: str | None, notes: list[str], feeds: list[Feed], runs: list[list[OutputComparison]]
    ) -> Validation:
        fed = {value.name for value in self.target.graph.inputs}
        listed = [
            ValidationRun(
                origin=trial.origin, shapes=shapes_of({n: a for n, a in feed.items() if n in fed}), outputs=run
            )
            for trial, feed, run in zip(self.trials, feeds, runs, strict=True)
        ]
        return Validation(status="failed" if reason else "passed", reason=reason, assumptions=notes, runs=listed)

    @property
    def _deployment(self) -> Deployment:
        tolerance = None if self.original.is_random or self.feedback else self.tolerance
        has_decisions = any(is_decision(node) or node.bodies for graph in self.model.graphs() for node in graph.nodes)
        return Deployment(self.original, self.trials, self.outputs, tolerance, has_decisions)

    def _structural_complaint(self, results: list[Runnable], are_parts: bool, contract: Contract) -> str | None:
        for full_check in (True, False):  # the result is held to the strictest check that the original passes
            complaint = next(filter(None, (checker_complaint(result, full_check) for result in results)), None)
            if not complaint:
                break
            if not checker_complaint(self.original, full_check):
                return complaint
        if are_parts:
            return None
        return interface_complaint(self.target, results[0].proto, contract)

    def _expected(self, seed_by_name: bool) -> list[dict[str, Any]]:
        session = self.original.open(seed_by_name=seed_by_name, extra=[*self.outputs, *self.cut_inputs])
        return self._run_steps(session) if self.feedback else [session.run(trial.feed) for trial in self.trials]

    def _run_steps(self, session: Session) -> list[dict[str, Any]]:
        """For each trial, each output as the list of its values, step by step."""
        runs = [
            _steps(session, trial.feed, self.feedback)[:count]
            for trial, count in zip(self.trials, self.steps, strict=True)
        ]
        return [{name: [step[name] for step in steps] for name in self.outputs} for steps in runs]

    def _compare(self, want: dict[str, Any], got: dict[str, Any]) -> list[OutputComparison]:
        return [compare(name, want[name], got[name], self.tolerance) for name in self.outputs]

    def _excuse(
        self, result: Runnable, feeds: list[Feed], seed_by_name: bool, notes: list[str]
    ) -> list[list[OutputComparison]] | None:
        try:
            explained = compare_past_decisions(
                self.model, self.outputs, self.original, result, feeds, self.tolerance, seed_by_name
            )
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


def _record(contract: Contract, error: float) -> None:
    if contract.precision:
        contract.precision.error = error if math.isfinite(error) else None


def _steps(session: Session, feed: Feed, feedback: dict[str, str]) -> list[dict[str, Any]]:
    """Up to three steps. A later one may fail, as when a cache outgrows its mask."""
    steps = [session.run(feed)]
    with suppress(RunFailed):
        while len(steps) < _STEPS:
            steps.append(session.run(feed | {state: steps[-1][output] for state, output in feedback.items()}))
    return steps


def _run_in_turn(models: list[Runnable], feeds: list[Feed], seed_by_name: bool) -> list[dict[str, Any]]:
    for model in models:
        session = model.open(seed_by_name=seed_by_name)
        feeds = [values | session.run(values) for values in feeds]
    return feeds
