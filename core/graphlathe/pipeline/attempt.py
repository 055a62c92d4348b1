"""Running one plan: read, rewrite, write and validate."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import Layout, lay_out
from graphlathe.ir import Model
from graphlathe.options import Options
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, undeclare_shapes
from graphlathe.passes.manager import PassManager
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.output import Output, make_output
from graphlathe.pipeline.plan import Plan, Program
from graphlathe.pipeline.prepare import Prepared
from graphlathe.report import PassReport, ResultFile, Validation
from graphlathe.transforms import interface
from graphlathe.validation.runner import Runnable

_GROWTH_BYTES, _GROWTH_SHARE = 1 << 16, 0.01


@dataclass
class Rewritten:
    prepared: Prepared
    program: Program
    passes: list[PassReport]
    layout: Layout
    fault: str | None
    """What a checked level found after some pass."""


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

    def discard(self) -> None:
        shutil.rmtree(self.folder)


def attempt(job: Job, plan: Plan) -> Outcome:
    """Raises `FaultyRules` if the driver catches some."""
    rewritten = _rewrite_within_size(job, plan)
    with job.stage("write"):
        output = make_output(rewritten.prepared, rewritten.layout, plan.options, job.scratch)
    folder, files = job.write(output.layout, is_result=True)
    program, fault = rewritten.program, rewritten.fault
    validation = job.check([folder / name for name in output.models], program.contract, are_parts=bool(output.parts))
    if job.reference is None and program.context.inference.has_broken_node():
        fault = _fault_on_loading(job, program.context.model)
    if fault:
        validation.status, validation.reason = "failed", fault
    return Outcome(plan, rewritten, output, folder, files, validation)


def _rewrite_within_size(job: Job, plan: Plan) -> Rewritten:
    size, options = job.original.onnx_bytes, plan.options
    limit = (size + max(_GROWTH_BYTES, size * _GROWTH_SHARE)) * (2 if options.precision == "fp32" else 1)
    rewritten = _rewrite(job, plan, limit)
    if rewritten.layout.size > limit and 0 < options.fold_limit <= Options().fold_limit:
        frugal = _rewrite(job, plan.changed(fold_limit=0), limit)  # many small folds can add up
        if frugal.layout.size <= max(limit, rewritten.layout.size - _GROWTH_BYTES):
            return frugal
    return rewritten


def _rewrite(job: Job, plan: Plan, size_limit: float) -> Rewritten:
    options, faults = plan.options, list[str]()
    with job.stage("read"):
        prepared = job.original.prepared(options)
    model, program = prepared.model, plan.program(prepared, job.scratch)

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
        if options.level != 0 and layout.size > size_limit:
            undeclare_shapes(model)
            layout = lay_out(model, options.name, options.external_data)
    return Rewritten(prepared, program, manager.reports, layout, next(iter(faults), None))


def _fault_on_loading(job: Job, model: Model) -> str | None:
    folder, [file, *_] = job.write(lay_out(model, "model.onnx"))
    complaint = Runnable(scan(folder / file.name), job.task.custom_op_library).load_complaint()
    return f"the result {complaint}" if complaint and job.original.loads() else None
