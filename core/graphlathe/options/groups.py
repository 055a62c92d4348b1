"""The options that belong to no transform, by the part of the pipeline that reads them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from graphlathe.option_types import (
    FILE,
    INTERFACE,
    PRECISION,
    RULES,
    RUNTIME,
    SPEED,
    STATE,
    TEXT_SUFFIXES,
    VALIDATION,
    BaseOptions,
    Cuts,
    Metrics,
    Names,
    RuleNames,
    Size,
    Tolerance,
    level_number,
    mapping,
    shape_runs,
)
from graphlathe.targets import TargetName


class RuntimeOptions(BaseOptions):
    group = RUNTIME

    target: TargetName = Field(
        default="portable",
        description="The runtime that must take the result. It is run there if that is installed, and else "
        "held to its list of ops. portable makes standard ops only.",
    )
    opset: int | None = Field(
        default=None, ge=7, description="Convert to this opset. A newer one unlocks its composite ops."
    )
    avoid: RuleNames = Field(default=[], description="Op types that the result must not contain. They are spelled out.")


class PrecisionOptions(BaseOptions):
    group = PRECISION

    precision: Literal["fp16", "fp32", "int8", "int4"] | None = Field(
        default=None,
        description="Convert weights and arithmetic to this precision. Inputs and outputs keep their types. "
        "int4 stores weights in blocks of 4 bits, with 8 where the budgets need them.",
    )
    activations: Literal["dynamic", "static", "float"] | None = Field(
        default=None,
        description="With int8: activations get their scales at run time, or from the samples, or stay in float so "
        "that only the weights shrink. By default, whichever the target runs fastest.",
    )
    keep_precision: Names = Field(
        default=[], description="Op types or node names, with * as a wildcard, that precision leaves as they are."
    )
    max_error: Tolerance = Field(
        default=0.05,
        description="The budget of each output that `metric` gives none, as in 0.05 or 5%. With int8, int4 or fp16 "
        "it replaces the tolerances, and without them it holds besides.",
    )
    metric: Metrics = Field(
        default=[],
        description="How to judge an output, as in logits:top1 or logits:kl:0.02. The measures are relative, absolute, "
        "cosine, top1, kl, mismatch and ignore.",
    )

    @property
    def is_lossy(self) -> bool:
        return self.precision in ("fp16", "int8", "int4")

    @property
    def has_budgets(self) -> bool:
        return bool(self.asked.keys() & {"max_error", "metric"})


class SpeedOptions(BaseOptions):
    group = SPEED

    measure: bool = Field(default=False, description="Time the original and the result.")
    tune: bool = Field(
        default=False, description="Also time variants of the result, and return the fastest that validates."
    )
    threads: int = Field(default=1, ge=1, le=1024, description="Runtime threads for measure and tune.")


class SourceOptions(BaseOptions):
    group = INTERFACE

    inputs: Cuts = Field(default=[], description="Cut the graph so that these values are its inputs.")
    outputs: Cuts = Field(default=[], description="Cut the graph so that these values are its outputs.")
    freeze_initializers: bool = Field(
        default=False, description="Treat initializers that are also graph inputs as constants, and drop those inputs."
    )
    trust_dim_names: bool = Field(
        default=True,
        description="Input dims with the same name are equal. Samples that contradict this switch it off.",
    )
    trust_value_info: bool = Field(
        default=False, description="Believe the declared shapes after ops that cannot be inferred."
    )


class ValidationOptions(BaseOptions):
    group = VALIDATION

    validation: Literal["auto", "require", "off"] = Field(
        default="auto", description="require refuses a model that cannot be verified; off skips the runs."
    )
    rtol: Tolerance | None = Field(default=None, description="Relative tolerance. By default it fits the dtype.")
    atol: Tolerance | None = Field(
        default=None, description="Absolute tolerance. By default it fits the dtype and each output's scale."
    )
    runs: int = Field(default=3, ge=1, le=1000, description="How many sets of inputs to make up for validation.")
    seed: int = Field(default=0, ge=0, description="Seed of the made-up inputs.")
    test_shapes: Annotated[list[dict[str, list[Size]]], BeforeValidator(shape_runs)] = Field(
        default=[],
        description="Input shapes to validate with, as in x:1,3,224,224; naming an input again starts the next run. "
        "The model's own shapes stay as they are.",
    )

    @property
    def makes_up_inputs(self) -> bool:
        """Whether it does so even if there are samples."""
        return bool(self.asked.keys() & {"runs", "seed", "test_shapes"})


class RuleOptions(BaseOptions):
    group = RULES

    level: Annotated[Literal[-2, -1, 0, 1, 2], BeforeValidator(level_number)] = Field(
        default=2,
        description="0 reads and writes only; 1 adds the insert-time optimizer and dead-code removal; 2 adds "
        "everything else. -1 and -2 are the same, with validation after every pass.",
    )
    exact: bool = Field(default=False, description="Only rewrites that keep results bit for bit.")
    skip: RuleNames = Field(default=[], description="Pass, family or rule names to leave out.")
    enable: RuleNames = Field(
        default=[],
        description="Opt-in pass, family or rule names to add. A form of Conv also takes layers: winograd_4x4:2-5.",
    )
    keep: Names = Field(default=[], description="Values and functions that must survive under their names.")
    fold_limit: int = Field(
        default=1024, ge=0, description="A folded result of this many elements or more must not grow the model."
    )
    functions: Literal["inline", "keep"] = Field(
        default="inline", description="Inline model-local functions, or keep them and optimize them in place."
    )
    explain: RuleNames = Field(
        default=[], description="Rule names. The report says where each nearly matched, and which condition stopped it."
    )
    trace: bool = Field(
        default=False, description="List in the report every firing of a rule, and the nodes that have changed."
    )


class StateOptions(BaseOptions):
    group = STATE

    state: Annotated[dict[str, str], mapping("past=present", "=")] = Field(
        default={}, description="Lift an input and the output that hands it back into side effects, as in past=present."
    )
    effects: Literal["keep", "lower"] = Field(
        default="keep", description="Keep side effects, or lower them to a standard model."
    )
    kernels: bool = Field(
        default=False, description="Gather connected elementwise, view and Reduce nodes into kernels."
    )


class FileOptions(BaseOptions):
    group = FILE

    format: Literal["onnx", "flat", "text"] = Field(
        default="onnx", description="ONNX binary, flat JSON or ONNX text. A name that ends in .onnxtxt asks for text."
    )
    external_data: Literal["auto", "always", "never"] = Field(
        default="auto", description="Whether weights go into <name>.data. auto does so above 2 GB."
    )
    name: str = Field(default="model.onnx", description="The result's file name, never a path.")

    @model_validator(mode="before")
    @classmethod
    def _format_by_name(cls, given: Any) -> Any:
        is_text = isinstance(given, Mapping) and str(given.get("name")).lower().endswith(TEXT_SUFFIXES)
        return {"format": "text", **given} if is_text else given

    @field_validator("name")
    @classmethod
    def _is_a_file_name(cls, name: str) -> str:
        if name in ("", ".", "..") or "/" in name or "\\" in name or not name.isprintable():
            raise ValueError(f"{name!r} is not a plain file name")
        if len(name.encode()) > 240:
            raise ValueError("a file name has at most 240 bytes")
        return name
