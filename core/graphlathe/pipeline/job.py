"""One request: its attempts at a result, and the report on the one that stands."""

import gc
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import onnxruntime

from graphlathe import __version__
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import Layout, lay_out
from graphlathe.ir import Model, Scratch
from graphlathe.options import Options
from graphlathe.passes import interface
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, declare_shapes, undeclare_shapes
from graphlathe.passes.hints import suggest_options
from graphlathe.passes.opset import check_opset
from graphlathe.passes.prepare import Prepared
from graphlathe.passes.schedule import Schedule
from graphlathe.pipeline.original import Original
from graphlathe.pipeline.output import Output, make_output
from graphlathe.pipeline.stages import Stages
from graphlathe.report import Report, ResultFile, Seconds, Validation
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.registry import RETIRED, REWRITES, select
from graphlathe.rules.assumptions import ASSUMPTIONS
from graphlathe.task import Task
from graphlathe.validation.blame import rules_at_fault
from graphlathe.validation.runner import Runnable

if TYPE_CHECKING:
    from graphlathe.pipeline.reference import Reference

_GROWTH_BYTES, _GROWTH_SHARE = 1 << 16, 0.01


def versions() -> dict[str, str]:
    return {"graphlathe": __version__, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


@dataclass
class _Optimized:
    prepared: Prepared
    schedule: Schedule
    layout: Layout
    corrected: list[str]
    """The outputs whose declared shape was wrong."""


@dataclass
class Outcome:
    optimized: _Optimized
    output: Output
    folder: Path
    files: list[ResultFile]
    validation: Validation

    @property
    def fired(self) -> set[str]:
        return {name for report in self.optimized.schedule.reports for name in report.rules} & REWRITES.keys()

    @property
    def suspects(self) -> set[str]:
        """Declaring shapes counts no firings, but can make a runtime refuse the model."""
        return self.fired | {DECLARE_SHAPES} if self.optimized.schedule.reports else set()


class Job:
    def __init__(self, task: Task, scratch: Scratch, stage: Stages) -> None:
        self.task, self.scratch, self.stage = task, scratch, stage
        self.options, self.enabled = task.options, select(task.options)
        if parts := getattr(task.options, "parts", None):
            requested = list({name: None for group in parts for name in group})
            self.options = task.options.model_copy(update={"outputs": requested, "effects": "lower"})
        if task.options.opset is not None:
            check_opset(task.options.opset, must_run=task.options.validation != "off")
        with stage("read"):
            self.original = Original(task, scratch)
        self.size_limit = self.original.onnx_bytes + max(_GROWTH_BYTES, self.original.onnx_bytes * _GROWTH_SHARE)
        if task.options.precision == "fp32":
            self.size_limit *= 2
        self.assumptions: list[str] = []
        self.reference: Reference | None = None
        if self.options.validation != "off":
            with stage("validate"):
                from graphlathe.pipeline import reference  # a command that needs none starts faster

                self.reference = reference.Reference(self.original, self.options)
            if self.options.trust_dim_names and (name := self.reference.validator.contradicted_dim_name):
                self.options = self.options.model_copy(update={"trust_dim_names": False})
                self.assumptions.append(f"dim names are not trusted: {name} has two sizes in one validation input")

    def attempt(self, dropped: frozenset[str] = frozenset()) -> Outcome:
        faults: list[str] = []
        corrected: list[str] = []

        def checkpoint(model: Model, name: str) -> None:
            if self.options.level < 0 and self.reference and not dropped and not faults:
                corrected.extend(interface.correct_output_shapes(model))
                folder, [file, *_] = self._write(lay_out(model, self.options.name), "checkpoint")
                if (verdict := self._check([folder / file.name], corrected)).status == "failed":
                    faults.append(f"after the pass {name}, {verdict.reason}")

        optimized = self._optimize(self.options, dropped, checkpoint)
        if optimized.layout.size > self.size_limit and 0 < self.options.fold_limit <= Options().fold_limit:
            # Many small folds can add up.
            frugal = self._optimize(self.options.model_copy(update={"fold_limit": 0}), dropped, checkpoint)
            if frugal.layout.size <= max(self.size_limit, optimized.layout.size - _GROWTH_BYTES):
                optimized = frugal
        optimized.corrected += corrected
        with self.stage("write"):
            output = make_output(optimized.prepared, optimized.layout, self.options, self.scratch)
        folder, files = self._write(output.layout, "result")
        validation = self._check(
            [folder / name for name in output.models], optimized.corrected, are_parts=bool(output.parts)
        )
        if self.reference is None and optimized.schedule.context.inference.has_broken_node():
            faults += self._faults_on_loading(optimized.prepared.model)
        if faults:
            validation.status, validation.reason = "failed", faults[0]
        return Outcome(optimized, output, folder, files, validation)

    def _optimize(
        self, options: Options, dropped: frozenset[str], checkpoint: Callable[[Model, str], None]
    ) -> _Optimized:
        with self.stage("read"):
            prepared = self.original.prepared(options)
        model = prepared.model
        with self.stage("optimize"):
            context = Context(model, options, self.scratch, prepared.inference, self.enabled - dropped)
            schedule = Schedule(context, prepared.effects, self.stage.progress, lambda name: checkpoint(model, name))
            schedule.optimize()
            if options.input_shapes or options.dims:
                interface.fix_output_shapes(model)
            corrected = interface.correct_output_shapes(model) if options.level != 0 else []
            if options.level != 0 and DECLARE_SHAPES in context.enabled:
                declare_shapes(model, context.enabled)
        with self.stage("write"):
            layout = lay_out(model, options.name, options.external_data)
            if options.level != 0 and layout.size > self.size_limit:
                undeclare_shapes(model)
                layout = lay_out(model, options.name, options.external_data)
        return _Optimized(prepared, schedule, layout, corrected)

    def _write(self, layout: Layout, place: str) -> tuple[Path, list[ResultFile]]:
        folder = self.scratch.folder / place
        folder.mkdir(exist_ok=True)
        with self.stage("write"):
            return folder, layout.write(folder, digests=self.task.needs_digests and place == "result")

    def _check(self, paths: list[Path], corrected: list[str], *, are_parts: bool = False) -> Validation:
        if self.reference is None:
            return Validation(status="off")
        with self.stage("validate"):
            return self.reference.check(paths, are_parts=are_parts, corrected=corrected)

    def _faults_on_loading(self, model: Model) -> list[str]:
        folder, [file, *_] = self._write(lay_out(model, self.options.name), "checkpoint")
        complaint = Runnable(scan(folder / file.name), self.task.custom_op_library).load_complaint()
        return [f"the result {complaint}"] if complaint and self.original.loads() else []

    def mend(self, failed: Outcome) -> Outcome:
        def attempt(dropped: frozenset[str]) -> tuple[bool, Collection[str]]:
            gc.collect()
            outcome = self.attempt(dropped)
            return outcome.validation.status != "failed", outcome.suspects

        if self.options.precision == "fp16":
            options, self.options = self.options, self.options.model_copy(update={"precision": None})
            is_the_precision = attempt(frozenset())[0]
            self.options = options
            if is_the_precision:
                reason = failed.validation.reason or ""
                cause = "is too coarse or too narrow" if " differs: " in reason else "does not work"
                failed.validation.reason = f"fp16 {cause} for this model: {reason}"
                return failed
        rounding = frozenset(name for name in self.enabled if not REWRITES[name].exact)
        dropped = rules_at_fault(attempt, failed.suspects, rounding) if failed.suspects else None
        if dropped is None:
            return failed
        outcome = self.attempt(dropped)
        outcome.validation.dropped_rules = sorted(dropped)
        outcome.validation.reason = outcome.validation.reason or f"with the dropped rules: {failed.validation.reason}"
        return outcome

    def report(self, outcome: Outcome) -> Report:
        options, output, prepared = self.options, outcome.output, outcome.optimized.prepared
        equal = interface.repeated_dim_names(prepared.model) if options.trust_dim_names else []
        outcome.validation.assumptions[:0] = [*self.assumptions, *(f"input dims named {n} are equal" for n in equal)]
        outcome.validation.assumptions += [text for name, text in ASSUMPTIONS.items() if name in outcome.fired]
        hints = [RETIRED[name] for name in (*options.skip, *options.enable) if name in RETIRED]
        hints += suggest_options(prepared.model, options)
        hints += [
            f"the declared shape of the output {name!r} was wrong, and is corrected"
            for name in outcome.optimized.corrected
        ]
        if output.parts and prepared.lost_outputs:
            hints.append(f"no part computes the outputs {prepared.lost_outputs}, since no group names them")
        return Report(
            id=self.task.id,
            versions=versions(),
            files=outcome.files,
            before=self.original.summary,
            after=output.summary,
            new_op_types=sorted(output.summary.op_types.keys() - self.original.summary.op_types.keys()),
            input_mask=prepared.input_mask,
            output_mask=prepared.output_mask,
            parts=output.parts,
            duplicated_bytes=output.duplicated_bytes,
            passes=outcome.optimized.schedule.reports,
            memo=outcome.optimized.schedule.bodies.use,
            kernels=outcome.optimized.schedule.kernels,
            validation=outcome.validation,
            hints=hints,
            seconds=Seconds.model_validate(self.stage.seconds),
        )
