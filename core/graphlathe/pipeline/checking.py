"""Saying where a model runs as it is."""

import shlex
from collections.abc import Sequence

from graphlathe.contract import Contract
from graphlathe.frontends.original import Original
from graphlathe.frontends.reference import Reference
from graphlathe.ir import Model, Scratch
from graphlathe.ir.declarations import declared_shape
from graphlathe.options import CheckOptions, Options
from graphlathe.pipeline.fitting import by_the_list, obstacle
from graphlathe.pipeline.locating import Locator
from graphlathe.pipeline.stages import Stages
from graphlathe.report import Check, Obstacle, Runtime
from graphlathe.runtime import RunFailed
from graphlathe.targets import TARGET_NAMES, target_named
from graphlathe.targets.backend import Backend
from graphlathe.targets.portable import Portable, kind_of
from graphlathe.task import Task
from graphlathe.validation.elsewhere import run_elsewhere
from graphlathe.validation.runnable import shapes_of
from graphlathe.validation.validator import Validator


def check_model(task: Task, given: CheckOptions, scratch: Scratch, stage: Stages) -> Check:
    original = Original(task, scratch)
    options = Options(**{name: value for name, value in given.asked.items() if name != "target"})
    reference = Reference(original, options)
    validator, found = reference.validator, []
    for target in map(target_named, dict.fromkeys(given.target or TARGET_NAMES[1:])):
        stage.progress(f"check {target.title}")
        found.append(runtime := _runtime(validator, target, scratch))
        if runtime.status == "failed" and not target.is_the_reference:
            runtime.command = _command(task.label(task.source) or "model.onnx", target, validator)
    return Check(targets=found, source=task.label(task.source) or None, assumptions=reference.notes_on_samples)


def _runtime(validator: Validator, target: Portable, scratch: Scratch) -> Runtime:
    listed = by_the_list(validator.model, target)
    if target.is_the_reference and not validator.original_loads:
        return listed.model_copy(update={"status": "failed", "obstacles": [_unlocated(validator.obstacle or "")]})
    if validator.obstacle:
        return listed.model_copy(update={"note": f"it was not run, since {validator.obstacle}"})
    if target.is_the_reference:
        return listed.model_copy(update={"status": "passed"})
    try:
        backend = target.backend(scratch)
    except RunFailed as error:
        return listed.model_copy(update={"note": target.why_not_run(error)})
    if backend is None:
        return listed
    try:
        return _run(validator, target, backend, scratch)
    finally:
        backend.close()


def _run(validator: Validator, target: Portable, backend: Backend, scratch: Scratch) -> Runtime:
    runner = validator.runner_of(validator.original.parts, Contract())
    verdict = run_elsewhere(validator, runner, Contract(), validator.model, backend)
    runtime = Runtime(target=target.name, version=backend.version, status="passed", errors=verdict.errors)
    if verdict.complaint:
        locator = Locator(runner.parts[0], verdict, backend, scratch)
        reasons = {kind_of(node): reason for node, reason in locator.suspects()}
        alike = [obstacle(node, reasons[kind_of(node)]) for node in locator.nodes if kind_of(node) in reasons]
        runtime.status = "failed"
        runtime.obstacles = _joined(alike or [_unlocated(verdict.complaint)], by_the_list(validator.model, target))
    return runtime


def _unlocated(reason: str) -> Obstacle:
    return Obstacle(node="", op="", reason=reason)


def _joined(found: Sequence[Obstacle], listed: Runtime) -> list[Obstacle]:
    """A run stops at the first obstacle, and the list knows of others."""
    nodes = {each.node for each in found}
    return [*found, *(each for each in listed.obstacles if each.node not in nodes)]


def _command(source: str, target: Portable, validator: Validator) -> str:
    words = ["graphlathe", "optimize", source, f"{target.name}.onnx", "--target", target.name]
    if target.needs_static_shapes and validator.trials:
        shapes = shapes_of(validator.trials[0].feed)
        for name in _dynamic_inputs(validator.model):
            words += ["--input-shapes", f"{name}:{','.join(map(str, shapes[name]))}"]
    return shlex.join(words)


def _dynamic_inputs(model: Model) -> list[str]:
    declared = {v.name: declared_shape(v.declared.type) for v in model.graph.inputs if v.declared and v.stored is None}
    return [name for name, dims in declared.items() if dims is None or not all(isinstance(dim, int) for dim in dims)]
