"""The options of a job: one model for HTTP, the command line and Python.

JSON and Python give real structures. Queries and flags give lists of strings, such as `x:1,3,224,224`.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from graphlathe.conflicts import conflicts
from graphlathe.errors import InvalidOption, unknown_name

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
_TIMES = re.compile(r"(?<=\d)\s*[xX\u00d7]\s*|[x\u00d7](?=\d)")
_TRTEXEC_LIST = re.compile(r"[^,]+:\d+(x\d+)*(,[^,]+:\d+(x\d+)*)+")


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _is_spelled(given: Any) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(entry, str) for entry in given)


def _pairs(entries: list[str], example: str, separator: str = ":") -> list[tuple[str, str]]:
    pairs = [entry.rpartition(separator) for entry in entries]
    for entry, (name, _, _) in zip(entries, pairs, strict=True):
        if not name:
            raise ValueError(f"{entry!r} should look like {example}")
    return [(name, value) for name, _, value in pairs]


def _named_shapes(entries: list[str]) -> list[tuple[str, list[str]]]:
    """Also as trtexec spells them, x:1x3x224x224,y:1x5, and as Polygraphy does, x:[1,3,224,224]."""
    listed = [part for entry in entries for part in (entry.split(",") if _TRTEXEC_LIST.fullmatch(entry) else [entry])]
    shapes = []
    for name, dims in _pairs(listed, "x:1,3,224,224"):
        inner = dims.strip().removeprefix("[").removesuffix("]").removeprefix("(").removesuffix(")")
        spelled = inner.split(",") if "," in inner else _TIMES.split(inner)
        unquoted = name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name
        shapes.append((unquoted, [dim.strip() for dim in spelled] if inner else []))
    return shapes


def _dim(given: Any) -> Any:
    if isinstance(given, str) and not given.isidentifier() and not given.removeprefix("-").isdecimal():
        raise ValueError(f"{given!r} is neither a size nor a name")
    is_number = isinstance(given, str) and not given.isidentifier()
    if (size := int(given) if is_number else given) and isinstance(size, int) and size < 0:
        raise ValueError(f"{size} is no size; for a dynamic dim, give a name, as in x:batch,3")
    return size


def _shapes(given: Any) -> Any:
    return dict(_named_shapes(given)) if _is_spelled(given := _listed(given)) else given


def _map(example: str, separator: str) -> BeforeValidator:
    def parse(given: Any) -> Any:
        return dict(_pairs(given, example, separator)) if _is_spelled(given := _listed(given)) else given

    return BeforeValidator(parse)


def _runs(given: Any) -> Any:
    if not _is_spelled(given := _listed(given)):
        return [given] if isinstance(given, Mapping) else given
    runs: list[dict[str, list[str]]] = []
    for name, dims in _named_shapes(given):
        if not runs or name in runs[-1]:
            runs.append({})
        runs[-1][name] = dims
    return runs


def _rule_names(given: Any) -> Any:
    if _is_spelled(given := _listed(given)):
        return [name.strip() for entry in given for name in entry.split(",") if name.strip()]
    return given


def _groups(given: Any) -> Any:
    given = _listed(given)
    return (
        [group.split(",") if isinstance(group, str) else group for group in given]
        if isinstance(given, list | tuple)
        else given
    )


def _metrics(given: Any) -> Any:
    """An output's name may hold colons too, so a spelling is read from its end."""
    if isinstance(given, Mapping) and "measure" not in given:
        given = [
            {"output": name, **how} if isinstance(how, Mapping) else f"{name}:{how}" for name, how in given.items()
        ]
    given = [given] if isinstance(given, str | Mapping) else given
    return list(map(_metric, given)) if isinstance(given, list | tuple) else given


