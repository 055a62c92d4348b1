"""Running one plan: read, rewrite, write and validate."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import Layout, lay_out
from graphlathe.ir import Model
from graphlathe.options import Options
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, undeclare_shapes
from graphlathe.passes.manager import PassManager
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.output import Output, make_output
from graphlathe.pipeline.plan import Plan, Program
from graphlathe.pipeline.prepare import Prepared, prepare
from graphlathe.report import PassReport, ResultFile, Validation
from graphlathe.rewrite.context import Context
from graphlathe.transforms import interface
from graphlathe.transforms.contract import Contract
from graphlathe.validation.runnable import Runnable

_GROWTH_BYTES, _GROWTH_SHARE = 1 << 16, 0.01


@dataclass
class Rewritten:
    prepared: Prepared
    program: Program
    passes: list[PassReport]
    layout: Layout
    fault: str | None
    """What a checked level found after some pass."""
    optimized: Context
    """The model before any search for a precision, which hints and explanations are about."""


@dataclass
class Outcome:
    plan: Plan
    rewritten: Rewritten
    output: Output
    folder: Path
    files: list[ResultFile]
    validation: Validation

    @property
    def is_right(self) -> bool:
        return self.validation.status != "failed"

    @property
    def fired(self) -> set[str]:
        return {name for report in self.rewritten.passes for name in report.rules} & self.plan.entries.keys()

    @property
    def suspects(self) -> set[str]:
        """Declaring shapes counts no firings, but can make a runtime refuse the model."""
        return self.fired | {DECLARE_SHAPES.name} if self.rewritten.passes else set()

    @property
    def path(self) -> Path:
        return self.folder / self.files[0].name

    @property
    def contract(self) -> Contract:
        return self.rewritten.program.contract

    def refused(self, reason: str) -> "Outcome":
        return replace(self, validation=self.validation.model_copy(update={"status": "failed", "reason": reason}))

    def discard(self) -> None:
        shutil.rmtree(self.folder)


def attempt(job: Job, plan: Plan, *, base: Outcome | None = None, validates: bool = True) -> Outcome:
    """With a `base` in full precision, it goes on from there. Raises `FaultyRules` if the driver catches some."""
    rewritten = _rewrite(job, plan, base) if base else _rewrite_within_size(job, plan)
    with job.stage("write"):
        output = make_output(rewritten.prepared, rewritten.layout, plan.options, job.scratch)
    folder, files = job.write(output.layout, is_result=True, needs_digests=validates)
    if not validates:
        return Outcome(plan, rewritten, output, folder, files, Validation(status="off"))
    program, fault = rewritten.program, rewritten.fault
    validation = job.check([folder / name for name in output.models], program.contract, are_parts=bool(output.parts))
    if job.reference is None and program.context.inference.has_broken_node():
        fault = _fault_on_loading(job, program.context.model)
    if fault:
        validation.status, validation.reason = "failed", fault
    return Outcome(plan, rewritten, output, folder, files, validation)


def reread(job: Job, outcome: Outcome) -> Prepared:
    """A result as its file has it, with every name final."""
    kept = job.plan.options.model_dump(include={"trust_dim_names", "trust_value_info", "keep", "precision"})
    fresh = prepare(read_model(scan(outcome.path, scratch=job.scratch)), Options(**kept), lambda: True)
    return replace(outcome.rewritten.prepared, model=fresh.model, inference=fresh.inference, effects=None)


def _size_limit(job: Job, options: Options) -> float:
    size = job.original.onnx_bytes
    return (size + max(_GROWTH_BYTES, size * _GROWTH_SHARE)) * (2 if options.precision == "fp32" else 1)


def _constant_bytes(rewritten: Rewritten) -> int:
    """The most that folding less could save."""
    graphs = rewritten.prepared.model.graphs()
    return sum(value.const.nbytes for graph in graphs for value in graph.values() if value.const)


def _rewrite_within_size(job: Job, plan: Plan) -> Rewritten:
    options, limit, rewritten = plan.options, _size_limit(job, plan.options), _rewrite(job, plan)
    needed = min(rewritten.layout.size - limit, _GROWTH_BYTES)
    if needed > 0 and 0 < options.fold_limit <= Options().fold_limit and _constant_bytes(rewritten) >= needed:
        frugal = _rewrite(job, plan.changed(fold_limit=0))  # many small folds can add up
        if frugal.layout.size <= max(limit, rewritten.layout.size - _GROWTH_BYTES):
            return frugal
    return rewritten


def _rewrite(job: Job, plan: Plan, base: Outcome | None = None) -> Rewritten:
    options, faults = plan.options, list[str]()
    with job.stage("read"):
        prepared = reread(job, base) if base else job.original.prepared(options)
    model, program = prepared.model, plan.program(prepared, job.scratch, base.contract if base else None)

    def checkpoint(name: str) -> None:
        if options.level < 0 and job.reference and not faults:
            program.contract.corrected += interface.correct_output_shapes(model)
            folder, [file, *_] = job.write(lay_out(model, options.name))
            if (verdict := job.check([folder / file.name], program.contract)).status == "failed":
                faults.append(f"after the pass {name}, {verdict.reason}")

    with job.stage("optimize"):
        manager = PassManager(program.context, job.stage.progress, checkpoint)
        for step in program.steps:
            step(manager)
    with job.stage("write"):
        layout = lay_out(model, options.name, options.external_data)
        if options.level != 0 and layout.size > _size_limit(job, options):
            undeclare_shapes(model)
            layout = lay_out(model, options.name, options.external_data)
    if base:
        earlier = base.rewritten.program
        program.optimizer, manager.reports = earlier.optimizer, base.rewritten.passes + manager.reports
    return Rewritten(
        prepared,
        program,
        manager.reports,
        layout,
        next(iter(faults), None),
        base.rewritten.optimized if base else program.context,
    )


def _fault_on_loading(job: Job, model: Model) -> str | None:
    folder, [file, *_] = job.write(lay_out(model, "model.onnx"))
    complaint = Runnable(scan(folder / file.name), job.task.custom_op_library).load_complaint()
    return f"the result {complaint}" if complaint and job.original.loads() else None
