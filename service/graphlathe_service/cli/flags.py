"""One flag for each field of `Options`. Flags only collect strings: `Options.parse` judges them."""

from collections.abc import Mapping
from typing import Any

import click

from graphlathe.options import BaseOptions
from graphlathe_service.option_fields import OptionField, option_fields

_METAVARS: dict[type | None, str] = {int: "INTEGER", float: "NUMBER"}


class _Flag(click.Option):
    def __init__(self, group: str, names: list[str], **settings: Any) -> None:
        super().__init__(names, **settings)
        self.group = group


class GroupedCommand(click.Command):
    """Its help lists the flags under the headings of their options."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Options": []}
        for flag in self.get_params(context):
            if record := flag.get_help_record(context):
                groups.setdefault(getattr(flag, "group", "") or "Options", []).append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def option_flags(model: type[BaseOptions], **shown_defaults: str) -> list[click.Option]:
    flags = []
    for field in option_fields(model):
        flags.append(flag := _flag(field, shown_defaults.get(field.name, field.default)))
        flag.hidden = not field.is_offered
    return flags


def given(flags: Mapping[str, object]) -> dict[str, object]:
    """The flags that the user typed."""
    return {name: value for name, value in flags.items() if value is not None and value != ()}


def _flag(field: OptionField, default: object) -> click.Option:
    flag = field.name.replace("_", "-")
    if field.repeats:
        return _Flag(field.group, [f"--{flag}"], multiple=True, help=f"{field.description}  [repeatable]")
    if field.scalar is bool:
        described = _with_default(field, flag if field.default else f"no-{flag}")
        return _Flag(field.group, [f"--{flag}/--no-{flag}"], default=None, help=described)
    metavar = f"[{'|'.join(field.choices)}]" if field.choices else _METAVARS.get(field.scalar, "TEXT")
    described = _with_default(field, default)
    return _Flag(field.group, [f"--{flag}"], metavar=metavar, help=described)


def _with_default(field: OptionField, default: object) -> str:
    return field.description if default in (None, "") else f"{field.description}  [default: {default}]"
