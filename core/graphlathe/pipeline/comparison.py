"""Holding any two models against each other."""

from dataclasses import replace

from graphlathe.ir import Model, Scratch, dtypes
from graphlathe.options import CompareOptions, Options
from graphlathe.pipeline.original import Original
from graphlathe.pipeline.probing import observe
from graphlathe.pipeline.reference import Reference
from graphlathe.pipeline.reporting import versions
from graphlathe.pipeline.stages import Stages
from graphlathe.report import Difference, MemoUse, Report, Seconds, Validation
from graphlathe.runtime import Feed, RunFailed
from graphlathe.task import Task
from graphlathe.transforms.contract import Contract
from graphlathe.validation import timing
from graphlathe.validation.compare import Tolerance, compare
from graphlathe.validation.runner import Runnable
from graphlathe.validation.validator import Validator


def compare_models(task: Task, given: CompareOptions, scratch: Scratch, stage: Stages) -> Report:
    assert task.other is not None
    options = Options(**given.model_dump(exclude={"max_error"}))
    with stage("read"):
        first, second = Original(task, scratch), Original(replace(task, source=task.other), scratch)
        other = second.prepared(Options()).model
    with stage("validate"):
        validator, runnable = Reference(first, options).validator, second.runnable()
        coarsest = max(Tolerance.of(model, options).coarsest for model in (validator.model, other))
        validator.tolerance = replace(validator.tolerance, coarsest=coarsest)
        validation = _verdict(validator, other, runnable, given.max_error)
    speed, hints = None, []
    if given.measure and validation.runs:
        stage.progress("measure")
        try:
            speed = timing.measure(validator.original, runnable, validator.typical_feed, given.threads, scratch)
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
        options=given.model_dump(mode="json", exclude_defaults=True),
        seconds=Seconds.model_validate(stage.seconds),
    )


def _verdict(validator: Validator, other: Model, runnable: Runnable, max_error: float | None) -> Validation:
    graphs = validator.model.graph, other.graph
    inputs = [{value.name for value in graph.inputs if value.stored is None} for graph in graphs]
    outputs = [{endpoint.name for endpoint in graph.outputs} for graph in graphs]
    for side, (ours, theirs) in (("inputs", inputs), ("outputs", outputs)):
        if ours != theirs:
            return Validation(status="failed", reason=f"their {side} differ: {sorted(ours)} against {sorted(theirs)}")
    if validator.obstacle:
        return Validation(status="unverified", reason=validator.obstacle)
    if max_error is None:
        validation = validator.check_elements([runnable], Contract(), is_delivered=False)
    else:
        validation = validator.check_error([runnable], Contract(), max_error)
    wrong = [index for index, run in enumerate(validation.runs) if any(output.mismatch for output in run.outputs)]
    if wrong:
        validation.first_difference = _first_difference(validator, other, runnable, validator.trials[wrong[0]].feed)
    return validation


def _first_difference(validator: Validator, other: Model, runnable: Runnable, feed: Feed) -> Difference | None:
    """A value whose shape differs is taken to be another that happens to have the name."""
    theirs = {(value.name, value.dtype) for value in other.graph.values() if value.producer}
    ours = (value for value in validator.model.graph.values() if value.producer and value.dtype in dtypes.NATIVE)
    shared = {value.name: value.maker for value in ours if (value.name, value.dtype) in theirs}
    try:
        for wanted, gotten in zip(
            *(observe(model, list(shared), [feed]) for model in (validator.original, runnable)), strict=True
        ):
            for name in (
                name for name in wanted if wanted[name].shape == gotten[name].shape or name in validator.outputs
            ):
                if mismatch := compare(name, wanted[name], gotten[name], validator.tolerance).mismatch:
                    return Difference(value=name, node=str(shared[name]), mismatch=mismatch)
    except RunFailed:
        pass
    return None
