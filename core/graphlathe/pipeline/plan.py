"""From options to a list of steps."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from graphlathe.effects.steps import EffectSteps
from graphlathe.errors import InvalidOption
from graphlathe.ir import Scratch
from graphlathe.options import Options
from graphlathe.passes.captures import SHARE_WEIGHTS
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, declare_shapes
from graphlathe.passes.functions import INLINE
from graphlathe.passes.manager import Pass, PassManager, Step
from graphlathe.passes.optimizer import Optimizer, apply_everywhere, inline_everywhere, remove_dead, replay
from graphlathe.pipeline import catalogue
from graphlathe.pipeline.prepare import Prepared
from graphlathe.report import Firing
from graphlathe.rewrite.builder import CSE
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.emitter import MERGE_CONSTANTS
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.rule import RuleSet
from graphlathe.rules import FAMILIES
from graphlathe.targets import TARGETS
from graphlathe.transforms import interface
from graphlathe.transforms.contract import Batch, Contract
from graphlathe.transforms.io_types import CHANGE_TYPES, change_types
from graphlathe.transforms.opset import (
    AVOID_OPS,
    CONVERT_OPSET,
    DETOUR,
    FUSION_OPSET,
    check_avoided,
    convert_opset,
    lower_ir_version,
    ops_missing_from,
    take_detour,
)
from graphlathe.transforms.precision import CONVERT_PRECISION, convert_precision
from graphlathe.transforms.quantization.emit import QUANTIZE, Quantization, quantize
from graphlathe.transforms.renaming import rename, strip

_FOLD_SHAPES = apply_everywhere(
    "fold_shapes", FAMILIES["shapes"] + FAMILIES["no-ops"].where(lambda rule: "Slice" in rule.ops)
)


@dataclass
class Program:
    """A plan made ready for one model, with the parts that leave something for the report."""

    context: Context
    optimizer: Optimizer
    effects: EffectSteps
    contract: Contract
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """All that decides a result. A search tries several."""

    options: Options
    user_rules: RuleSet = field(default_factory=RuleSet)
    dropped: frozenset[str] = frozenset()
    quantization: Quantization | None = None
    wide: Mapping[str, str] = field(default_factory=dict)
    """For fp16: the values that validation saw out of its range, each with what it saw."""
    pinned: frozenset[str] = frozenset()
    """For fp16: the results of the nodes that a search has left in float32."""

    def changed(self, **options: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=options))

    def without(self, names: Collection[str]) -> Self:
        return replace(self, dropped=self.dropped.union(names))

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in (*catalogue.entries(), *self.user_rules)}

    def check(self) -> None:
        """Refuses a misspelled rule, and one that is asked for but could not run."""
        options = self.options
        self.named([*options.explain, *options.skip])
        for name in options.enable:
            if options.exact and not any(self.entries[each].exact for each in self.named([name])):
                raise InvalidOption(f"enable: {name} changes the last bits, which exact forbids")
            if options.target != "onnxruntime" and {self.entries[n].family for n in self.named([name])} == {
                "onnxruntime"
            }:
                raise InvalidOption(f"enable: {name} needs target=onnxruntime")
        if options.exact and options.target == "onnxruntime":
            raise InvalidOption("the fusions of target=onnxruntime change the last bits, which exact forbids")

    def named(self, names: Collection[str]) -> set[str]:
        return catalogue.named(names, list(self.entries.values()))

    @cached_property
    def enabled(self) -> frozenset[str]:
        """`skip` wins over `enable`."""
        options = self.options
        added, left_out = self.named(options.enable), self.named(options.skip) | self.dropped
        if options.functions == "keep":
            left_out.add(INLINE.name)
        allowed = (
            e for e in self.entries.values() if (e.default or e.name in added) and (e.exact or not options.exact)
        )
        return frozenset(entry.name for entry in allowed) - left_out

    def context(self, prepared: Prepared, scratch: Scratch) -> Context:
        options, model, target, enabled = self.options, prepared.model, TARGETS[self.options.target], self.enabled
        if any(target.overwrites_operands(node) for graph in model.graphs() for node in graph.nodes):
            enabled -= {MERGE_CONSTANTS.name, CSE.name, SHARE_WEIGHTS.name}
        trace: list[Firing] | None = [] if options.trace else None
        avoid = frozenset(options.avoid)
        return Context(
            model, scratch, prepared.inference, target, enabled, options.fold_limit, options.keep, avoid, trace=trace
        )

    def in_full_precision(self) -> Self:
        """The plan as far as the precision, for one plain file from which a later attempt goes on."""
        return self.changed(
            precision=None,
            kernels=False,
            format="onnx",
            parts=[],
            name="model.onnx",
            external_data="auto",
            rename={},
            io_types={},
        )

    def program(self, prepared: Prepared, scratch: Scratch, earlier: Contract | None = None) -> Program:
        """With the contract of an earlier result in full precision, the model is that result."""
        options, level, context = self.options, abs(self.options.level), self.context(prepared, scratch)
        contract = copy.deepcopy(earlier) or Contract(may_fix_dims=bool(options.input_shapes or options.dims))
        optimizer = Optimizer(catalogue.generic_rules().where(context.allows))
        effects = EffectSteps(
            prepared.effects,
            optimizes=level == 2,
            clusters=options.kernels,
            lowers=options.effects == "lower",
            trusts_names=options.trust_dim_names,
        )
        own, fusions = prepared.model.graph.opset, TARGETS[options.target].fusions.where(context.allows)
        batch = prepared.batch
        opset, fuses = options.opset or own, level == 2 and bool(fusions)
        convert = partial(convert_opset, opset=opset, must_run=options.validation != "off")
        to_opset, spell_out = Pass(CONVERT_OPSET, convert), Pass(AVOID_OPS, convert)
        takes_detour = fuses and opset < FUSION_OPSET and context.allows(DETOUR) and own > 0
        to_precision = partial(
            convert_precision,
            precision=options.precision or "",
            keep=options.keep_precision,
            wide=self.wide,
            pinned=self.pinned,
            contract=contract,
        )
        users_rules = apply_everywhere("apply_user_rules", self.user_rules)
        to_int8 = partial(quantize, quantization=self.quantization, contract=contract) if self.quantization else None
        rewriting: list[tuple[object, Step | None]] = [
            (True, effects.open),
            (batch or (level == 2 and (opset != own or self.user_rules)), inline_everywhere),
            (batch or (level == 2 and opset > own), _FOLD_SHAPES),  # both need parameters to be constants
            (opset > own, _avoiding(None, to_opset)),  # optimizing may yet remove what is avoided
            (batch, partial(_change_batch, batch=batch, contract=contract) if batch else None),
            (level and self.user_rules, users_rules),  # once on the model as its author knows it
            (takes_detour, Pass(DETOUR, take_detour)),
            (level == 1, remove_dead),
            (level == 1, replay),
            (level == 2, _avoiding(ops_missing_from(opset), optimizer) if opset < own and not fuses else optimizer),
            (fuses, apply_everywhere("fuse_for_target", fusions)),
            (opset < own or takes_detour or options.avoid, to_opset if opset < own or takes_detour else spell_out),
            (level == 2 and (opset < own or fuses or options.avoid), optimizer),
            (level and self.user_rules, users_rules),
        ]
        finishing: list[tuple[object, Step | None]] = [
            (options.precision in ("fp16", "fp32"), Pass(CONVERT_PRECISION, to_precision)),
            (True, Pass(QUANTIZE, to_int8) if to_int8 else None),
            (True, effects.close),
            (options.io_types, Pass(CHANGE_TYPES, partial(change_types, wishes=options.io_types, contract=contract))),
            (options.avoid, spell_out),  # what the steps since have made
            (level, remove_dead),
            (options.avoid, lambda _: check_avoided(context)),
            (options.opset and opset <= own, lambda _: lower_ir_version(context.model)),
            (True, partial(_declare, contract=contract, infers=level != 0)),
            (options.rename, lambda _: rename(context.model.graph, options.rename, contract)),
            (options.strip, lambda _: strip(context.model)),
        ]
        lines = finishing if earlier else [*rewriting, *finishing]
        return Program(context, optimizer, effects, contract, [step for is_wanted, step in lines if is_wanted and step])


def _avoiding(ops: frozenset[str] | None, step: Step) -> Step:
    def run(manager: PassManager) -> None:
        context = manager.context
        before, context.avoid = context.avoid, frozenset() if ops is None else context.avoid | ops
        step(manager)
        context.avoid = before

    return run


def _change_batch(manager: PassManager, batch: Batch, contract: Contract) -> None:
    from graphlathe.transforms.batch import CHANGE_BATCH, change_batch  # few requests need it

    Pass(CHANGE_BATCH, partial(change_batch, batch=batch, contract=contract))(manager)


def _declare(manager: PassManager, contract: Contract, infers: bool) -> None:
    context = manager.context
    if contract.may_fix_dims:
        interface.fix_output_shapes(context.model)
    if infers:
        contract.corrected += interface.correct_output_shapes(context.model)
        if context.allows(DECLARE_SHAPES):
            declare_shapes(context)
