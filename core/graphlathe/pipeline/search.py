"""Trying plans: the one that was asked for, and if its result is wrong, others without the rules at fault."""

import gc
from collections.abc import Callable, Collection, Sequence

from graphlathe.pipeline.attempt import Outcome, attempt
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.plan import Plan
from graphlathe.rewrite.driver import FaultyRules

Trial = Callable[[frozenset[str]], tuple[bool, Collection[str]]]
"""Optimizes without some rules. Returns whether the result is right, and which rules fired."""


def right_result(job: Job, plan: Plan) -> Outcome:
    """The plan's outcome, without as few rules as make it right. If none do, the outcome that failed."""
    causes: list[str] = []
    outcome = _past_faulty_rules(job, plan, causes)
    if not outcome.is_right:
        causes.append(f"with the dropped rules: {outcome.validation.reason}")
        outcome = _mended(job, outcome)
    validation = outcome.validation
    validation.dropped_rules = sorted(outcome.plan.dropped)
    if outcome.is_right and causes:
        validation.reason = "; ".join(filter(None, [validation.reason, *causes]))
    return outcome


def _past_faulty_rules(job: Job, plan: Plan, causes: list[str]) -> Outcome:
    while True:
        try:
            return attempt(job, plan)
        except FaultyRules as fault:
            # Our own rules end by themselves, so where a user's rule takes part, it is the one to go.
            names = fault.names & {rule.name for rule in plan.user_rules} or fault.names & plan.enabled
            if not names:
                raise
            plan = plan.without(names)
            causes.append(str(fault))


def _mended(job: Job, failed: Outcome) -> Outcome:
    plan = failed.plan.changed(level=abs(failed.plan.options.level))  # the first pass at fault is known by now

    def trial(candidate: Plan) -> tuple[bool, Collection[str]]:
        gc.collect()  # a graph is one big cycle
        outcome = _past_faulty_rules(job, candidate, [])
        outcome.discard()
        return outcome.is_right, outcome.suspects

    if plan.options.precision == "fp16" and trial(plan.changed(precision=None))[0]:  # with effects, it is not searched
        return failed.refused(f"fp16 does not work for this model: {failed.validation.reason}")
    rounding = frozenset(name for name in plan.enabled if not plan.entries[name].exact)
    dropped = failed.suspects and _rules_at_fault(lambda names: trial(plan.without(names)), failed.suspects, rounding)
    return _past_faulty_rules(job, plan.without(dropped), []) if dropped else failed


def _rules_at_fault(trial: Trial, fired: Collection[str], rounding: frozenset[str]) -> frozenset[str] | None:
    """A small set of rules without which the result is right, found by bisection. None if there is none."""
    # A chaotic model blows up any rounding, so exact rules alone get the first try.
    suspects = rounding if not rounding.isdisjoint(fired) else frozenset(fired)
    while True:
        is_right, fired_too = trial(suspects)
        if is_right:
            break
        if suspects.issuperset(fired_too):
            return None
        suspects = suspects.union(fired_too)  # without the suspects, other rules may have got their turn

    def rule_out(group: Sequence[str]) -> None:
        nonlocal suspects
        if len(group) < len(suspects) and trial(suspects.difference(group))[0]:
            suspects = suspects.difference(group)
        elif len(group) > 1:
            rule_out(group[: len(group) // 2])
            rule_out(group[len(group) // 2 :])

    for group in (suspects.intersection(fired), suspects.difference(fired)):
        if group:
            rule_out(sorted(group))
    return suspects
