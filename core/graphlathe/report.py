"""What a job reports. The field names are part of the public contract."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

INFINITE = 3.4028234663852886e38
"""Stands for an infinite error, which JSON cannot hold."""


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class ResultFile(_Part):
    name: str
    bytes: int
    sha256: str
    url: str | None = Field(default=None, description="Where the service offers the file.")


class ModelSummary(_Part):
    ops: int = Field(description="Leaves out Constant nodes, includes bodies, and counts a call as the nodes inside.")
    bytes: int
    parameters: int = Field(description="Elements in initializers and Constant nodes.")
    op_types: dict[str, int]


class PassReport(_Part):
    name: str
    seconds: float
    ops_before: int
    ops_after: int
    rules: dict[str, int] = Field(description="How often each rule fired.")


class PartReport(ModelSummary):
    file: str
    inputs: list[str] = []
    outputs: list[str] = []


class ValueSummary(_Part):
    name: str
    dtype: str | None = Field(description="An element type, or sequence, map, optional and so on.")
    shape: list[int | str | None] | None
    op: str | None = Field(description="The op that makes it.")
    has_default: bool
    place: str | None = Field(default=None, description="The body or function that holds it. No cut can be made there.")


class Inspection(ModelSummary):
    ir_version: int
    opsets: dict[str, int]
    producer: str
    metadata: dict[str, str]
    functions: list[str]
    inputs: list[ValueSummary]
    outputs: list[ValueSummary]
    values: list[ValueSummary] = Field(description="What `search` found, in order of execution.")
    matches: int = Field(description="How many it found, of which `limit` are listed.")
    nearest: list[str] = Field(description="If it found none: the names nearest to it.")


class OutputComparison(_Part):
    name: str
    max_abs_error: float = Field(
        description="3.4e38 if the shapes, the types or the places of NaN and infinity differ."
    )
    max_rel_error: float
    rtol: float
    atol: float
    mismatch: str | None = Field(default=None, description="How the output differs, if it does.")


class ValidationRun(_Part):
    origin: str | None = Field(default=None, description="The sample's file name, or null if the inputs were made up.")
    shapes: dict[str, list[int]]
    outputs: list[OutputComparison]


class Difference(_Part):
    """The first value, in order of execution, on which two models disagree."""

    value: str
    node: str
    mismatch: str


class OutputError(_Part):
    """How far one output, or one part of it, is from the original's over all runs."""

    output: str
    part: str | None = Field(default=None, description="A part with a scale of its own, as numpy would index it.")
    metric: str
    error: float | None = Field(description="Null if the output is ignored, or differs beyond any measure.")
    budget: float | None = Field(description="Null if the output is ignored, or judged element by element.")
    summary: str | None = Field(default=None, description="What the error means for a classifier or an embedding.")

    @property
    def is_over(self) -> bool:
        return self.budget is not None and (self.error is None or self.error > self.budget)


class Validation(_Part):
    status: Literal["passed", "unverified", "off", "failed"]
    reason: str | None = None
    dropped_rules: list[str] = []
    assumptions: list[str] = []
    runs: list[ValidationRun] = []
    errors: list[OutputError] = Field(default=[], description="From `compare`, and with `precision` or a budget.")
    first_difference: Difference | None = Field(default=None, description="From `compare`, where inner names match.")


class Seconds(_Part):
    read: float = 0.0
    optimize: float = 0.0
    validate_: float = Field(default=0.0, alias="validate")
    write: float = 0.0

    # pydantic reserves the attribute `validate`.
    model_config = ConfigDict(serialize_by_alias=True, populate_by_name=True)


class KernelReport(_Part):
    """One call of a kernel."""

    function: str
    ops: int
    writes_before: list[str] = Field(description="The values that it wrote out before the passes on its outputs.")
    writes_after: list[str]


class MemoUse(_Part):
    hits: int = Field(default=0, description="Bodies and functions that were equal to one optimized before.")
    misses: int = 0


class OpTime(_Part):
    before_ms: float
    after_ms: float


class Variant(_Part):
    """One way to optimize that `tune` has timed. Its `enable` and `skip` give the same bytes without `tune`."""

    enable: list[str]
    skip: list[str]
    speedup: float = Field(description="Against the result without `tune`.")
    chosen: bool = False
    error: float | None = Field(
        default=None,
        description="Of the chosen variant: the relative error that it adds to the result without `tune`, "
        "for the worst output on the timed input.",
    )


