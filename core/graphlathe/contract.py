"""How a result relates to its original. Each transform adds an adapter, and validation judges through them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Self

from onnx import ValueInfoProto

from graphlathe.report import Precision
from graphlathe.runtime import Feed

Run = Callable[[Feed], Feed]


def scores_behind(output: str) -> str:
    """The name under which `Adapter.expected` adds the scores of an output that it makes a choice among them."""
    return f"{output} before its argmax"


class Adapter:
    """Makes the model after a transform look like the one before it. The defaults change nothing."""

    frees_dims = False
    """Whether the declared dims of inputs and outputs may have changed."""
    can_be_timed = True
    """Whether both models do the same work on one feed."""
    note: str | None = None
    """What the report should say about how the result was run."""
    remade: Mapping[str, str] = MappingProxyType({})
    """The outputs that the original's graph no longer describes, each with the op that makes it if that matters."""
    channel_axes: Mapping[str, int] = MappingProxyType({})
    """For the outputs that have got another layout: where their channels are now."""

    def to_model(self, values: Feed) -> Feed:
        return values

    def from_model(self, values: Feed) -> Feed:
        return values

    def run(self, values: Feed, inner: Run) -> Feed:
        return self.from_model(inner(self.to_model(values)))

    def expected(self, feed: Feed, values: Feed) -> Feed:
        """For a transform that changes outputs for good: what the original's must become. Both go by its names."""
        return values

    @property
    def changes_outputs(self) -> bool:
        return type(self).expected is not Adapter.expected

    def among(self, feeds: Sequence[Feed]) -> Self:
        """The adapter for a validation that has all these feeds."""
        return self

    def declared(self, info: ValueInfoProto) -> None:
        """Changes a copy of an input's or an output's declaration to what it must be after the transform."""

    def rounded_to(self) -> Mapping[str, int]:
        """The inputs and outputs that pass through another type, with that type."""
        return {}


@dataclass(frozen=True)
class Loss:
    """What a change of precision has done."""

    report: Precision
    dtype: int = 0
    """The float type whose tolerance now holds, if any does."""
    needs_budgets: bool = False
    """Whether no tolerance holds, so that only budgets can judge the result."""
    held_out: Sequence[Sequence[int]] = ()
    """Groups of runs that calibration did not see. Each must keep within the budgets by itself too."""


@dataclass
class Contract:
    adapters: list[Adapter] = field(default_factory=list)
    """In the order of their transforms, so the first is the nearest to the original."""
    loss: Loss | None = None
    corrected: list[str] = field(default_factory=list)
    """The outputs whose declared shape was proven wrong."""
    assumptions: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    def copy(self) -> Self:
        lists = {name: list(value) for name, value in vars(self).items() if isinstance(value, list)}
        return replace(self, **lists)  # type: ignore[arg-type]

    @property
    def frees_dims(self) -> bool:
        return any(adapter.frees_dims for adapter in self.adapters)
