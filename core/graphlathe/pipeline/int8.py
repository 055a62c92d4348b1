"""Searching for the fastest int8 model within an error budget.

Every layer starts in its fastest form. If that misses the budget, each form's effect on the outputs is measured, the
steps to finer forms and to float are ranked by the error that they remove for the time that they cost, and a bisection
finds how many of them it takes.
"""

import bisect
import math
from dataclasses import dataclass, field, replace

import numpy as np

from graphlathe.errors import InvalidOption
from graphlathe.ir import Array, Node, dtypes
from graphlathe.pipeline.attempt import Outcome, attempt, reread
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.plan import Plan
from graphlathe.pipeline.probing import Perturbation
from graphlathe.report import KeptNode, LayerError, Precision
from graphlathe.runtime import RunFailed
from graphlathe.transforms.quantization.calibration import local_error, plain_form, product_forms, rounded_against
from graphlathe.transforms.quantization.emit import FOLLOWERS, Quantization, activated
from graphlathe.transforms.quantization.layers import (
    FIRST_OPSET,
    PER_CHANNEL_OPSET,
    Form,
    kind_of,
    layers_of,
    obstacle,
    weight_of,
)
from graphlathe.transforms.selection import chosen_nodes, nothing_converted
from graphlathe.validation.budgets import Budget, share_used

_CALIBRATION_ROWS = 256
_INTEGER_COST = 0.4
"""The time of an integer product, as a share of the float one's."""
_PASS_COST = 12
"""One more pass over an element of the activations takes as long as this many float multiplications."""
_NO_SAMPLES = (
    "there were fewer than two samples, so nothing was calibrated, and the error on made-up or so few inputs "
    "tells little about real ones"
)


@dataclass
class _Layer:
    index: int
    node: Node
    forms: list[Form] = field(default_factory=list)
    """From the fastest to the finest."""
    errors: list[float] = field(default_factory=list)
    reason: str | None = None
    """Why it stays in float whatever the budget."""
    rows: float = 1
    """How often a run uses its weight."""

    def cost(self, level: int) -> float:
        """The time at a level, in float multiplications. The level after the last form is float."""
        weight = weight_of(self.node)
        if level == len(self.forms) or self.node.op == "Gather":  # a table is no faster, but smaller
            return self.rows * weight.size * (level == len(self.forms))
        form, passes = self.forms[level], 0.0
        if self.node.op != "Conv":
            inputs, outputs = form.weight.shape
            passes = inputs * (3 * form.by_row + (form.smoothing is not None) + (form.centre is not None))
            passes += outputs * form.by_row
        return self.rows * (weight.size * _INTEGER_COST + passes * _PASS_COST)


