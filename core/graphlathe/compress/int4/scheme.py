"""Each weight has a few forms, from 4 bits to float. A survey measures what each costs the outputs, and those that
remove the most error for their bytes are taken until the budgets are met."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphlathe.compress.forecast import Choice, Forecasting
from graphlathe.compress.int4.blocks import Blocks, Format, in_blocks
from graphlathe.compress.int4.data import data_for, expected_work
from graphlathe.compress.int4.emit import BlockQuantization, Encoding
from graphlathe.compress.int4.route import route_through
from graphlathe.compress.int4.schedule import Schedule, refuse_if_too_slow
from graphlathe.compress.int4.sweeps import Rounded, Survey, Sweep, power_of
from graphlathe.compress.int4.vocabulary import splits_of
from graphlathe.compress.int4.weights import Weight, layers_of, weights_of
from graphlathe.compress.scheme import Levels, Workbench, nothing_converted, over_budget
from graphlathe.contract import Loss
from graphlathe.errors import CannotConvert
from graphlathe.ir import Array, Scratch
from graphlathe.limits import Limits
from graphlathe.matching.selection import chosen_nodes
from graphlathe.report import KeptNode, LayerError, Precision
from graphlathe.runtime import Resident, RunFailed
from graphlathe.validation.validator import Validator

_BLOCK = 32
_FLOAT_ACTIVATIONS_COST = 1.5
"""In bytes for each weight. They take none, but are several times as slow."""
_SPLIT_COST = 16_384
"""In bytes. A table in two parts needs a dozen more ops."""
_SWEEP_GAIN = 0.75
"""The share of the surveyed error that is usually left after the sweep."""
_MOST_SWEEPS, _LARGEST_DRIFT = 2, 3
"""Layers are rounded again once the foretold error is this many times off the one that they were rounded for."""


class _Form(NamedTuple):
    bits: int
    rounds_activations: bool
    fine_entries: int = 0
    """So many of the first columns have 8 bits instead."""

    def __str__(self) -> str:
        fine = f", the first {self.fine_entries} entries in int8" * bool(self.fine_entries)
        return f"int{self.bits}{fine}" + ", float activations" * (not self.rounds_activations)


@dataclass
class _Stored:
    """A weight that can be converted."""

    weight: Weight
    formats: Sequence[Format]
    rounded: Rounded
    harms: dict[_Form, float]
    """Its level is a place in these, or the one after them for float."""

    def form(self, level: int) -> _Form | None:
        return [*self.harms, None][level]

    def choices(self) -> Iterator[Choice]:
        matrix, formats = self.weight.matrix, {each.bits: each for each in self.formats}
        channels, columns = matrix.shape
        for form, harm in self.harms.items():
            slowness = 0 if form.rounds_activations else _FLOAT_ACTIVATIONS_COST * matrix.tensor.size
            size = formats[form.bits].bytes_for(channels, columns - form.fine_entries)
            size += formats[8].bytes_for(channels, form.fine_entries) + _SPLIT_COST * bool(form.fine_entries)
            yield Choice(size + slowness, harm)
        yield Choice(matrix.tensor.nbytes * (1 + len(self.weight.gains)), 0)

    def allow_splits(self, uses: Array) -> None:
        coarse, fine = (self.harms.get(_Form(bits, True)) for bits in (4, 8))
        if coarse and fine is not None and len(uses) == self.weight.matrix.shape[1]:
            self.harms |= {_Form(4, True, n): fine + (coarse - fine) * share for n, share in splits_of(uses).items()}

    def parts(self, form: _Form, scratch: Scratch) -> list[Blocks]:
        if not (count := form.fine_entries):
            return [self.rounded[form.bits]]
        return [self.rounded[8].part(slice(count), scratch), self.rounded[4].part(slice(count, None), scratch)]


class Int4(Forecasting):
    phase = "quantize"

    @staticmethod
    def check_time(validator: Validator, limits: Limits) -> None:
        work = expected_work(validator, len(layers_of(validator.target)))
        refuse_if_too_slow(validator.target, sum(work.values()), limits)

    def __init__(self, bench: Workbench) -> None:
        self.bench, model, calibration = bench, bench.context.model, bench.calibration
        calibration.refuse_nan("int4")
        self.is_fused = bench.context.target.takes_packed_blocks
        self.weights = weights_of(model, chosen_nodes(bench.options.keep_precision))
        for weight in self.weights:
            if not weight.reason and not np.isfinite(weight.matrix.tensor.array()).all():
                weight.reason = "its weight is not finite"
        self.stored = [_Stored(weight, self._formats(weight), {}, {}) for weight in self.weights if not weight.reason]
        if not self.stored:
            raise nothing_converted("int4", self._summary({}).kept, model, "MatMul, Gemm or Gather with a float matrix")
        self.schedule = Schedule(expected_work(calibration.validator, len(self.stored)), bench.progress)
        self.data = data_for(calibration, self.schedule)
        self.headroom, self.budgets = self.data.headroom, self._budgets()
        self.power = min((power_of(measure) for measure, _ in self.budgets.values()), default=2)
        try:
            self.route = route_through(bench, [(each.weight, each.formats) for each in self.stored], self.data)
            self._survey()
        except RunFailed as error:
            raise CannotConvert(f"precision=int4 could not run the model layer by layer: {error}") from None
        self.choices = [list(each.choices()) for each in self.stored]
        self.first_guess = _SWEEP_GAIN if self.route.seen else 1.0
        self._swept: list[float] = []
        self._recipes: dict[frozenset[tuple[int, int]], BlockQuantization] = {}

    def _formats(self, weight: Weight) -> list[Format]:
        target, channels = self.bench.context.target, weight.matrix.shape[0]
        four = Format(4, _BLOCK, not target.needs_plain_blocks)
        eight = Format(8, 0 if target.needs_plain_blocks else _BLOCK if channels % (2 * _BLOCK) else 2 * _BLOCK, False)
        # The standard Gather takes no type of 4 bits.
        return (
            [eight] if not self.is_fused and any(layer.is_lookup for layer in weight.layers.values()) else [four, eight]
        )

    def _budgets(self) -> dict[str, tuple[str, float]]:
        """One small error seldom moves a top class, so a smooth measure stands in for those that count."""
        validator, outputs = self.bench.calibration.validator, self.bench.calibration.runner.parts[0].proto.graph.output
        budgets = validator.lossy_judge({}).budgets
        return {
            name: (budget.measure if budget.measure in ("absolute", "cosine", "kl") else "relative", budget.limit)
            for name in (output.name for output in outputs)
            if (budget := budgets.get(name)) and budget.limit is not None
        }

    def _survey(self) -> None:
        route, sites = self.route, self.route.sites
        shares, uses = [], dict[int, Array]()
        if sites and self.budgets:
            survey = Resident(Survey, *route.model, sites, list(self.budgets), self.bench.context.scratch.folder)
            survey.call(Survey.start, route.seen[: -(-len(route.seen) // 3)], self.data.probe, self.budgets)
            for index, site in enumerate(sites):
                # Each layer adds a run to those that are under way.
                done = (index / len(sites) + (index / len(sites)) ** 2) / 2
                self.schedule.tell("survey", done, f"probe layer {index + 1} of {len(sites)}")
                finding = survey.call(Survey.step, index)
                self.stored[site.weight].rounded = finding.rounded or self.stored[site.weight].rounded
                shares.append(finding.shares)
                uses |= {} if finding.uses is None else {site.weight: finding.uses}
            for site, found, harm in zip(sites, shares, survey.call(Survey.results), strict=True):
                harms = self.stored[site.weight].harms
                for form, share in found.items():
                    harms[_Form(*form)] = harms.get(_Form(*form), 0) + harm * (share if math.isfinite(share) else 1)
            for table, counts in uses.items():  # a head that is not tied scores the same tokens
                for index in {table, sites[-1].weight}:
                    self.stored[index].allow_splits(counts)
        typical = float(np.median([max(each.harms.values()) for each in self.stored if each.harms] or [1]))
        for each in (each for each in self.stored if not each.harms):  # as in a loop, where no value can be watched
            matrix, scratch = each.weight.matrix.read(), self.bench.context.scratch
            each.rounded = {form.bits: in_blocks(matrix, form, None, None, scratch) for form in each.formats}
            each.harms = {_Form(bits, True): typical * 4.0 ** (4 - bits) for bits in each.rounded}

    def _sweep(self, levels: Levels) -> None:
        sites, forms = self.route.sites, self._forms(levels)
        sweep = Resident(Sweep, *self.route.model, sites, [], self.bench.context.scratch.folder)
        sweep.call(
            Sweep.start, self.route.seen, {i: 8 if form.fine_entries else form.bits for i, form in forms.items()}
        )
        for index, site in enumerate(sites):
            self.schedule.tell("sweep", index / len(sites), f"quantize layer {index + 1} of {len(sites)}")
            if rounded := sweep.call(Sweep.step, index):
                self.stored[site.weight].rounded = rounded

    def _forms(self, levels: Levels) -> dict[int, _Form]:
        return {index: form for index, each in enumerate(self.stored) if (form := each.form(levels.get(index, 0)))}

    def converts_anything(self, levels: Levels) -> bool:
        return bool(self._forms(levels))

    def recipe(self, levels: Levels) -> BlockQuantization:
        if (key := frozenset(levels.items())) in self._recipes:
            return self._recipes[key]
        harm, swept = self.harm_of(levels), self._swept
        is_near = bool(swept) and max(harm, swept[-1]) <= _LARGEST_DRIFT * min(harm, swept[-1])
        if self.route.seen and not is_near and len(swept) < _MOST_SWEEPS and not self.bench.is_short_of_time():
            swept.append(harm)
            try:
                self._sweep(levels)
            except RunFailed:  # rounding has flipped a decision, and the later layers stay as they were rounded
                self._swept = [harm] * _MOST_SWEEPS
        forms, encodings = self._forms(levels), {}
        for index, form in forms.items():
            weight, parts = self.stored[index].weight, self.stored[index].parts(form, self.bench.context.scratch)
            is_table = any(layer.is_lookup for layer in weight.layers.values())
            for place, layer in weight.layers.items():
                encodings[place] = Encoding(parts, form.rounds_activations, is_table, weight.gains.get(layer.matrix))
        loss = Loss(self._summary(forms), needs_budgets=True, held_out=self.data.held_out)
        return self._recipes.setdefault(key, BlockQuantization(encodings, self.is_fused, loss, self.data.note))

    def refusal(self, least_share: float, first_reason: str | None) -> str:
        return over_budget("4 or 8 bits", self.bench.options, least_share, first_reason)

    def _summary(self, forms: Mapping[int, _Form]) -> Precision:
        kept = [
            KeptNode(node=layer.node.label, reason=weight.reason)
            for weight in self.weights
            for layer in weight.layers.values()
            if weight.reason
        ]
        layers, converted = [], 0
        for index, each in enumerate(self.stored):
            form, limit = forms.get(index), max((limit for _, limit in self.budgets.values()), default=1)
            error = limit * (each.harms[form] if form else min(each.harms.values())) ** (1 / self.power)
            for label in (layer.node.label for layer in each.weight.layers.values()):
                layers.append(LayerError(node=label, error=error, form=str(form or "float")))
                kept += [] if form else [KeptNode(node=label, reason=f"it alone would cost an error of {error:.2g}")]
                converted += bool(form)
        return Precision(error=None, converted=converted, kept=kept, layers=layers)


SCHEME = Int4
