"""Finding the rules at fault by bisection."""

from collections.abc import Callable, Collection, Sequence

Attempt = Callable[[frozenset[str]], tuple[bool, Collection[str]]]
"""Optimizes without some rules. Returns whether the result is right, and which rules fired."""


def rules_at_fault(attempt: Attempt, fired: Collection[str], rounding: frozenset[str]) -> frozenset[str] | None:
    """A small set of rules without which the result is right, or None if there is none."""
    # A chaotic model blows up any rounding, so exact rules alone get the first try.
    suspects = rounding if not rounding.isdisjoint(fired) else frozenset(fired)
    while True:
        is_right, fired_too = attempt(suspects)
        if is_right:
            break
        if suspects.issuperset(fired_too):
            return None
        suspects = suspects.union(fired_too)  # without the suspects, other rules may have got their turn

    def acquit(group: Sequence[str]) -> None:
        nonlocal suspects
        if len(group) < len(suspects) and attempt(suspects.difference(group))[0]:
            suspects = suspects.difference(group)
        elif len(group) > 1:
            acquit(group[: len(group) // 2])
            acquit(group[len(group) // 2 :])

    for group in (suspects.intersection(fired), suspects.difference(fired)):
        if group:
            acquit(sorted(group))
    return suspects
