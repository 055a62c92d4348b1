"""Holding results against the original."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from graphlathe.contract import Contract
from graphlathe.formats.skeleton import scan
from graphlathe.ir import Array, Model
from graphlathe.limits import Limits
from graphlathe.options import Options
from graphlathe.report import OutputComparison, OutputError, Validation, ValidationRun
from graphlathe.runtime import Feed, RunFailed
from graphlathe.transforms.transform import AnyTransform
from graphlathe.validation.budgets import Budget, Gauge, budgets_named, value_behind
from graphlathe.validation.compare import Tolerance, coarsest_types, compare, is_exponential
from graphlathe.validation.decoding import Decoder, working_decoder
from graphlathe.validation.deployment import Deployment
from graphlathe.validation.judge import Judge, overrun, worst_mismatches
from graphlathe.validation.near_ties import compare_past_decisions, has_many_differences, is_decision, past_tied_scores
from graphlathe.validation.runnable import Runnable, shapes_of
from graphlathe.validation.runner import Runner, Trial, Values
from graphlathe.validation.samples import contradicted_dim_name
from graphlathe.validation.structure import checker_complaint, interface_complaint
from graphlathe.validation.trials import TrialSearch
from graphlathe.wording import once

_SIGMOID_ERROR = 1e-6
"""Runtimes approximate a Sigmoid to within this, however small it is. One that a transform adds is expected exactly."""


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
        transforms: Sequence[AnyTransform],
    ) -> None:
        """`model` is the original's IR. `target` has the interface that results must have, which a cut changes.

        `feedback` maps the input of each state to the output that it gets on the next step.
        """
        self.samples, self.limits, self.model, self.target, self.options = samples, limits, model, target, options
        self.outputs = list(dict.fromkeys(endpoint.name for endpoint in target.graph.outputs))
        own_inputs = {value.name for value in model.graph.inputs}
        self.cut_inputs = [value.name for value in target.graph.inputs if value.name not in own_inputs]
        self.original = Runner([original], feedback=feedback, extra=[*self.outputs, *self.cut_inputs])
        self.named_budgets = budgets_named(options.metric, target.graph, options.max_error)
        self.contradicted_dim_name = contradicted_dim_name(
            [*(shapes_of(feed) for _, feed in samples), *options.test_shapes], model
        )
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.obstacle: str | None = None
        """Why nothing can be compared, and what to send."""
        self.decoder: Decoder | None = None
        """For int4, if the model is one."""
        self.original_loads, self._transforms = False, transforms
        self._gauges: dict[Hashable, Gauge] = {}
        self._trials: dict[Hashable, list[Trial]] = {}

    def record(self, unsliced: Sequence[tuple[str, Feed]] = ()) -> None:
        """Finds inputs that the original takes, and what it makes of them. All else needs that done.

        If the samples are slices of `unsliced`, that stands in for them where the original needs all its rows.
        """
        [original], feedback = self.original.parts, self.original.feedback
        model, samples, limits = self.model, self.samples, self.limits
        try:
            search = TrialSearch(original, model, self.options, self.outputs, self.cut_inputs, self._transforms)
        except RunFailed as error:
            advice = "for custom ops, give the command line or Python their library as custom_op_library"
            if "opset" in str(error).lower() and "under development" in str(error):
                advice = f"its opset {model.graph.opset} is newer than the installed onnxruntime runs"
            self.obstacle = f"onnxruntime cannot load the original ({error}); {advice}"
            return
        self.original_loads = True
        if self.options.precision == "int4" and model is self.target:
            self.decoder = working_decoder(model, self.original, search.session.run)
        # The logits of all samples would fill the memory. `judge_by_text` and calibration see to the others.
        search.run(samples[:1] if self.decoder else samples, limits)
        if len(samples) > len(unsliced) > 0 and not any(trial.origin for trial in search.trials):
            self.samples = unsliced
            self.record()
            return
        self.trials, self.notes = search.trials, self.notes + search.notes
        if not self.trials:
            tried = "the samples" if samples else "any inputs that were made up"
            advice = "send `samples` (.npz files of inputs that it accepts) or `test_shapes`"
            self.obstacle = f"the original gave no usable result on {tried} ({search.rejections[0]}); {advice}"
        elif feedback:
            counts = self.original.possible_steps(self.trials)
            self.trials = [replace(trial, steps=count) for trial, count in zip(self.trials, counts, strict=True)]
            self.notes.append(f"the state was fed back, over {' or '.join(map(str, sorted(set(counts))))} steps")
        # A random op's noise depends on the runs before, and the search has made more than it kept.
        is_stale = self.trials and (feedback or original.is_random)
        self.trials = self._recorded(self.original) if is_stale else list(map(self._with_cut_inputs, self.trials))

    def judge_by_text(self, groups: Sequence[Sequence[Array]], result: Runner) -> list[range]:
        """From now on, results decode these rows of tokens, and their logits are judged by `kl` unless `metric` says
        otherwise. What the model was like before any loss has been checked on other inputs, with padding.

        Returns the runs of each group of texts.
        """
        assert self.decoder
        self.original = replace(self.original, feedback=self.decoder.feedback)
        if not self.options.postprocess:  # or else they may no longer be logits
            self.named_budgets = {self.decoder.logits: Budget("kl", self.options.max_error)} | self.named_budgets
        is_stepwise = not self.decoder.scores_every_token or any(each.changes_outputs for each in result.adapters)
        self.trials, runs = [], []
        for texts in groups:
            trials = self.decoder.trials(texts, 1 + len(self.trials), is_stepwise=is_stepwise)
            runs.append(range(len(self.trials), len(self.trials) + len(trials)))
            self.trials += trials
        self._trials, self._gauges, self.notes = {}, {}, []
        self.trials = self._recorded(self.original)
        return runs

    def _recorded(self, original: Runner) -> list[Trial]:
        runs = zip(self.trials, original.run(self.trials), strict=True)
        return [self._with_cut_inputs(replace(trial, values=values)) for trial, values in runs]

    def _with_cut_inputs(self, trial: Trial) -> Trial:
        """A cut model takes the original's inner values."""
        return replace(trial, feed=trial.feed | {name: trial.values[name] for name in self.cut_inputs})

    def original_for(self, result: Runner) -> Runner:
        """The original, as it has to be run to be held against this result."""
        expectations = [adapter for adapter in result.adapters if adapter.changes_outputs]
        return replace(self.original, seeds_by_name=result.seeds_by_name, expectations=expectations)

    def trials_for(self, result: Runner) -> list[Trial]:
        """With the values that this result should give."""
        if (key := _kind(result)) not in self._trials:
            original = self.original_for(result)
            if not result.seeds_by_name or (original.expectations and original.feedback):
                self._trials[key] = self._recorded(original)
            else:
                self._trials[key] = [replace(t, values=original.expected(t.feed, t.values)) for t in self.trials]
        return self._trials[key]

    @cached_property
    def typical_feed(self) -> Feed:
        if self.cut_inputs or self.trials[0].origin or self.options.test_shapes:
            return self.trials[0].feed
        options = self.options.model_copy(update={"runs": 1})
        search = TrialSearch(self.original.parts[0], self.model, options, self.outputs, [], self._transforms)
        search.run((), self.limits)
        return search.typical_feed(self.limits)

    def runner(self, paths: Sequence[Path], contract: Contract) -> Runner:
        """A result's files, behind adapters that give them the original's interface."""
        return self.runner_of([Runnable(scan(path), self.original.parts[0].library) for path in paths], contract)

    def runner_of(self, parts: Sequence[Runnable], contract: Contract) -> Runner:
        # Inlining renames random ops. All of them then share one seed, which is a weaker test but a fair one.
        has_same_names = all(part.noise_sources <= self.original.parts[0].noise_sources for part in parts)
        adapters = [adapter.among([trial.feed for trial in self.trials]) for adapter in contract.adapters]
        return Runner(parts, adapters, self.original.feedback, seeds_by_name=has_same_names or not self.trials)

    def tolerances(self, models: Sequence[Model], rounded: Mapping[str, int] | None = None) -> dict[str, Tolerance]:
        """By name, for outputs and inner values, from the types that compute each in any of the models."""
        plain = Tolerance(self.options.rtol, self.options.atol, 0)
        tolerances: dict[str, Tolerance] = defaultdict(lambda: plain)
        for model in models:
            types = coarsest_types(model, rounded)
            named = [(value.name, value) for value in model.graph.values()]
            for name, value in (*named, *((endpoint.name, endpoint.value) for endpoint in model.graph.outputs)):
                tolerances[name] = tolerances[name].with_types([types.get(value, 0)])
        for endpoint in (endpoint for endpoint in self.target.graph.outputs if is_exponential(endpoint.value)):
            tolerances[endpoint.name] = replace(tolerances[endpoint.name], is_exponential=True)
        return tolerances

    def strict_judge(self, tolerances: Mapping[str, Tolerance], others: Budget | None = None) -> Judge:
        """The outputs that `metric` names have their budgets. The others are judged element by element, and by this
        budget too."""
        strict = [name for name in self.outputs if name not in self.named_budgets]
        return Judge(tolerances, strict, dict.fromkeys(self.outputs if others else (), others) | self.named_budgets)  # type: ignore[arg-type]

    def lossy_judge(self, tolerances: Mapping[str, Tolerance], held_out: Sequence[Sequence[int]] = ()) -> Judge:
        """A state that is fed back shows in the other outputs of later steps, so it needs no budget of its own."""
        budgets = dict.fromkeys(self.outputs, Budget(None, self.options.max_error))
        states: Collection[str] = self.original.feedback.values()
        is_judged = (self.named_budgets.get(name, Budget()).measure != "ignore" for name in budgets.keys() - states)
        if any(is_judged) and any(trial.steps > 1 for trial in self.trials):
            budgets |= dict.fromkeys(states, Budget("ignore"))
        return Judge(tolerances, (), budgets | self.named_budgets, held_out)

    def judge_for(self, contract: Contract) -> Judge:
        """What the options and the contract ask of a result."""
        options, loss = self.options, contract.loss
        narrowed = {name: dtype for adapter in contract.adapters for name, dtype in adapter.rounded_to().items()}
        # Made-up inputs fit their new types exactly, but a sample, a state or a value at a cut may have been rounded.
        models = [self.model] if self.target is self.model else [self.model, self.target]
        rounded = dict(narrowed) if self.samples or self.cut_inputs else {}
        for state, output in self.original.feedback.items():
            rounded[state] = narrowed.get(output) or narrowed.get(state, 0)
        tolerances = self.tolerances(models, rounded)
        for name in list(tolerances) if narrowed or loss else ():
            tolerances[name] = tolerances[name].with_types([narrowed.get(name, 0), loss.dtype if loss else 0])
        for end in (end for end in self.target.graph.outputs if is_exponential(value_behind(end, contract.adapters))):
            tolerances[end.name] = replace(tolerances[end.name], is_exponential=True)
        for name in (name for each in contract.adapters for name, op in each.remade.items() if op == "Sigmoid"):
            tolerances[name] = replace(tolerances[name], least_atol=_SIGMOID_ERROR)
        if loss and options.is_lossy and (loss.needs_budgets or options.has_budgets):
            return self.lossy_judge(tolerances, loss.held_out)
        if options.is_lossy and not loss:  # the model before the loss must be as good as any
            ignored = [name for name, budget in self.named_budgets.items() if budget.measure == "ignore"]
            return Judge(tolerances, [name for name in self.outputs if name not in ignored])
        # A form sends every default along, so without a precision only another number asks for anything.
        is_limited = "max_error" in (options.model_fields_set if loss else options.asked)
        besides = Budget(None, options.max_error) if is_limited else Budget() if loss else None
        return self.strict_judge(tolerances, besides)

    def check(self, result: Runner, contract: Contract, *, are_parts: bool, is_delivered: bool = True) -> Validation:
        """Files that the user gets are also opened as the user will open them."""
        if complaint := self._structural_complaint(result.parts, are_parts, contract):
            return Validation(status="failed", reason=f"the result is malformed: {complaint}")
        if self.obstacle:
            for part in result.parts if self.original_loads else ():
                if complaint := part.load_complaint():
                    return Validation(status="failed", reason=f"the result {complaint}")
            if (
                is_delivered
                and self.original_loads
                and (complaint := self._deployment(result, None).complaint(result, [], []))
            ):
                return Validation(status="failed", reason=complaint)
            return Validation(status="unverified", reason=self.obstacle)
        validation = self.compare(result, self.judge_for(contract), as_deployed=is_delivered)
        validation.assumptions += [adapter.note for adapter in contract.adapters if adapter.note]
        return validation

    def compare(self, result: Runner, judge: Judge, *, as_deployed: bool) -> Validation:
        """Tolerances hold for the model as it is written. Budgets alone hold with the runtime's optimizer on, since
        only then does it run its integer kernels."""
        trials, notes = self.trials_for(result), list(self.notes)
        try:
            plain = self._deployed_run(result, trials) if as_deployed and not judge.strict else result.run(trials)
        except RunFailed as error:
            return Validation(status="failed", reason=f"the result does not run: {error}")
        gotten = past_tied_scores(trials, plain, judge, notes)
        runs = [self._comparisons(trial.values, got, judge) for trial, got in zip(trials, gotten, strict=True)]
        if any(comparison.mismatch for run in runs for comparison in run):
            runs = self._past_near_ties(result, judge, gotten, notes) or runs
        errors = self.errors(result, gotten, judge, with_summaries=True)
        reasons = worst_mismatches(comparison for run in runs for comparison in run)
        reasons += [overrun(error) for error in errors if error.is_over]
        if reasons and self._is_erratic:
            return Validation(status="unverified", reason="two runs of the original on the same inputs differ")
        if as_deployed and judge.strict and not reasons:
            complaint = self._deployment(result, judge).complaint(result, trials, plain)
            reasons += [complaint] if complaint else []
        if self.original.parts[0].noise_sources:
            notes.append("random ops were given the same noise in both models")
        over = {error.output: "it is over its budget" for error in errors if error.is_over}
        for comparison in (comparison for run in runs for comparison in run if comparison.max_abs_error):
            comparison.mismatch = comparison.mismatch or over.get(comparison.name)
        fed = {value.name for value in self.target.graph.inputs}
        listed = [
            ValidationRun(origin=t.origin, shapes=shapes_of({n: a for n, a in t.feed.items() if n in fed}), outputs=run)
            for t, run in zip(trials, runs, strict=True)
        ]
        status, reason = ("failed", "; ".join(reasons)) if reasons else ("passed", None)
        return Validation(status=status, reason=reason, assumptions=notes, runs=listed, errors=errors)  # type: ignore[arg-type]

    def _deployed_run(self, result: Runner, trials: Sequence[Trial]) -> list[Values]:
        """As it is written, if the runtime's optimizer breaks the original too."""
        try:
            return result.run(trials, result.as_deployed)
        except RunFailed as failure:
            try:
                self.original.run(self.trials, self.original.as_deployed)
            except RunFailed:
                return result.run(trials)
            raise failure

    def errors(
        self, result: Runner, gotten: Sequence[Values], judge: Judge, *, with_summaries: bool = False
    ) -> list[OutputError]:
        errors = []
        for name, budget in judge.budgets.items():
            gauge, values = self._gauge(name, result), [got[name] for got in gotten]
            first, *others = gauge.errors(values, budget, judge.held_out)
            if with_summaries and first.error is not None:
                first.summary = gauge.summary(values)
            errors += [first, *others]
        return errors

    def _gauge(self, name: str, result: Runner) -> Gauge:
        if (key := (name, _kind(result))) not in self._gauges:
            value = value_behind(next(end for end in self.target.graph.outputs if end.name == name), result.adapters)
            self._gauges[key] = Gauge(name, value, [trial.values[name] for trial in self.trials_for(result)])
        return self._gauges[key]

    def _comparisons(self, want: Values, got: Values, judge: Judge) -> list[OutputComparison]:
        comparisons = [compare(name, want[name], got[name], judge.tolerances[name]) for name in self.outputs]
        for comparison in comparisons:
            comparison.mismatch = comparison.mismatch if comparison.name in judge.strict else None
        return comparisons

    def _past_near_ties(
        self, result: Runner, judge: Judge, gotten: list[Values], notes: list[str]
    ) -> list[list[OutputComparison]] | None:
        trials = self.trials_for(result)
        pairs = [(t.values[name], got[name]) for t, got in zip(trials, gotten, strict=True) for name in judge.strict]
        if len(result.parts) > 1 or result.feedback or any(has_many_differences(*pair) for pair in pairs):
            return None
        try:
            explained = compare_past_decisions(self.model, self.original_for(result), result, trials, judge)
        except RunFailed:
            return None
        if explained is None:
            return None
        runs, flipped = explained
        notes += once(
            flipped,
            "a near-tie flips {}, so the floats that feed it were compared instead",
            "near-ties flip {}, so the floats that feed them were compared instead",
        )
        return [self._comparisons(want, got, judge) for want, got in runs]

    def _deployment(self, result: Runner, judge: Judge | None) -> Deployment:
        has_decisions = any(is_decision(node) or node.bodies for graph in self.model.graphs() for node in graph.nodes)
        has_decisions |= any("ArgMax" in adapter.remade.values() for adapter in result.adapters)
        return Deployment(self.original_for(result), None if self.original.parts[0].is_random else judge, has_decisions)

    def _structural_complaint(self, parts: Sequence[Runnable], are_parts: bool, contract: Contract) -> str | None:
        for full_check in (True, False):  # the result is held to the strictest check that the original passes
            complaint = next(filter(None, (checker_complaint(part, full_check) for part in parts)), None)
            if not complaint:
                break
            if not checker_complaint(self.original.parts[0], full_check):
                return complaint
        return None if are_parts else interface_complaint(self.target, parts[0].proto, contract)

    @cached_property
    def _is_erratic(self) -> bool:
        judge, again = Judge(self.tolerances([self.model]), self.outputs), self.original.run(self.trials)
        return any(judge.mismatches(trial.values, values) for trial, values in zip(self.trials, again, strict=True))


def _kind(result: Runner) -> Hashable:
    """All results of one kind are held against the same values."""
    return result.seeds_by_name, *(type(adapter) for adapter in result.adapters if adapter.changes_outputs)
