"""The options of a job: one flat model for HTTP, the command line and Python. It imports nothing heavy."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from graphlathe.option_types import BaseOptions, Metrics, Size, Tolerance, comma_groups, comma_names, connections
from graphlathe.options.conflicts import conflicts
from graphlathe.options.groups import (
    FileOptions,
    PrecisionOptions,
    RuleOptions,
    RuntimeOptions,
    SourceOptions,
    SpeedOptions,
    StateOptions,
    ValidationOptions,
)
from graphlathe.targets import TargetName
from graphlathe.transforms import TransformOptions

__all__ = ["BaseOptions", "CheckOptions", "CompareOptions", "InspectOptions", "JoinOptions", "Options", "SplitOptions"]


class Options(
    TransformOptions,
    RuntimeOptions,
    PrecisionOptions,
    SpeedOptions,
    SourceOptions,
    ValidationOptions,
    RuleOptions,
    StateOptions,
    FileOptions,
):
    """How to optimize and validate a model."""

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        for conflict in conflicts(self.asked):
            raise ValueError(conflict)
        return self


class SplitOptions(Options):
    """How to optimize a model, and where to split it."""

    group = ""

    parts: Annotated[list[Annotated[list[str], Field(min_length=1)]], BeforeValidator(comma_groups)] = Field(
        default=[], description="The values that each part puts out, in order. One comma-separated group a part."
    )

    @model_validator(mode="after")
    def _suits_a_split(self) -> Self:
        if not self.parts:
            raise ValueError("option parts: a split needs at least one group of value names")
        if self.outputs or self.format != "onnx":
            raise ValueError("a split takes its outputs from `parts`, and its format is onnx")
        if self.measure or self.tune or self.io_types:
            raise ValueError("a split takes none of measure, tune and io_types; use those with optimize")
        return self


class JoinOptions(Options):
    """How to join two models, and how to optimize the whole."""

    group = ""

    connect: Annotated[dict[str, list[str]], BeforeValidator(connections)] = Field(
        default={},
        description="Feed an output of the first model to an input of the second, as in features=x. Equal names "
        "connect by themselves.",
    )


class InspectOptions(BaseOptions):
    """What to look for in a model."""

    search: str = Field(
        default="", description="List the values whose name, node name or op has this text; * is a wildcard."
    )
    limit: int = Field(default=100, ge=0, description="The most values to list.")


def _as_in_options(name: str) -> Any:
    return Options.model_fields[name]


class CheckOptions(BaseOptions):
    """Where to try a model as it is."""

    target: Annotated[list[TargetName], BeforeValidator(comma_names)] = Field(
        default=[], description="The targets to check. By default, all of them."
    )
    seed: int = _as_in_options("seed")
    test_shapes: list[dict[str, list[Size]]] = _as_in_options("test_shapes")


class CompareOptions(BaseOptions):
    """How to hold two models against each other."""

    max_error: Tolerance | None = Field(
        default=None,
        description="Judge each output by its error as a whole, against this budget, and not element by element.",
    )
    metric: Metrics = _as_in_options("metric")
    measure: bool = Field(default=False, description="Time both models.")
    threads: int = _as_in_options("threads")
    rtol: Tolerance | None = _as_in_options("rtol")
    atol: Tolerance | None = _as_in_options("atol")
    runs: int = _as_in_options("runs")
    seed: int = _as_in_options("seed")
    test_shapes: list[dict[str, list[Size]]] = _as_in_options("test_shapes")

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        for conflict in conflicts(self.asked):
            raise ValueError(conflict)
        if self.max_error is not None and (self.rtol, self.atol) != (None, None):
            raise ValueError("rtol and atol judge element by element, which max_error replaces")
        return self
