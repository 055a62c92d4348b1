"""A node is in float16 or stays in float32. Nothing says which nodes cost most, so the search tries groups."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from graphlathe.compress.float16.conversion import FloatConversion
from graphlathe.compress.scheme import Levels, Recipe, Scheme, Workbench
from graphlathe.ir import dtypes
from graphlathe.options.groups import PrecisionOptions
from graphlathe.runtime import RunFailed

_LARGEST = float(np.finfo(np.float16).max) / 2
"""Other inputs may reach further than those of validation."""
_SMALLEST = float(np.finfo(np.float16).tiny)


class Float16(Scheme):
    phase = "convert_floats"
    needs_runs = ranks_refinements = False

    def __init__(self, bench: Workbench) -> None:
        self.bench, peaks = bench, dict[str, float]()
        values = bench.context.model.graph.values()
        wide = {v.name for v in values if v.dtype in (dtypes.FLOAT, dtypes.DOUBLE) and v.stored is None}
        with suppress(RunFailed):
            peaks = bench.calibration.peaks(wide) if bench.options.precision == "fp16" else {}
        self.out_of_range = _out_of_range(peaks)
        self.layers = self._converted({})

    @staticmethod
    def unsearched(options: PrecisionOptions) -> Recipe:
        return FloatConversion(options)

    def recipe(self, levels: Levels) -> FloatConversion:
        return FloatConversion(self.bench.options, self.out_of_range, {self.layers[index] for index in levels})

    def refinements(self) -> list[tuple[int, int]]:
        return [(index, 1) for index in range(len(self.layers))]

    def converts_anything(self, levels: Levels) -> bool:
        return bool(self._converted(levels))

    def refusal(self, least_share: float, first_reason: str | None) -> str:
        return f"no part of this model works in {self.bench.options.precision}: {first_reason}"

    def _converted(self, levels: Levels) -> list[str]:
        """The names of the nodes' results."""
        recipe, context = self.recipe(levels), self.bench.context
        choices = [choice for step in recipe.steps(context) for choice in recipe.choices(context, *step)]
        names = dict.fromkeys(node.output.name for choice in choices for node in choice.slots)
        return [name for name in names if name and name not in recipe.pinned]


def _out_of_range(peaks: Mapping[str, float]) -> dict[str, str]:
    return {
        name: f"{name!r} reached {peak:.3g} in validation, which is too {'large' if peak > 1 else 'small'} for float16"
        for name, peak in peaks.items()
        if peak > _LARGEST or 0 < peak < _SMALLEST
    }


SCHEME = Float16
