"""Trying plans: the one that was asked for, and if its result is wrong, others without the rules at fault."""

import gc
from collections.abc import Callable, Collection, Sequence

from graphlathe.pipeline.attempt import Result, attempt
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.plan import Plan
from graphlathe.rewrite.driver import FaultyRules

Verdict = Callable[[frozenset[str]], tuple[bool, Collection[str]]]
"""Optimizes without some rules. Returns whether the result is right, and which rules fired."""


def right_result(job: Job, plan: Plan) -> Result:
    """The plan's result, without as few rules as make it right. If none do, the result that failed."""
    result = past_faulty_rules(job, plan)
    return result if result.is_right else _mended(job, result)


def past_faulty_rules(job: Job, plan: Plan, start: Draft | None = None) -> Result:
    while True:
        try:
            return attempt(job, plan, start)
        except FaultyRules as fault:
            # Our own rules end by themselves, so where a user's rule takes part, it is the one to go.
            names = fault.names & {rule.name for rule in plan.user_rules} or fault.names & plan.enabled
            if not names:
                raise
            plan = plan.without(names, str(fault))


def _mended(job: Job, failed: Result) -> Result:
    plan = failed.plan.changed(level=abs(failed.plan.options.level))  # the first pass at fault is known by now

    def is_right_without(names: frozenset[str]) -> tuple[bool, Collection[str]]:
        gc.collect()  # a graph is one big cycle
        result = past_faulty_rules(job, plan.without(names))
        result.discard()
        return result.is_right, result.suspects

    rounding = frozenset(name for name in plan.enabled if not plan.entries[name].exact)
    if not (dropped := failed.suspects and rules_at_fault(is_right_without, failed.suspects, rounding)):
        return failed
    return past_faulty_rules(job, plan.without(dropped, f"with the dropped rules: {failed.validation.reason}"))


def rules_at_fault(trial: Verdict, fired: Collection[str], rounding: frozenset[str]) -> frozenset[str] | None:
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