class _Search:
    def __init__(self, job: Job, plan: Plan, base: Outcome) -> None:
        self.job, self.plan, self.base, self.validator = job, plan, base, job.validator
        self.model = reread(job, base).model
        if self.model.graph.opset < FIRST_OPSET:
            raise InvalidOption(f"precision=int8 needs opset {FIRST_OPSET} or later; add opset={PER_CHANNEL_OPSET}")
        samples = [index for index, trial in enumerate(self.validator.trials) if trial.origin]
        self.is_calibrated = len(samples) > 1
        self.held_out = samples[len(samples) - max(1, len(samples) // 3) :] if self.is_calibrated else []
        seen = [index for index in samples if index not in self.held_out] if self.is_calibrated else [0]
        self.runner, self.calibrated_on = self.validator.runner([base.path], base.contract), len(seen)
        trials = [self.validator.trials_for(self.runner)[index] for index in seen]
        self.feeds = [feed for trial in trials for feed in self.runner.feeds(trial)[::-1]]
        """The last step comes first, since a first state is often all zeros."""
        self.judge = self.validator.lossy_judge({}, self.held_out)
        self.headroom = 1 / (1 + 1 / math.sqrt(len(self.validator.trials)))
        """The share of the budget to aim at. The fewer the samples, the further later inputs can be from them."""
        self.errors: dict[frozenset[tuple[int, int]], float] = {}
        self.ranges: dict[str, tuple[float, float]] = {}
        self.layers = [
            _Layer(index, node, reason=self._obstacle(node)) for index, node in enumerate(layers_of(self.model))
        ]
        self.free = [layer for layer in self.layers if layer.reason is None]

    def _obstacle(self, node: Node) -> str | None:
        if chosen_nodes(self.plan.options.keep_precision)(node):
            return "keep_precision names it"
        if node.op == "Conv" and not (self.is_calibrated and node in self.model.graph.nodes):
            return "a Conv needs the ranges of its values, which takes two samples and a place outside any body"
        return obstacle(node)

    def calibrate(self) -> None:
        graph, scratch = self.model.graph, self.job.scratch
        visible = [layer.node for layer in self.free if self.is_calibrated and layer.node in graph.nodes]
        rows: dict[str, list[Array]] = {node.inputs[0].name: [] for node in visible if kind_of(node) == "product"}
        convs = [node for node in visible if node.op == "Conv"]
        followers = [
            node for node in graph.nodes if convs and node.op in FOLLOWERS and node.output.dtype == dtypes.FLOAT
        ]
        ranged = {node.inputs[0].name for node in convs} | {activated(node).name for node in (*convs, *followers)}
        random = np.random.default_rng(0)
        for values in self.runner.observe(sorted(ranged | rows.keys()), self.feeds):
            for name, array in values.items():
                if name in ranged:
                    low, high = self.ranges.get(name, (0.0, 0.0))
                    self.ranges[name] = min(low, float(array.min(initial=0))), max(high, float(array.max(initial=0)))
                if name in rows and array.size:
                    rows[name].append(_some_rows(array, -(-_CALIBRATION_ROWS // len(self.feeds)), random))
        self.ranges = {name: span for name, span in self.ranges.items() if math.isfinite(span[1] - span[0])}
        for number, layer in enumerate(self.free, 1):
            self.job.stage.progress(f"quantize layer {number} of {len(self.free)}")
            node, seen = layer.node, rows.get(layer.node.inputs[0].name) if layer.node in visible else None
            is_ranged = node.op != "Conv" or {node.inputs[0].name, activated(node).name} <= self.ranges.keys()
            if not (
                is_ranged
                and np.isfinite(weight_of(node).array()).all()
                and all(np.isfinite(x).all() for x in seen or ())
            ):
                layer.reason = "its weight or its values are not finite"
            elif seen and kind_of(node) == "product":
                forms = product_forms(node, np.concatenate(seen), scratch)
                # The first sample is left out, or probing with it would not see what the weights cost.
                layer.forms = rounded_against(np.concatenate(seen[1:]), node, forms, scratch) if seen[1:] else forms
            else:
                form = plain_form(node, scratch, has_one_scale=node.op == "Conv" and graph.opset < PER_CHANNEL_OPSET)
                layer.forms = [replace(form, by_row=kind_of(node) == "product")]
        self.free = [layer for layer in self.free if layer.reason is None]

    def probe(self) -> None:
        """Measure what each form does to the outputs when it alone is in int8."""
        visible = [layer for layer in self.free if layer.node in self.model.graph.nodes]
        nodes, feed = [layer.node for layer in visible], self.feeds[0]
        names = {value.name for node in nodes for value in (node.inputs[node.op == "Gather"], node.output)}
        values = {name: v for some in self.runner.observe(sorted(names), [feed]) for name, v in some.items()}
        # This is one step, so a state's error must count here.
        states = dict.fromkeys(self.runner.feedback.values(), Budget(None, self.plan.options.max_error))
        budgets = {**self.judge.budgets, **states}
        model = Perturbation(self.runner, self.model.graph, [node.output.name for node in nodes], feed, budgets)
        for number, layer in enumerate(visible, 1):
            self.job.stage.progress(f"probe layer {number} of {len(visible)}")
            node = layer.node
            x, y = values[node.inputs[node.op == "Gather"].name], values[node.output.name]
            layer.rows = 1 if node.op == "Gather" else y.size / len(layer.forms[0].scales)
            try:
                errors = (local_error(node, form, x, y, self.ranges) for form in layer.forms)
                layer.errors = [min(model.effect({node.output.name: error}), 1e3) for error in errors]
            except RunFailed:  # the error has flipped a decision
                layer.errors = [1e3] * len(layer.forms)
        typical = float(np.median([layer.errors[-1] for layer in visible] or [1]))
        for layer in self.free:
            layer.errors = layer.errors or [typical] * len(layer.forms)

    def ranked_steps(self) -> list[tuple[int, int]]:
        """Layers and their next levels, those that remove the most squared error for their time first."""
        steps = []
        for layer in self.free:
            level, errors, worth = 0, [*layer.errors, 0.0], math.inf
            while level < len(layer.forms):
                gains = {
                    later: (errors[level] ** 2 - errors[later] ** 2) / max(layer.cost(later) - layer.cost(level), 1)
                    for later in range(level + 1, len(errors))
                }
                level = max(gains, key=lambda later: (gains[later], later))
                worth = min(worth, gains[level])
                steps.append((-worth, layer.index, level))
        return [(index, level) for _, index, level in sorted(steps)]

    def quantization(self, levels: dict[int, int]) -> Quantization:
        forms = {
            layer.index: layer.forms[n] for layer in self.free if (n := levels.get(layer.index, 0)) < len(layer.forms)
        }
        still_read = {weight_of(layer.node) for layer in self.layers if layer.index not in forms}
        for layer in self.free:
            if layer.node.op == "Gather" and weight_of(layer.node) in still_read:
                forms.pop(layer.index, None)
        return Quantization(forms, self.ranges, self.plan.options.max_error, self.held_out)

    def fewest_steps(self, aim: float) -> dict[int, int] | None:
        """The levels that keep within an error, or None if that leaves no layer in int8."""
        steps = self.ranked_steps()
        count = bisect.bisect_left(range(len(steps)), True, key=lambda n: self.error(dict(steps[:n])) <= aim)
        levels = dict(steps[:count])
        return levels if self.quantization(levels).forms else None

    def error(self, levels: dict[int, int]) -> float:
        """As a share of the budget."""
        if (key := frozenset(levels.items())) not in self.errors:
            self.errors[key] = self._measured_error(levels)
        return self.errors[key]

    def _measured_error(self, levels: dict[int, int]) -> float:
        self.job.stage.progress(f"try int8 with {len(levels)} layers refined")
        plan = replace(self.base.plan, quantization=self.quantization(levels))
        outcome = attempt(self.job, plan, base=self.base, validates=False)
        try:
            with self.job.stage("validate"):
                runner = self.validator.runner([outcome.path], outcome.contract)
                gotten = runner.run(self.validator.trials_for(runner), runner.as_deployed)
                return share_used(self.validator.errors(runner, gotten, self.judge))
        except RunFailed:
            return math.inf
        finally:
            outcome.discard()

    def summary(self, quantization: Quantization) -> Precision:
        kept, layers = [], []
        for layer in self.layers:
            form = quantization.forms.get(layer.index)
            if layer.errors:
                effect = layer.errors[next((n for n, each in enumerate(layer.forms) if each is form), -1)]
                layers.append(LayerError(node=layer.node.label, error=effect, form=str(form or "float")))
            if form is None:
                cost = (
                    f"it alone would cost an error of {layer.errors[-1]:.2g}"
                    if layer.errors
                    else "a float layer shares its weight"
                )
                kept.append(KeptNode(node=layer.node.label, reason=layer.reason or cost))
        return Precision(error=None, converted=len(quantization.forms), kept=kept, layers=layers)


def _some_rows(array: Array, count: int, random: np.random.Generator) -> Array:
    """The loudest row is always among them, since it sets a tensor's scale."""
    rows = array.reshape(-1, array.shape[-1])
    return np.asarray(rows[np.unique([np.abs(rows).max(1).argmax(), *random.permutation(len(rows))[:count]])])


def within_error(job: Job, plan: Plan, base: Outcome) -> Outcome:
    """`base` is the plan's right result in float."""
    if base.validation.status != "passed":
        return base.refused(f"int8 cannot be held to max_error: {base.validation.reason}")
    for origin, sample in job.validator.samples:
        for name in (name for name, array in sample.items() if array.dtype.kind == "f" and np.isnan(array).any()):
            raise InvalidOption(f"samples: {origin!r} has a NaN in {name!r}, so int8 cannot be calibrated on it")
    search, levels = _Search(job, plan, base), dict[int, int]()
    with job.stage("optimize"):
        search.calibrate()
        if not search.quantization({}).forms:
            raise nothing_converted("int8", search.summary(search.quantization({})).kept, search.model)
        if search.error({}) > search.headroom:
            search.probe()
            aims = (search.fewest_steps(aim) for aim in (search.headroom, 1))
            if (found := next((each for each in aims if each is not None), None)) is None:
                budget = "the budgets" if plan.options.metric else f"max_error={plan.options.max_error:g}"
                least = f"the least error was {min(search.errors.values()):.3g} times that"
                return base.refused(f"no layer can be in int8 within {budget}; {least}")
            levels = found
    quantization = search.quantization(levels)
    outcome = attempt(job, replace(plan, quantization=quantization), base=base)
    outcome.contract.precision = search.summary(quantization)
    calibration = f"{search.calibrated_on} samples calibrated int8, and {len(search.held_out)} others checked it"
    outcome.validation.assumptions.append(calibration if search.is_calibrated else _NO_SAMPLES)
    return outcome
