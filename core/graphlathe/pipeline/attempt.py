"""Running one plan: read, rewrite, write and validate."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from graphlathe.compress import scheme_for
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import Layout, lay_out
from graphlathe.options import Options
from graphlathe.passes import interface
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, undeclare_shapes
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.output import Output, make_output
from graphlathe.pipeline.phases import run_phases
from graphlathe.pipeline.plan import Plan
from graphlathe.report import ResultFile, Runtime, Validation
from graphlathe.validation.runnable import Runnable

_GROWTH_BYTES, _GROWTH_SHARE = 1 << 16, 0.01


@dataclass
class Result:
    """A draft that was written, and the verdict on it."""

    plan: Plan
    draft: Draft
    output: Output
    folder: Path
    files: list[ResultFile]
    validation: Validation
    runtime: Runtime | None = None

    @property
    def is_right(self) -> bool:
        return self.validation.status != "failed"

    @property
    def suspects(self) -> set[str]:
        """Declaring shapes counts no firings, but can make a runtime refuse the model."""
        return self.draft.fired | {DECLARE_SHAPES.name} if self.draft.manager.reports else set()

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.output.models]

    def fail(self, reason: str) -> None:
        self.validation.status, self.validation.reason = "failed", reason

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def attempt(job: Job, plan: Plan, start: Draft | None = None, *, validates: bool = True) -> Result:
    """From a checkpoint, or else from the user's file. Raises `FaultyRules` if the driver catches some."""
    faults: list[str] = []
    draft, layout = _rewrite_within_size(job, plan, start, faults)
    with job.stage("write"):
        output = make_output(draft.prepared, layout, plan.options, job.scratch)
    result = Result(plan, draft, output, *job.write(output.layout, is_result=True), Validation(status="off"))
    if validates:
        result.validation = job.check(result.paths, draft.contract, are_parts=bool(output.parts))
        if job.reference is None and draft.context.inference.has_broken_node():
            faults += filter(None, [_fault_on_loading(job, draft)])
        if faults:
            result.fail(faults[0])
    return result


def _rewrite_within_size(job: Job, plan: Plan, start: Draft | None, faults: list[str]) -> tuple[Draft, Layout]:
    """Many small folds can add up to a larger file. Then nothing is folded that grows."""
    options, limit = plan.options, _size_limit(job, plan.options)
    draft, layout = _rewrite(job, plan, start, faults)
    needed = min(layout.size - limit, _GROWTH_BYTES)
    has_folded = not (start and plan.recipe) and 0 < options.fold_limit <= Options().fold_limit
    if has_folded and 0 < needed <= _constant_bytes(draft):
        frugal = _rewrite(job, plan.changed(fold_limit=0), start, faults)
        if frugal[1].size <= max(limit, layout.size - _GROWTH_BYTES):
            return frugal
    return draft, layout


def _size_limit(job: Job, options: Options) -> float:
    size = job.original.onnx_bytes
    return (size + max(_GROWTH_BYTES, size * _GROWTH_SHARE)) * (2 if options.precision == "fp32" else 1)


def _constant_bytes(draft: Draft) -> int:
    """The most that folding less could save."""
    return sum(value.const.nbytes for graph in draft.model.graphs() for value in graph.values() if value.const)


def _rewrite(job: Job, plan: Plan, start: Draft | None, faults: list[str]) -> tuple[Draft, Layout]:
    """A checked level adds to `faults` the first pass after which the model is wrong."""
    options = plan.options
    with job.stage("read"):
        draft = (
            start.copy(plan) if start else Draft(job.original.prepared(options), plan, job.scratch, job.stage.progress)
        )

    def check_pass(name: str) -> None:
        if not faults:
            draft.contract.corrected += interface.correct_output_shapes(draft.model)
            folder, [file, *_] = job.write(lay_out(draft.model, options.name))
            if (verdict := job.check([folder / file.name], draft.contract)).status == "failed":
                faults.append(f"after the pass {name}, {verdict.reason}")

    draft.manager.on_change = check_pass if options.level < 0 else None
    with job.stage("optimize"):
        run_phases(draft, _checkpoints_for(plan, is_first=start is None))
    with job.stage("write"):
        layout = lay_out(draft.model, options.name, options.external_data)
        if draft.level and layout.size > _size_limit(job, options):
            undeclare_shapes(draft.model)
            layout = lay_out(draft.model, options.name, options.external_data)
    return draft, layout


def _checkpoints_for(plan: Plan, *, is_first: bool) -> list[str]:
    """The phases from which a search will start again. A checkpoint costs a copy, so no others get one."""
    precision = None if plan.recipe else plan.options.precision
    tuned = [*["canonicalize"] * is_first, "respell_convs"] if plan.options.tune else []
    return [*tuned, *([scheme_for(precision).phase] if precision else [])]


def _fault_on_loading(job: Job, draft: Draft) -> str | None:
    folder, [file, *_] = job.write(lay_out(draft.model, "model.onnx"))
    complaint = Runnable(scan(folder / file.name), job.task.custom_op_library).load_complaint()
    return f"the result {complaint}" if complaint and job.original.loads() else None
