"""A job from start to end: read, run the passes, write, validate, and try again without any rule at fault."""

import gc
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime

from graphlathe import __version__
from graphlathe.analysis.infer import Inference
from graphlathe.errors import ValidationFailed
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import Skeleton, scan
from graphlathe.formats.source import as_onnx_file
from graphlathe.formats.writer import Layout, lay_out
from graphlathe.ir import Model, Scratch
from graphlathe.ir.census import count_ops, count_parameters
from graphlathe.options import Options
from graphlathe.passes import interface
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, declare_shapes, undeclare_shapes
from graphlathe.passes.prepare import prepare
from graphlathe.passes.schedule import Schedule
from graphlathe.report import ModelSummary, Report, ResultFile, RuleInfo, Seconds, Validation
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.registry import RETIRED, REWRITES, select
from graphlathe.task import Task
from graphlathe.validation import samples
from graphlathe.validation.blame import rules_at_fault
from graphlathe.validation.runner import RunFailed, Runnable, shapes_of
from graphlathe.validation.validator import Validator

Progress = Callable[[str], None]
_GROWTH_BYTES, _GROWTH_SHARE = 1 << 16, 0.01


def run(task: Task, progress: Progress = lambda stage: None) -> Report:
    """Write the result into the task's folder, or raise a GraphlatheError and leave nothing there."""
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=task.folder) as scratch, _collector_paused():
        job = _Job(task, Scratch(Path(scratch)), progress)
        outcome = job.attempt()
        if outcome.validation.status == "failed":
            outcome = job.mend(outcome)
        report = job.report(outcome)
        status = report.validation.status
        if status == "failed" or (status == "unverified" and task.options.validation == "require"):
            report.files = []
            raise ValidationFailed(f"the result is not verified: {report.validation.reason}", report)
        for file in outcome.files:
            (outcome.folder / file.name).replace(task.folder / file.name)
        return report


def catalogue() -> list[RuleInfo]:
    return [RuleInfo.model_validate(rewrite, from_attributes=True) for rewrite in REWRITES.values()]


def versions() -> dict[str, str]:
    return {"graphlathe": __version__, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


@dataclass
class _Outcome:
    folder: Path
    files: list[ResultFile]
    summary: ModelSummary
    schedule: Schedule
    validation: Validation

    @property
    def fired(self) -> set[str]:
        return {name for report in self.schedule.reports for name in report.rules}


class _Job:
    def __init__(self, task: Task, scratch: Scratch, progress: Progress) -> None:
        self.task, self.options, self.scratch, self.progress = task, task.options, scratch, progress
        self.enabled = select(task.options)
        self.seconds: dict[str, float] = defaultdict(float)
        self.assumptions: list[str] = []
        self.validator: Validator | None = None
        with self.stage("read"):
            self.path = as_onnx_file(task.source, scratch)
            skeleton = self.scan(scratch)
            model = read_model(skeleton)
            self.before = _summarize(model, self.path.stat().st_size + skeleton.data_bytes)
            self.unspent: tuple[Model, Inference] | None = model, prepare(model, self.options, self.loads)
        if self.options.validation != "off":
            self.set_up_validation(model)
        if self.options.trust_dim_names:
            self.assumptions += [f"input dims named {name} are equal" for name in interface.repeated_dim_names(model)]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.progress(name)
        start, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        self.seconds[name] += time.perf_counter() - start - (sum(self.seconds.values()) - counted)

    def scan(self, scratch: Scratch | None = None) -> Skeleton:
        return scan(self.path, folder=self.task.source.parent, trusted=self.task.trusted, scratch=scratch)

    def original(self) -> Runnable:
        return Runnable(self.scan(), self.task.custom_op_library)

    def loads(self) -> bool:
        try:
            self.original().open()
        except RunFailed:
            return False
        return True

    def set_up_validation(self, model: Model) -> None:
        self.unspent = None  # the validator keeps this one as it is
        feeds = [samples.load_sample(path, model) for path in self.task.samples]
        for shapes in self.options.test_shapes:
            samples.check_shapes(shapes, model, "test_shapes")
        runs = [*map(shapes_of, feeds), *self.options.test_shapes]
        if self.options.trust_dim_names and (name := samples.contradicted_dim_name(runs, model)):
            self.options = self.options.model_copy(update={"trust_dim_names": False})
            self.assumptions.append(f"dim names are not trusted, because {name} has two sizes in one validation input")
        with self.stage("validate"):
            self.validator = Validator(self.original(), model, self.options, feeds)

    def fresh_model(self) -> tuple[Model, Inference]:
        fresh, self.unspent = self.unspent, None
        if fresh is None:
            with self.stage("read"):
                model = read_model(self.scan(self.scratch))
                fresh = model, prepare(model, self.options, self.loads)
        return fresh

    def attempt(self, dropped: frozenset[str] = frozenset()) -> _Outcome:
        faults: list[str] = []

        def checkpoint(model: Model, name: str) -> None:
            if self.options.level < 0 and self.validator and not dropped and not faults:
                verdict = self.check(self.write(lay_out(model, self.options.name), "checkpoint")[0])
                if verdict.status == "failed":
                    faults.append(f"after the pass {name}, {verdict.reason}")

        model, schedule, layout = self.optimize(self.options, dropped, checkpoint)
        if layout.size > self.size_limit and 0 < self.options.fold_limit <= Options().fold_limit:
            # Many small folds can add up.
            frugal = self.optimize(self.options.model_copy(update={"fold_limit": 0}), dropped, checkpoint)
            if frugal[2].size < layout.size - _GROWTH_BYTES or frugal[2].size <= self.size_limit:
                model, schedule, layout = frugal
        folder, files = self.write(layout, "result")
        validation = self.check(folder)
        if faults:
            validation.status, validation.reason = "failed", faults[0]
        return _Outcome(folder, files, _summarize(model, layout.size), schedule, validation)

    @property
    def size_limit(self) -> float:
        return self.before.bytes + max(_GROWTH_BYTES, self.before.bytes * _GROWTH_SHARE)

    def optimize(
        self, options: Options, dropped: frozenset[str], checkpoint: Callable[[Model, str], None]
    ) -> tuple[Model, Schedule, Layout]:
        model, inference = self.fresh_model()
        with self.stage("optimize"):
            context = Context(model, options, self.scratch, inference, self.enabled - dropped)
            schedule = Schedule(context, self.progress, lambda name: checkpoint(model, name))
            schedule.optimize()
            if options.input_shapes or options.dims:
                interface.fix_output_shapes(model)
        with self.stage("write"):
            if options.level != 0 and DECLARE_SHAPES in context.enabled:
                declare_shapes(model, context.enabled)
            layout = lay_out(model, options.name, options.external_data)
            if options.level != 0 and layout.size > self.size_limit:
                undeclare_shapes(model)
                layout = lay_out(model, options.name, options.external_data)
        return model, schedule, layout

    def write(self, layout: Layout, place: str) -> tuple[Path, list[ResultFile]]:
        folder = self.scratch.folder / place
        folder.mkdir(exist_ok=True)
        with self.stage("write"):
            return folder, layout.write(folder)

    def check(self, folder: Path) -> Validation:
        if self.validator is None:
            return Validation(status="off")
        with self.stage("validate"):
            return self.validator.check(folder / self.options.name)

    def mend(self, failed: _Outcome) -> _Outcome:
        def attempt(dropped: frozenset[str]) -> tuple[bool, Collection[str]]:
            gc.collect()
            outcome = self.attempt(dropped)
            return outcome.validation.status != "failed", outcome.fired

        rounding = frozenset(name for name in self.enabled if not REWRITES[name].exact)
        dropped = rules_at_fault(attempt, failed.fired, rounding) if failed.fired else None
        if dropped is None:
            return failed
        outcome = self.attempt(dropped)
        outcome.validation.dropped_rules = sorted(dropped)
        outcome.validation.reason = outcome.validation.reason or f"with the dropped rules: {failed.validation.reason}"
        return outcome

    def report(self, outcome: _Outcome) -> Report:
        outcome.validation.assumptions[:0] = self.assumptions
        return Report(
            id=self.task.id,
            versions=versions(),
            files=outcome.files,
            before=self.before,
            after=outcome.summary,
            new_op_types=sorted(outcome.summary.op_types.keys() - self.before.op_types.keys()),
            passes=outcome.schedule.reports,
            memo=outcome.schedule.bodies.use,
            validation=outcome.validation,
            hints=[RETIRED[name] for name in (*self.options.skip, *self.options.enable) if name in RETIRED],
            seconds=Seconds.model_validate(self.seconds),
        )


def _summarize(model: Model, size: int) -> ModelSummary:
    ops = count_ops(model)
    return ModelSummary(
        ops=ops.total(), bytes=size, parameters=count_parameters(model), op_types=dict(ops.most_common())
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is one big cycle of live objects, which the collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
