"""What all attempts of one request share: the original, and what a result is held against."""

import math
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from graphlathe.compress import scheme_for
from graphlathe.contract import Contract
from graphlathe.errors import InvalidOption
from graphlathe.formats.writer import Layout
from graphlathe.frontends.original import Original
from graphlathe.ir import Scratch
from graphlathe.legalize.driver import check_opset, op_types_named
from graphlathe.options import JoinOptions
from graphlathe.pipeline import catalogue
from graphlathe.pipeline.plan import Plan
from graphlathe.pipeline.stages import Stages
from graphlathe.report import ResultFile, Validation
from graphlathe.rewrite.rule import RuleSet
from graphlathe.runtime import RunFailed
from graphlathe.task import Task

if TYPE_CHECKING:
    from graphlathe.frontends.reference import Reference
    from graphlathe.frontends.resizing import Resizing
    from graphlathe.targets.backend import Backend
    from graphlathe.validation.validator import Validator

_LARGEST_RULES_FILE = 1 << 20
_SEARCH_SHARE = 0.5


class Job:
    def __init__(self, task: Task, scratch: Scratch, stage: Stages) -> None:
        self.task, self.scratch, self.stage = task, scratch, stage
        self._start = time.monotonic()
        self.plan = Plan(task.options, _read_rules(task))
        self.plan.check()
        if task.samples and task.options.validation == "off" and not (task.options.measure or task.options.tune):
            raise InvalidOption("samples are for validation and timing, so they cannot have validation=off")
        if task.companions and not task.samples:
            raise InvalidOption(f"{min(task.companions)} says how to read samples, and there are none")
        if parts := getattr(task.options, "parts", None):
            requested = list({name: None for group in parts for name in group})
            self.plan = self.plan.changed(outputs=requested, effects="lower")
        if task.options.opset is not None:
            check_opset(task.options.opset, self.plan.target, must_run=task.options.validation != "off")
        with stage("read"):
            self.original, self.resizing = self._read()
        avoided = op_types_named(task.options.avoid, self.original.summary.op_types)
        self.plan = self.plan.changed(avoid=sorted(avoided))
        if (precision := task.options.precision) and (task.options.validation == "off" or not task.options.is_lossy):
            self.plan = replace(self.plan, recipe=scheme_for(precision).unsearched(task.options))
        self.assumptions = self.resizing.assumptions if self.resizing else []
        self.reference: Reference | None = None
        if task.options.validation != "off":
            with stage("validate"):
                self.reference = self._make_reference()
            if precision and task.options.is_lossy and math.isfinite(task.limits.job_time_limit):
                scheme_for(precision).check_time(self.reference.validator, task.limits)
            if task.options.trust_dim_names and (name := self.reference.contradicted_dim_name):
                self.plan = self.plan.changed(trust_dim_names=False)
                self.assumptions.append(f"dim names are not trusted: {name} has two sizes in one validation input")
        self.backend: Backend | None = None
        self.why_not_run: str | None = None
        if self.plan.target.host():
            self._start_backend()

    def _read(self) -> "tuple[Original, Resizing | None]":
        options = self.plan.options
        if isinstance(options, JoinOptions):
            from graphlathe.frontends.join import Joined

            original: Original = Joined(self.task, options, self.scratch)
        else:
            original = Original(self.task, self.scratch)
        if not (options.input_shapes or options.dims):
            return original, None
        from graphlathe.frontends.resizing import resized

        original, options, resizing = resized(original, options)
        self.plan = replace(self.plan, options=options)
        return original, resizing

    def _start_backend(self) -> None:
        options, reference = self.plan.options, self.reference
        try:
            self.backend = (
                self.plan.target.backend(self.scratch) if reference or options.measure or options.tune else None
            )
        except RunFailed as error:
            self.why_not_run = self.plan.target.why_not_run(error)
        is_standard = reference and not (reference.effects and options.effects == "keep")
        self.plan = replace(self.plan, is_run=bool(self.backend and is_standard and not self.validator.obstacle))

    def close(self) -> None:
        if self.backend:
            self.backend.close()

    def _make_reference(self) -> "Reference":
        from graphlathe.frontends import reference  # a command that needs none starts faster

        if self.resizing:
            from graphlathe.frontends.resized_reference import resized_reference

            return resized_reference(self.original, self.plan.options, self.resizing)
        return reference.Reference(self.original, self.plan.options)

    @cached_property
    def sure_reference(self) -> "Reference":
        """Timing needs one even with validation off, for inputs that the original takes."""
        return self.reference or self._make_reference()

    @property
    def validator(self) -> "Validator":
        return self.sure_reference.validator

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def is_short_of_time(self) -> bool:
        """Whether a search should settle for what it has, so that the job ends within its limit."""
        return self.seconds > self.task.limits.job_time_limit * _SEARCH_SHARE

    def write(self, layout: Layout, *, is_result: bool = False) -> tuple[Path, list[ResultFile]]:
        """A result gets a folder of its own. All else is overwritten by the next."""
        folder = self.scratch.new_file() if is_result else self.scratch.folder / "draft"
        folder.mkdir(exist_ok=True)
        with self.stage("write"):
            return folder, layout.write(folder)

    def check(self, paths: list[Path], contract: Contract, *, are_parts: bool = False) -> Validation:
        if self.reference is None:
            return Validation(status="off")
        with self.stage("validate"):
            return self.reference.check(paths, contract, are_parts=are_parts)


def _read_rules(task: Task) -> RuleSet:
    rules = RuleSet()
    for path in task.rules:
        from graphlathe.rewrite.user_rules import parse_rules

        try:
            if path.stat().st_size > _LARGEST_RULES_FILE:
                raise InvalidOption(f"rules: {task.label(path)} is larger than {_LARGEST_RULES_FILE:,} bytes")
            text = path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InvalidOption(f"rules: {task.label(path)} cannot be read as UTF-8 text: {error}") from None
        rules += parse_rules(text, task.label(path), {entry.name for entry in (*catalogue.entries(), *rules)})
    return rules
