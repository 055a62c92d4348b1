"""Trying plans: the one that was asked for, and if its result is wrong, others without the rules at fault."""

import gc
import time
from collections.abc import Callable, Collection, Sequence

from graphlathe.pipeline.attempt import Result, attempt
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.plan import Plan
from graphlathe.rewrite.driver import FaultyRules

Verdict = Callable[[frozenset[str]], tuple[bool, Collection[str]]]
"""Optimizes without some rules. Returns whether the result is right, and which rules fired."""

_FEW = 3
"""So many suspects are tried one by one, which takes no more trials than halving them."""
_BUDGET, _LEAST_SECONDS = 2, 10
"""The search may take this many times as long as the job has so far. A small model's search ends long before that."""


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
    deadline, best = time.monotonic() + max(_LEAST_SECONDS, _BUDGET * job.seconds), failed
    cause, was_hurried = f"with the dropped rules: {failed.validation.reason}", False

    def is_right_without(names: frozenset[str]) -> tuple[bool, Collection[str]]:
        nonlocal best
        gc.collect()  # a graph is one big cycle
        result = past_faulty_rules(job, plan.without(names, cause))
        (best if result.is_right else result).discard()
        best = result if result.is_right else best
        return result.is_right, result.suspects

    def has_time() -> bool:
        nonlocal was_hurried
        was_hurried |= time.monotonic() > deadline or job.is_short_of_time()
        return not was_hurried

    if failed.suspects:
        rounding = frozenset(name for name in plan.enabled if not plan.entries[name].exact)
        rules_at_fault(is_right_without, failed.suspects, [*_guesses(job, failed, rounding), rounding], has_time)
    if best.is_right and was_hurried:
        kept = "only exact rules are kept" if rounding <= best.plan.dropped else "more may be dropped than need be"
        best.draft.contract.hints.append(f"the search for the rules at fault ran out of time, so {kept}")
    return best


def _guesses(job: Job, failed: Result, rounding: frozenset[str]) -> list[frozenset[str]]:
    """The user's own rules. Then those that touched the values where the error starts. Then also those that round on
    the way there, since some models blow up any rounding."""
    from graphlathe.validation.divergence import divergence

    if job.reference is None or not failed.validation.runs:
        return []
    with job.stage("validate"):
        found = divergence(job.validator, job.reference.runner(failed.paths, failed.draft.contract), failed.validation)
    touched = {rule: names for rule, names in failed.draft.context.touched.items() if rule in failed.suspects}
    near = frozenset(rule for rule, names in touched.items() if names & found.near)
    own = frozenset(rule.name for rule in failed.plan.user_rules if rule.name in failed.suspects)
    return [own, near, near | {rule for rule in rounding & touched.keys() if touched[rule] & found.upstream}]


def rules_at_fault(
    trial: Verdict,
    fired: Collection[str],
    guesses: Sequence[frozenset[str]] = (),
    has_time: Callable[[], bool] = lambda: True,
) -> frozenset[str] | None:
    """A small set of rules without which the result is right. None if there is none.

    The guesses are tried in turn, and the first that is right is narrowed by bisection. Without time left, only the
    last is tried, and nothing is narrowed.
    """
    too_few: list[frozenset[str]] = []

    def is_enough(names: frozenset[str]) -> bool:
        if any(names <= known for known in too_few) or not trial(names)[0]:
            too_few.append(names)
            return False
        return True

    useful = [guess for guess in dict.fromkeys(guesses) if not guess.isdisjoint(fired)]
    timely = (guess for guess in useful if guess is useful[-1] or has_time())
    if (suspects := next((guess for guess in timely if is_enough(guess)), None)) is None:
        suspects = frozenset(fired)
        while not (verdict := trial(suspects))[0]:
            if suspects.issuperset(verdict[1]):
                return None
            suspects = suspects.union(verdict[1])  # without the suspects, other rules may have got their turn
    dropped = suspects

    def rule_out(group: Sequence[str]) -> None:
        nonlocal dropped
        if len(group) < len(dropped) and has_time() and is_enough(dropped.difference(group)):
            dropped = dropped.difference(group)
        elif len(group) > 1:
            half = len(group) // 2
            for part in [[name] for name in group] if len(group) <= _FEW else [group[:half], group[half:]]:
                rule_out(part)

    for group in (dropped.difference(fired), dropped.intersection(fired)):
        if group:
            rule_out(sorted(group))
    return dropped
