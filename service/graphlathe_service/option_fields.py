"""How each field of `Options` is spelled where there are only strings: in flags and in queries."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from graphlathe.option_types import GROUPS, BaseOptions


@dataclass(frozen=True)
class OptionField:
    name: str
    group: str
    description: str
    default: object
    repeats: bool
    """Lists and maps are given as one string an entry."""
    scalar: type | None
    choices: list[str]
    is_offered: bool


def option_fields(model: type[BaseOptions]) -> list[OptionField]:
    """Group by group. Those that have none, as a split's own, come first."""
    groups = {
        name: owner.group for owner in model.mro() if issubclass(owner, BaseOptions) for name in owner.own_fields()
    }
    fields = [_describe(name, groups[name], model.model_fields[name], name not in model.refused) for name in groups]
    return sorted(fields, key=lambda field: ("", *GROUPS).index(field.group))


def _describe(name: str, group: str, field: FieldInfo, is_offered: bool) -> OptionField:
    types = list(_alternatives(field.annotation))
    return OptionField(
        name=name,
        group=group,
        description=field.description or "",
        default=field.default,
        repeats=any(get_origin(each) in (list, dict) for each in types),
        scalar=next((each for each in types if each in (bool, int, float, str)), None),
        choices=[str(choice) for each in types if get_origin(each) is Literal for choice in get_args(each)],
        is_offered=is_offered,
    )


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The bare types behind `Annotated` and unions."""
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation
