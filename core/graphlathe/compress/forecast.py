"""The budget search for a scheme whose trials are too slow for a bisection, and which can foretell their errors.

The cheapest levels for the foretold error are tried, and the ratio of the real error to it corrects the next choice.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphlathe.compress.scheme import Levels, Scheme

_ENOUGH_TRIALS, _WORTH_A_TRIAL = 4, 0.01
"""A right result stands after so many trials, or if another would save less than this share of its cost."""
_MARGIN = 0.97
_LARGEST_LEAP = 16


class Choice(NamedTuple):
    cost: float
    harm: float
    """The share of the budgets that it takes alone, to the power at which such shares add up."""


class Forecasting(Scheme):
    choices: Sequence[Sequence[Choice]]
    """For each layer, by level. The first is the cheapest, and the last does no harm."""
    power = 2
    first_guess = 1.0
    """The ratio of the real harm to the sum of the layers' own."""

    def harm_of(self, levels: Levels) -> float:
        return sum(choices[levels.get(index, 0)].harm for index, choices in enumerate(self.choices))

    def cost_of(self, levels: Levels) -> float:
        return sum(choices[levels.get(index, 0)].cost for index, choices in enumerate(self.choices))

    def refinements(self) -> list[tuple[int, int]]:
        return [(index, level) for _, index, level in heapq.merge(*map(self._steps, range(len(self.choices))))]

    def _steps(self, index: int) -> list[tuple[float, int, int]]:
        """Along the convex hull of a layer's choices, each with the harm that it adds for a unit of cost."""
        choices, level, steps = self.choices[index], 0, []
        while slopes := {
            later: (choice.harm - choices[level].harm) / max(choice.cost - choices[level].cost, 1)
            for later, choice in enumerate(choices)
            if choice.harm < choices[level].harm
        }:
            level = min(slopes, key=slopes.__getitem__)
            steps.append((slopes[level], index, level))
        return steps

    def levels_within(self, allowed: float) -> Levels:
        """One step, such as a table's, may be far larger than needed. So it is tried both with and without it."""
        steps = self.refinements()
        taken = self._enough_of(steps, allowed)
        plans = (
            [taken, self._enough_of([step for step in steps if step[0] != taken[-1][0]], allowed)] if taken else [[]]
        )
        pruned = [self._pruned(plan, allowed) for plan in plans]
        return min(pruned, key=lambda levels: (self.harm_of(levels) > allowed, self.cost_of(levels)))

    def safest_levels(self) -> Levels:
        """Those that convert one layer only, where it does the least harm."""
        last = {index: len(choices) - 1 for index, choices in enumerate(self.choices)}
        _, index, level = min((self.choices[i][n].harm, i, n) for i in last for n in range(last[i]))
        return last | {index: level}

    def _enough_of(self, steps: list[tuple[int, int]], allowed: float) -> list[tuple[int, int]]:
        return next((steps[:n] for n in range(len(steps)) if self.harm_of(dict(steps[:n])) <= allowed), steps)

    def _pruned(self, steps: list[tuple[int, int]], allowed: float) -> Levels:
        for step in steps[::-1]:
            if self.harm_of(dict(fewer := [other for other in steps if other != step])) <= allowed:
                steps = fewer
        return dict(steps)


def by_forecast(
    scheme: Forecasting, trial: Callable[[Levels], float], is_short_of_time: Callable[[], bool]
) -> Levels | None:
    aim = scheme.headroom**scheme.power
    allowed, too_much, shares = aim / scheme.first_guess, math.inf, list[tuple[float, Levels]]()
    best: Levels | None = None
    while True:
        levels = scheme.levels_within(allowed)
        levels = levels if scheme.converts_anything(levels) else scheme.safest_levels()
        saves = best is None or scheme.cost_of(levels) < scheme.cost_of(best) * (1 - _WORTH_A_TRIAL)
        if not saves or any(levels == tried for _, tried in shares):
            break
        shares.append((share := trial(levels), levels))
        harm = scheme.harm_of(levels)
        if share <= scheme.headroom:
            best = levels
        else:  # each miss makes the next step bolder
            too_much = harm * _MARGIN ** (1 if best is not None else len(shares) ** 2)
        if (best is not None and len(shares) >= _ENOUGH_TRIALS) or (
            is_short_of_time() and min(s for s, _ in shares) <= 1
        ):
            break
        ratio = _MARGIN * aim / max(share, 1e-9) ** scheme.power
        allowed = min(harm * max(ratio, 1 / _LARGEST_LEAP), too_much)
    return best if best is not None else next((levels for share, levels in shares if share <= 1), None)