def _metric(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    [(output, last)] = _pairs([given], "logits:top1 or logits:kl:0.02")
    if last.strip()[:1].isalpha():
        return {"output": output, "measure": last.strip().lower()}
    [(output, measure)] = _pairs([output], "logits:top1 or logits:kl:0.02")
    return {"output": output, "measure": measure.strip().lower(), "budget": last}


def _level(given: Any) -> Any:
    return int(given) if isinstance(given, str) and given.lstrip("-").isdecimal() else given


Size = Annotated[int, Field(ge=0, le=10**9)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Cuts = Annotated[list[str | None], BeforeValidator(_listed)]
RuleNames = Annotated[list[str], BeforeValidator(_rule_names)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Metric(BaseModel):
    """How the error of some outputs is measured, and how large it may be."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    output: str
    measure: Literal["relative", "absolute", "cosine", "top1", "kl", "mismatch", "ignore"]
    budget: Tolerance | None = None

    @model_validator(mode="after")
    def _has_a_use_for_its_budget(self) -> Self:
        if self.measure == "ignore" and self.budget is not None:
            raise ValueError("an output that is ignored has no budget")
        return self


Metrics = Annotated[list[Metric], BeforeValidator(_metrics)]


class _Conflict(InvalidOption):
    """Options that do not go together."""


class BaseOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @property
    def asked(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        return {name: value for name, value in self if value != type(self).model_fields[name].default}

    @classmethod
    def check_each(cls, given: Mapping[str, object]) -> None:
        """Check some options by themselves, though more may follow."""
        try:
            cls.parse(given)
        except _Conflict:
            return

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Self:
        """Check options from any source, raising InvalidOption with the option's name."""
        for name in given:
            if name not in cls.model_fields:
                raise unknown_name("option", name, cls.model_fields)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            if not first["loc"]:
                raise _Conflict(cause) from None
            raise InvalidOption(f"option {'.'.join(map(str, first['loc']))}: {cause}") from None


class Options(BaseOptions):
    """How to optimize and validate a model."""

    level: Annotated[Literal[-2, -1, 0, 1, 2], BeforeValidator(_level)] = Field(
        default=2,
        description="0 reads and writes only; 1 adds the insert-time optimizer and dead-code removal; 2 adds "
        "everything else. -1 and -2 are the same, with validation after every pass.",
    )
    exact: bool = Field(default=False, description="Only rewrites that keep results bit for bit.")
    skip: RuleNames = Field(default=[], description="Pass, family or rule names to leave out.")
    enable: RuleNames = Field(default=[], description="Opt-in pass, family or rule names to add.")
    explain: RuleNames = Field(
        default=[], description="Rule names. The report says where each nearly matched, and which condition stopped it."
    )
    trace: bool = Field(default=False, description="List every firing of a rule in the report, in order.")
    input_shapes: Annotated[dict[str, list[Annotated[Size | str, BeforeValidator(_dim)]]], BeforeValidator(_shapes)] = (
        Field(
            default={},
            description="Set an input's shape, as in x:1,3,224,224. A fixed batch may get a new size or a name, as in "
            "x:batch,3,224,224.",
        )
    )
    dims: Annotated[dict[str, Size], _map("batch:1", ":")] = Field(
        default={}, description="Fix a named dim, as in batch:1."
    )
    trust_dim_names: bool = Field(
        default=True,
        description="Input dims with the same name are equal. Samples that contradict this switch it off.",
    )
    trust_value_info: bool = Field(
        default=False, description="Believe the declared shapes after ops that cannot be inferred."
    )
    inputs: Cuts = Field(default=[], description="Cut the graph so that these values are its inputs.")
    outputs: Cuts = Field(default=[], description="Cut the graph so that these values are its outputs.")
    rename: Annotated[dict[str, str], _map("old=new", "=")] = Field(
        default={}, description="Rename an input or an output, as in old=new. All other options use the old names."
    )
    io_types: Annotated[dict[str, str], _map("input_ids:int32", ":")] = Field(
        default={}, description="Set the type of inputs and outputs, as in input_ids:int32 or past.*:float16."
    )
    strip: bool = Field(default=False, description="Drop the doc strings and metadata of nodes and inner values.")
    keep: Names = Field(default=[], description="Values and functions that must survive under their names.")
    freeze_initializers: bool = Field(
        default=False, description="Treat initializers that are also graph inputs as constants, and drop those inputs."
    )
    fold_limit: int = Field(
        default=1024, ge=0, description="A folded result of this many elements or more must not grow the model."
    )
    functions: Literal["inline", "keep"] = Field(
        default="inline", description="Inline model-local functions, or keep them and optimize them in place."
    )
    opset: int | None = Field(
        default=None, ge=7, description="Convert to this opset. A newer one unlocks its composite ops."
    )
    target: Literal["portable", "onnxruntime"] = Field(
        default="portable", description="portable makes standard ops only; onnxruntime also that runtime's fused ops."
    )
    avoid: RuleNames = Field(default=[], description="Op types that the result must not contain. They are spelled out.")
    precision: Literal["fp16", "fp32", "int8"] | None = Field(
        default=None,
        description="Convert weights and arithmetic to this precision. Inputs and outputs keep their types.",
    )
    max_error: Tolerance = Field(
        default=0.05,
        description="The budget of each output that `metric` gives none. With int8 or fp16 it replaces the "
        "tolerances, and without them it holds besides.",
    )
    metric: Metrics = Field(
        default=[],
        description="How to judge an output, as in logits:top1 or logits:kl:0.02. The measures are relative, absolute, "
        "cosine, top1, kl, mismatch and ignore.",
    )
    keep_precision: Names = Field(
        default=[], description="Op types or node names, with * as a wildcard, that precision leaves as they are."
    )
    measure: bool = Field(default=False, description="Time the original and the result.")
    tune: bool = Field(
        default=False, description="Also time variants of the result, and return the fastest that validates."
    )
    threads: int = Field(default=1, ge=1, le=1024, description="Runtime threads for measure and tune.")
    state: Annotated[dict[str, str], _map("past=present", "=")] = Field(
        default={}, description="Lift an input and the output that hands it back into side effects, as in past=present."
    )
    effects: Literal["keep", "lower"] = Field(
        default="keep", description="Keep side effects, or lower them to a standard model."
    )
    kernels: bool = Field(
        default=False, description="Gather connected elementwise, view and Reduce nodes into kernels."
    )
    validation: Literal["auto", "require", "off"] = Field(
        default="auto", description="require refuses a model that cannot be verified; off skips the runs."
    )
    rtol: Tolerance | None = Field(default=None, description="Relative tolerance. By default it fits the dtype.")
    atol: Tolerance | None = Field(
        default=None, description="Absolute tolerance. By default it fits the dtype and each output's scale."
    )
    runs: int = Field(default=3, ge=1, le=1000, description="How many sets of inputs to make up for validation.")
    seed: int = Field(default=0, ge=0, description="Seed of the made-up inputs.")
    test_shapes: Annotated[list[dict[str, list[Size]]], BeforeValidator(_runs)] = Field(
        default=[],
        description="Input shapes to validate with, as in x:1,3,224,224; naming an input again starts the next run. "
        "The model's own shapes stay as they are.",
    )
    format: Literal["onnx", "flat", "text"] = Field(
        default="onnx", description="ONNX binary, flat JSON or ONNX text. A name that ends in .onnxtxt asks for text."
    )
    external_data: Literal["auto", "always", "never"] = Field(
        default="auto", description="Whether weights go into <name>.data. auto does so above 2 GB."
    )
    name: str = Field(default="model.onnx", description="The result's file name, never a path.")

    @property
    def is_lossy(self) -> bool:
        return self.precision in ("fp16", "int8")

    @property
    def has_budgets(self) -> bool:
        return bool(self.asked.keys() & {"max_error", "metric"})

    @property
    def makes_up_inputs(self) -> bool:
        """Whether it does so even if there are samples."""
        return bool(self.asked.keys() & {"runs", "seed", "test_shapes"})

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

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        for conflict in conflicts(self.asked):
            raise ValueError(conflict)
        return self


class SplitOptions(Options):
    """How to optimize a model, and where to split it."""

    parts: Annotated[list[Annotated[list[str], Field(min_length=1)]], BeforeValidator(_groups)] = Field(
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


class InspectOptions(BaseOptions):
    """What to look for in a model."""

    search: str = Field(
        default="", description="List the values whose name, node name or op has this text; * is a wildcard."
    )
    limit: int = Field(default=100, ge=0, description="The most values to list.")


def _as_in_options(name: str) -> Any:
    return Options.model_fields[name]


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
