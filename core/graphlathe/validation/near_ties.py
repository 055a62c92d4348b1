"""Telling a near-tie from a fault.

A last-bit difference can flip a TopK, an ArgMax or a comparison, and everything after it then differs. So the result
is run again with the original's decisions fed in. It is right if the floats that feed each decision
agree, and its outputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from graphlathe.analysis.sensitivity import is_step
from graphlathe.contract import scores_behind
from graphlathe.ir import Array, Model, Node, dtypes
from graphlathe.ops.traits import DECISION
from graphlathe.validation.compare import Tolerance, compare, leaves, misfit
from graphlathe.validation.judge import Judge
from graphlathe.validation.runner import Runner, Steps, Trial, Values

_FEW, _FEW_SHARE = 2, 0.01
"""Two ranks that swap are two elements."""


def is_decision(node: Node) -> bool:
    is_choice = node.op in DECISION or (node.op == "Cast" and node.output.dtype == dtypes.BOOL)
    return (is_choice or is_step(node)) and node.inputs[0].dtype in dtypes.FLOATS


def _are_many(want: Any, got: Any) -> bool:
    return bool(want.shape == got.shape and np.count_nonzero(want != got) > max(_FEW, _FEW_SHARE * want.size))


def has_many_differences(want: Any, got: Any) -> bool:
    """Whether an output of integers differs in more places than chance would put beside a tie."""
    return any(a.dtype.kind != "f" and _are_many(a, b) for a, b in zip(leaves(want), leaves(got), strict=False))


def past_tied_scores(trials: Sequence[Trial], gotten: list[Values], judge: Judge, notes: list[str]) -> list[Values]:
    """For an argmax that only the result has: the expected class, wherever the result's scores within the tolerance."""
    runs, tied = [dict(got) for got in gotten], dict[str, None]()
    for trial, got in zip(trials, runs, strict=True):
        for name in judge.strict:
            want, scores = trial.values[name], trial.values.get(scores_behind(name))
            if scores is None or misfit(want, got[name]):
                continue
            steps = list(zip(leaves(want), leaves(got[name]), leaves(scores), strict=True))
            if not all(np.array_equal(wanted, chosen) for wanted, chosen, _ in steps):
                classes = [_with_ties_resolved(*step, judge.tolerances[name]) for step in steps]
                got[name], tied[name] = Steps(classes) if isinstance(want, Steps) else classes[0], None
    notes += [f"a class in {name!r} counts as right if the original scores it within the tolerance" for name in tied]
    return runs


def _with_ties_resolved(want: Array, got: Array, scores: Array, tolerance: Tolerance) -> Array:
    (rtol, atol), best = tolerance.bounds(scores), scores.max(-1)
    is_chosen = np.arange(scores.shape[-1]) == got[..., None]
    return np.where(best - np.where(is_chosen, scores, -np.inf).max(-1) <= atol + rtol * np.abs(best), want, got)


def compare_past_decisions(
    model: Model, original: Runner, result: Runner, trials: Sequence[Trial], judge: Judge
) -> tuple[list[tuple[Values, Values]], list[Node]] | None:
    """Both models' results in each run, and the decisions that flipped, if near-ties explain every difference."""
    decisions = {node.outputs[-1].name: node for node in model.graph.nodes if is_decision(node)}
    pinned = result.parts[0].copy()
    feeders: list[tuple[str, str]] = []
    matched: dict[str, Node] = {}
    for proto in pinned.graph.node:
        node = decisions.get(proto.output[-1]) if proto.output else None
        if node and node.source and (proto.op_type, proto.attribute) == (node.source.op_type, node.source.attribute):
            matched[name := proto.output[-1]] = node
            feeders += [(old.name, new) for old, new in zip(node.inputs, proto.input, strict=False) if old and new]
            proto.output[-1] = _own(name)
            pinned.graph.input.append(helper.make_tensor_value_info(name, node.outputs[-1].dtype, None))
    if not matched:
        return None
    watched = [*original.extra, *matched, *(old for old, _ in feeders)]
    before = replace(original, extra=watched).start()
    extra = [*map(_own, matched), *(new for _, new in feeders)]
    after = result.start(lambda part: part.open(seed_by_name=result.seeds_by_name, extra=extra, proto=pinned))
    runs, flipped = [], dict[Node, None]()
    for trial in trials:
        want = before(trial.feed)
        runs.append((want, got := after(trial.feed | {name: want[name] for name in matched})))
        fed = (compare(old, want[old], got[new], judge.tolerances[old]) for old, new in feeders)
        if judge.mismatches(want, got) or any(comparison.mismatch for comparison in fed):
            return None
        if any(is_step(node) and _are_many(want[name], got[_own(name)]) for name, node in matched.items()):
            return None  # these values land on a step by design
        flipped |= {node: None for name, node in matched.items() if not np.array_equal(want[name], got[_own(name)])}
    return (runs, list(flipped)) if flipped else None


def _own(name: str) -> str:
    return f"{name} as decided here"
