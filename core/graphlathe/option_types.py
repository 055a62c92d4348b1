"""What every group of options is made of.

JSON and Python give real structures. Queries and flags give lists of strings, such as `x:1,3,224,224`.
"""

import inspect
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from graphlathe.errors import InvalidOption, unknown_name

GROUPS = RUNTIME, PRECISION, SPEED, INTERFACE, VALIDATION, RULES, STATE, FILE = (
    "Runtime",
    "Precision",
    "Speed",
    "Inputs and outputs",
    "Validation",
    "Rules",
    "State and kernels",
    "File",
)
TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
_TIMES = re.compile(r"(?<=\d)\s*[xX\u00d7]\s*|[x\u00d7](?=\d)")
_TRTEXEC_LIST = re.compile(r"[^,]+:\d+(x\d+)*(,[^,]+:\d+(x\d+)*)+")


def listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _is_spelled(given: Any) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(entry, str) for entry in given)


def _pairs(entries: list[str], example: str, separator: str = ":") -> list[tuple[str, str]]:
    pairs = [entry.rpartition(separator) for entry in entries]
    for entry, (name, _, _) in zip(entries, pairs, strict=True):
        if not name:
            raise ValueError(f"{entry!r} should look like {example}")
    return [(name, value) for name, _, value in pairs]


def _spelled_shapes(entries: list[str]) -> list[tuple[str, list[str]]]:
    """Also as trtexec spells them, x:1x3x224x224,y:1x5, and as Polygraphy does, x:[1,3,224,224]."""
    parts = [part for entry in entries for part in (entry.split(",") if _TRTEXEC_LIST.fullmatch(entry) else [entry])]
    shapes = []
    for name, dims in _pairs(parts, "x:1,3,224,224"):
        inner = dims.strip().removeprefix("[").removesuffix("]").removeprefix("(").removesuffix(")")
        spelled = inner.split(",") if "," in inner else _TIMES.split(inner)
        unquoted = name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name
        shapes.append((unquoted, [dim.strip() for dim in spelled] if inner else []))
    return shapes


def size_or_name(given: Any) -> Any:
    if isinstance(given, str) and not given.isidentifier() and not given.removeprefix("-").isdecimal():
        raise ValueError(f"{given!r} is neither a size nor a name")
    is_number = isinstance(given, str) and not given.isidentifier()
    if (size := int(given) if is_number else given) and isinstance(size, int) and size < 0:
        raise ValueError(f"{size} is no size; for a dynamic dim, give a name, as in x:batch,3")
    return size


def named_shapes(given: Any) -> Any:
    return dict(_spelled_shapes(given)) if _is_spelled(given := listed(given)) else given


def mapping(example: str, separator: str, *, joins: bool = False) -> BeforeValidator:
    """A later entry for a name wins, or with `joins` it continues the earlier one after a comma."""

    def parse(given: Any) -> Any:
        if not _is_spelled(given := listed(given)):
            return given
        pairs = _pairs(given, example, separator)
        return {name: ",".join(v for n, v in pairs if n == name) for name, _ in pairs} if joins else dict(pairs)

    return BeforeValidator(parse)


def connections(given: Any) -> Any:
    """One output may feed several inputs."""
    if _is_spelled(given := listed(given)):
        pairs = _pairs(given, "OUTPUT=INPUT", "=")
        return {output: [name for source, name in pairs if source == output] for output, _ in pairs}
    return {output: listed(names) for output, names in given.items()} if isinstance(given, Mapping) else given


def shape_runs(given: Any) -> Any:
    if not _is_spelled(given := listed(given)):
        return [given] if isinstance(given, Mapping) else given
    runs: list[dict[str, list[str]]] = []
    for name, dims in _spelled_shapes(given):
        if not runs or name in runs[-1]:
            runs.append({})
        runs[-1][name] = dims
    return runs


def comma_names(given: Any) -> Any:
    if _is_spelled(given := listed(given)):
        return [name.strip() for entry in given for name in entry.split(",") if name.strip()]
    return given


def comma_items(given: Any) -> Any:
    """A list, which may be spelled 1,2,3 or [1, 2, 3], or be given as its only item."""
    if isinstance(given, str):
        return [item.strip() for item in given.strip().removeprefix("[").removesuffix("]").split(",")]
    return [given] if isinstance(given, int | float) else given


def comma_groups(given: Any) -> Any:
    given = listed(given)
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


def level_number(given: Any) -> Any:
    return int(given) if isinstance(given, str) and given.lstrip("-").isdecimal() else given


Size = Annotated[int, Field(ge=0, le=10**9)]
Names = Annotated[list[str], BeforeValidator(listed)]
Cuts = Annotated[list[str | None], BeforeValidator(listed)]
RuleNames = Annotated[list[str], BeforeValidator(comma_names)]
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

    group: ClassVar[str] = ""
    """The heading under which `--help`, the docs and the page list the fields of this class."""

    @classmethod
    def own_fields(cls) -> list[str]:
        """Those that this very class defines."""
        return [name for name in inspect.get_annotations(cls) if name in cls.model_fields]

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