class Speed(_Part):
    before_ms: float
    after_ms: float
    speedup: float = Field(description="The median of the original's time over the result's, in alternating runs.")
    speedup_range: tuple[float, float]
    verdict: Literal["faster", "slower", "tie"] = Field(description="`tie` if the difference is within the noise.")
    runtime: str = Field(default="onnxruntime", description="The target whose runtime was timed.")
    threads: int
    cpu: str
    shapes: dict[str, list[int]]
    warning: str | None = Field(default=None, description="Set if other work on the machine may have spoilt the times.")
    op_types: dict[str, OpTime] = Field(default={}, description="By the ops that onnxruntime makes of the models.")
    variants: list[Variant] = []


class Obstacle(_Part):
    node: str = Field(description="Empty if the fault lies in no one node.")
    op: str
    reason: str


class Runtime(_Part):
    """How a model fares in a target's runtime."""

    target: str
    version: str = Field(description="Of the runtime if it was run, and else of its list of ops.")
    status: Literal["passed", "failed", "listed"] = Field(
        description="`listed` means that the model fits the target's list of ops, and was not run there."
    )
    obstacles: list[Obstacle] = []
    mended: list[Obstacle] = Field(default=[], description="What a run there found, and is now spelled another way.")
    errors: list[OutputError] = Field(default=[], description="Against the original in onnxruntime.")
    note: str | None = Field(default=None, description="Why it was not run, if it could have been.")
    command: str | None = Field(default=None, description="From `check`: the command that tries to mend the model.")


class Check(_Part):
    targets: list[Runtime]
    source: str | None = Field(default=None, description="The name of the model's file.")
    assumptions: list[str] = Field(default=[], description="How pictures and text were made into inputs.")


class KeptNode(_Part):
    node: str
    reason: str


class LayerError(_Part):
    node: str
    error: float = Field(
        description="What this layer alone costs the outputs in int8 or int4, on the first calibration sample."
    )
    form: str = Field(description="How it was converted, or `float`.")


class Precision(_Part):
    error: float | None = Field(description="The largest of `errors`, or null if unmeasured.")
    errors: list[OutputError] = []
    converted: int
    activations: dict[str, int] = Field(
        default={}, description="For int8: how many of those have `dynamic`, `static` and `float` activations."
    )
    kept: list[KeptNode]
    layers: list[LayerError] = Field(default=[], description="For int4, and for int8 after a search.")


class Explanation(_Part):
    rule: str
    node: str | None = Field(description="Where it nearly matched, or null if it did so nowhere.")
    reason: str


class Firing(_Part):
    rule: str
    node: str | None = Field(description="The node that it replaced, or null for a pass.")


ChangeKind = Literal["removed", "new", "fused", "changed"]


class Change(_Part):
    value: str = Field(description="The node's first output, since a node need not have a name.")
    op: str
    kind: ChangeKind = Field(
        description="`changed` is the same op with the same output, but with other inputs, attributes or bodies."
    )
    rules: list[str]


class Changes(_Part):
    """The nodes of the main graph that the original and the result do not share."""

    before: list[Change]
    after: list[Change]
    other: list[Change] = Field(default=[], description="For a join: those of the second model.")


class Report(_Part):
    id: str
    versions: dict[str, str]
    files: list[ResultFile]
    before: ModelSummary
    after: ModelSummary
    new_op_types: list[str]
    input_mask: list[bool] = Field(description="For each entry of `inputs`, whether the result has that input.")
    output_mask: list[bool]
    parts: list[PartReport] = Field(description="For a split.")
    duplicated_bytes: int = Field(description="For a split: weights that more than one part holds, beyond one copy.")
    passes: list[PassReport]
    memo: MemoUse
    kernels: list[KernelReport]
    validation: Validation
    hints: list[str]
    explanations: list[Explanation] = Field(default=[], description="For the rules that `explain` names.")
    trace: list[Firing] = Field(default=[], description="With `trace`: the first 100,000 firings.")
    changes: Changes | None = Field(default=None, description="With `trace`.")
    unchanged: bool = Field(default=False, description="Whether there was nothing to simplify and nothing to convert.")
    runtime: Runtime | None = Field(default=None, description="Null for the target `portable`.")
    speed: Speed | None = Field(default=None, description="With `measure` or `tune`.")
    precision: Precision | None = Field(default=None, description="With `precision`.")
    source: str | None = Field(default=None, description="The name of the model's file.")
    other: str | None = Field(
        default=None, description="From `compare` and `join`: the name of the second model's file."
    )
    options: dict[str, Any] = Field(default={}, description="Every option that was not at its default.")
    cached: bool = Field(default=False, description="Whether the service had this result from an equal request.")
    seconds: Seconds


class RuleInfo(_Part):
    """One entry of the catalogue. `skip` and `enable` take its name or its family."""

    name: str
    kind: Literal["pass", "rule"]
    family: str
    equation: str
    exact: bool = Field(description="Whether results stay the same bit for bit.")
    default: bool = Field(description="Whether it is on without `enable`.")
