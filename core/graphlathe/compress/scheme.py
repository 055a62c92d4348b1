"""What the budget search asks of a scheme, and what a scheme gets to work with."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from graphlathe.compress.calibration import Calibration
from graphlathe.contract import Contract
from graphlathe.errors import CannotConvert
from graphlathe.ir import Model
from graphlathe.limits import Limits
from graphlathe.options.groups import PrecisionOptions
from graphlathe.passes.manager import PassManager
from graphlathe.report import KeptNode
from graphlathe.rewrite.context import Context
from graphlathe.validation.validator import Validator

Levels = Mapping[int, int]
"""For some of a scheme's layers, by index: how many steps finer than the cheapest each is encoded."""


class Recipe(Protocol):
    """All decisions about one compressed model."""

    def __call__(self, manager: PassManager, contract: Contract) -> None: ...


@dataclass(frozen=True)
class Workbench:
    context: Context
    """The model at the checkpoint before the scheme's phase. A scheme only reads it."""
    calibration: Calibration
    options: PrecisionOptions
    opset: int
    """The one that the result will have."""
    progress: Callable[[str], None]
    is_short_of_time: Callable[[], bool]


class Scheme(ABC):
    phase: ClassVar[Literal["quantize", "convert_floats"]]
    """Where in `pipeline/phases.py` its recipes are applied."""
    needs_runs: ClassVar[bool] = True
    """Whether it is refused for a model that validation cannot run."""
    ranks_refinements: ClassVar[bool] = True
    """Whether the refinements that help most come first."""
    headroom = 1.0
    """The share of the budgets to aim at."""

    @abstractmethod
    def __init__(self, bench: Workbench) -> None:
        """Calibrates. Raises `CannotConvert` if no layer can be converted."""

    @staticmethod
    def unsearched(options: PrecisionOptions) -> Recipe:
        """For a request in which nothing is run."""
        raise NotImplementedError

    @staticmethod  # noqa: B027
    def check_time(validator: Validator, limits: Limits) -> None:
        """Raises `TooLarge` if the job cannot end in time. It is asked before any work."""

    @abstractmethod
    def recipe(self, levels: Levels) -> Recipe: ...

    @abstractmethod
    def refinements(self) -> list[tuple[int, int]]:
        """The steps from the cheapest model to the precise one, as layers and their next levels."""

    @abstractmethod
    def converts_anything(self, levels: Levels) -> bool: ...

    @abstractmethod
    def refusal(self, least_share: float, first_reason: str | None) -> str:
        """What to say if no levels were right."""


def over_budget(form: str, options: PrecisionOptions, least_share: float, first_reason: str | None) -> str:
    """What to say if not even one layer can be in this form."""
    budget = "the budgets" if options.metric else f"max_error={options.max_error:g}"
    least = f"the least error was {least_share:.3g} times that" if least_share < math.inf else first_reason
    return f"no layer can be in {form} within {budget}; {least}"


def nothing_converted(precision: str, kept: Sequence[KeptNode], model: Model, lacking: str) -> CannotConvert:
    """The refusal of a precision that would leave the model as it is. `lacking` is what it looks for."""
    reasons = Counter(entry.reason for entry in kept).most_common(3)
    first = {entry.reason: entry.node for entry in reversed(kept)}
    causes = [f"{first[why]!r}{f' and {count - 1} more' * (count > 1)}: {why}" for why, count in reasons]
    causes = causes or [f"the model has no {lacking}"]
    if model.functions:
        causes.append("what is inside a function that is kept stays as it is, so use functions=inline")
    if any(value.stored is not None for value in model.graph.inputs):
        causes.append("a weight that is also an input may be overridden, so add freeze_initializers=true")
    return CannotConvert(f"precision={precision} would convert nothing: {'; '.join(causes)}")
