"""What each output is held to: a tolerance for its elements, a budget, or both."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from graphlathe.report import OutputComparison, OutputError
from graphlathe.validation.budgets import Budget
from graphlathe.validation.compare import Tolerance, compare
from graphlathe.validation.runner import Values


@dataclass(frozen=True)
class Judge:
    tolerances: Mapping[str, Tolerance]
    """For every output, and for the inner values that may have to be compared."""
    strict: Sequence[str]
    """The outputs that must keep within their tolerance in every element."""
    budgets: Mapping[str, Budget] = field(default_factory=dict)
    held_out: Sequence[Sequence[int]] = ()
    """Groups of runs that calibration did not see. Each must keep within the budgets by itself too."""

    def mismatches(self, want: Values, got: Values, slack: float = 1) -> list[OutputComparison]:
        comparisons = (compare(n, want[n], got[n], self.tolerances[n].widened(slack)) for n in self.strict)
        return [comparison for comparison in comparisons if comparison.mismatch]


def worst_mismatches(comparisons: Iterable[OutputComparison]) -> list[str]:
    """For each output that differs, its worst run in words."""
    worst: dict[str, OutputComparison] = {}
    for comparison in comparisons:
        if comparison.mismatch and comparison.max_abs_error >= worst.get(comparison.name, comparison).max_abs_error:
            worst[comparison.name] = comparison
    return [f"output {name!r} differs: {comparison.mismatch}" for name, comparison in worst.items()]


def overrun(error: OutputError) -> str:
    where = f"output {error.output!r}{f' at {error.part}' if error.part else ''}"
    if error.error is None:
        return f"{where} differs: {error.summary or 'it should be all zeros'}"
    return f"{where} is off by {error.error:.3g} ({error.metric}), which is over its budget of {error.budget:g}"
