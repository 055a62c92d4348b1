"""Searching for the cheapest model that keeps within the budgets. It serves every scheme.

Every layer starts in its cheapest encoding. If that misses the aim, a scheme that can rank its refinements gets a
bisection for how many of them it takes. For any other, groups of refinements are undone while the model stays right.
"""

import bisect
from collections.abc import Callable, Sequence

from graphlathe.compress.forecast import Forecasting, by_forecast
from graphlathe.compress.scheme import Levels, Scheme

Trial = Callable[[Levels], float]
"""Builds and validates a model, and gives the largest share of a budget that it uses. Above 1, it is wrong."""

_MOST_GROUP_TRIALS = 24


def cheapest_levels(scheme: Scheme, trial: Trial, is_short_of_time: Callable[[], bool]) -> Levels | None:
    """Some levels that were tried and are right, or None if that leaves no layer converted."""
    if isinstance(scheme, Forecasting):
        return by_forecast(scheme, trial, is_short_of_time)
    if trial({}) <= scheme.headroom:
        return {}
    steps = scheme.refinements()
    if not scheme.ranks_refinements:
        return _without_needless_groups(scheme, steps, trial, is_short_of_time)
    is_any_enough = False
    for aim in dict.fromkeys([scheme.headroom, 1]):

        def is_enough(count: int, aim: float = aim) -> bool:
            nonlocal is_any_enough
            if not scheme.converts_anything(levels := dict(steps[:count])):
                return True
            if is_any_enough and is_short_of_time():  # the bisection then ends at the best so far
                return False
            is_any_enough |= (is_right := trial(levels) <= aim)
            return is_right

        levels = dict(steps[: bisect.bisect_left(range(len(steps)), True, key=is_enough)])
        if scheme.converts_anything(levels):
            return levels
    return None


def _without_needless_groups(
    scheme: Scheme, steps: Sequence[tuple[int, int]], trial: Trial, is_short_of_time: Callable[[], bool]
) -> Levels | None:
    needed, best, pending = dict(steps), None, _halves([index for index, _ in steps])
    for _ in range(_MOST_GROUP_TRIALS):
        if not pending or is_short_of_time():
            break
        group = pending.pop(0)
        levels = {index: level for index, level in needed.items() if index not in group}
        if scheme.converts_anything(levels) and trial(levels) <= 1:
            needed = best = levels
        else:
            pending += _halves(group)
    return best


def _halves(indices: Sequence[int]) -> list[Sequence[int]]:
    return [indices[: len(indices) // 2], indices[len(indices) // 2 :]] if len(indices) > 1 else []
