"""Finding where a wrong result first leaves the original, by the inner values whose names both have."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphlathe.ir import Value, dtypes
from graphlathe.report import Validation
from graphlathe.runtime import RunFailed
from graphlathe.validation import measures
from graphlathe.validation.compare import misfit
from graphlathe.validation.runner import Runner
from graphlathe.validation.validator import Validator

_NOISE, _JUMP = 1e-5, 10


@dataclass
class Divergence:
    """Names of the original's values."""

    near: set[str] = field(default_factory=set)
    """Those where the error jumps, and those on the way there from the last that could be compared."""
    upstream: set[str] = field(default_factory=set)
    """All that these are computed from."""


def divergence(validator: Validator, result: Runner, verdict: Validation) -> Divergence:
    """It is empty if the models cannot be compared inside."""
    wrong = (n for n, run in enumerate(verdict.runs) if any(output.mismatch for output in run.outputs))
    if len(result.parts) > 1 or (run := next(wrong, None)) is None:
        return Divergence()
    try:
        errors = _errors(validator, result, run)
    except RunFailed:
        return Divergence()
    found, inherited, starts = Divergence(), dict[Value, float](), list[Value]()
    for node in validator.model.graph.nodes:
        before = max((inherited.get(value, 0) for value in node.inputs), default=0)
        for value in filter(None, node.outputs):
            inherited[value] = errors.get(value.name, before)
            starts += [value] * (inherited[value] > max(_NOISE, _JUMP * before))
    found.near, found.upstream = _ancestors(starts, errors.keys() - {v.name for v in starts}), _ancestors(starts, set())
    return found


def _errors(validator: Validator, result: Runner, run: int) -> dict[str, float]:
    """A value whose shape differs is taken to be another that happens to have the name."""
    theirs = {name for node in result.parts[0].proto.graph.node for name in node.output}
    ours = (value for value in validator.model.graph.values() if value.producer and value.dtype in dtypes.NATIVE)
    names, trial, errors = [value.name for value in ours if value.name in theirs], validator.trials[run], {}
    original = validator.original_for(result)
    for wanted, gotten in zip(
        *(each.observe(names, each.feeds(trial)[-1:]) for each in (original, result)), strict=True
    ):
        for name, want in wanted.items():
            if np.shape(want) == np.shape(got := gotten[name]):
                errors[name] = math.inf if misfit(want, got) else measures.relative([(want, got)])
    return errors


def _ancestors(starts: list[Value], stops: set[str]) -> set[str]:
    reached = dict.fromkeys(pending := list(starts))
    for value in pending:
        for earlier in value.producer.inputs if value.producer else ():
            if earlier not in reached and earlier.name not in stops:
                reached[earlier] = None
                pending.append(earlier)
    return {value.name for value in reached}
