"""Holding any two models against each other."""

from dataclasses import replace

from graphlathe.contract import Contract
from graphlathe.errors import InvalidOption
from graphlathe.frontends.original import Original
from graphlathe.frontends.reference import Reference
from graphlathe.ir import Graph, Model, Scratch, dtypes
from graphlathe.options import CompareOptions, Options
from graphlathe.pipeline.reporting import versions
from graphlathe.pipeline.stages import Stages
from graphlathe.report import Difference, MemoUse, Report, Seconds, Validation
from graphlathe.runtime import RunFailed
from graphlathe.task import Task
from graphlathe.validation import timing
from graphlathe.validation.budgets import Budget
from graphlathe.validation.compare import compare
from graphlathe.validation.judge import Judge
from graphlathe.validation.runner import Runner
from graphlathe.validation.validator import Validator


def compare_models(task: Task, given: CompareOptions, scratch: Scratch, stage: Stages) -> Report:
    assert task.other is not None
    if task.rules:
        raise InvalidOption("compare rewrites nothing, so it takes no rules")
    options = Options(**given.asked)
    with stage("read"):
        first, second = Original(task, scratch), Original(replace(task, source=task.other), scratch)
    with stage("validate"):
        reference = Reference(first, options)
        validator, prepared = reference.validator, second.prepared(Options(), lowered=True)
        runner = validator.runner_of([reference.runnable(second, prepared)], Contract())
        validation = _verdict(validator, prepared.model, runner, given.max_error)
    speed, hints = None, []
    if given.measure and validation.runs:
        stage.progress("measure")
        try:
            speed = timing.measure(validator.original, runner, validator.typical_feed, given.threads, scratch)
        except RunFailed as error:
            hints.append(f"nothing was timed: {error}")
    return Report(
        id=task.id,
        versions=versions(),
        files=[],
        before=first.summary,
        after=second.summary,
        new_op_types=sorted(second.summary.op_types.keys() - first.summary.op_types.keys()),
        input_mask=[],
        output_mask=[],
        parts=[],
        duplicated_bytes=0,
        passes=[],
        memo=MemoUse(),
        kernels=[],
        validation=validation,
        hints=hints,
        speed=speed,
        source=task.label(task.source) or None,
        other=task.label(task.other) or None,
        options=given.model_dump(mode="json", exclude_defaults=True),
        seconds=Seconds.model_validate(stage.seconds),
    )


def _verdict(validator: Validator, other: Model, runner: Runner, max_error: float | None) -> Validation:
    if complaint := _interface_complaint(validator.model.graph, other.graph):
        return Validation(status="failed", reason=complaint)
    if validator.obstacle:
        return Validation(status="unverified", reason=validator.obstacle)
    tolerances = validator.tolerances([validator.model, other])
    if max_error is None:
        judge = validator.strict_judge(tolerances, Budget("absolute"))
    else:
        judge = validator.lossy_judge(tolerances)
    validation = validator.compare(runner, judge, as_deployed=not judge.strict)
    wrong = [index for index, run in enumerate(validation.runs) if any(output.mismatch for output in run.outputs)]
    if wrong:
        validation.first_difference = _first_difference(validator, other, runner, judge, wrong[0])
    return validation


def _interface_complaint(first: Graph, second: Graph) -> str | None:
    inputs = [{v.name: v.dtype for v in graph.inputs if v.stored is None} for graph in (first, second)]
    outputs = [{end.name: end.info.type.tensor_type.elem_type for end in graph.outputs} for graph in (first, second)]
    for side, (ours, theirs) in (("input", inputs), ("output", outputs)):
        if ours.keys() != theirs.keys():
            return f"their {side}s differ: {sorted(ours)} against {sorted(theirs)}"
        if retyped := [name for name in ours if ours[name] != theirs[name]]:
            names = dtypes.NAMES
            return "; ".join(f"{side} {n!r} is {names[theirs[n]]} instead of {names[ours[n]]}" for n in retyped)
    return None


def _first_difference(validator: Validator, other: Model, runner: Runner, judge: Judge, run: int) -> Difference | None:
    """A value whose shape differs is taken to be another that happens to have the name."""
    theirs = {(value.name, value.dtype) for value in other.graph.values() if value.producer}
    ours = (value for value in validator.model.graph.values() if value.producer and value.dtype in dtypes.NATIVE)
    shared = {value.name: value.maker for value in ours if (value.name, value.dtype) in theirs}
    try:
        runners = replace(validator.original, seeds_by_name=runner.seeds_by_name), runner
        feeds = [validator.trials[run].feed]
        for wanted, gotten in zip(*(each.observe(list(shared), feeds) for each in runners), strict=True):
            for name in (
                name for name in wanted if wanted[name].shape == gotten[name].shape or name in validator.outputs
            ):
                if mismatch := compare(name, wanted[name], gotten[name], judge.tolerances[name]).mismatch:
                    return Difference(value=name, node=str(shared[name]), mismatch=mismatch)
    except RunFailed:
        pass
    return None
