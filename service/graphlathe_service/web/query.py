"""The query string of a job: its options, and what it says about the reply."""

from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.options import BaseOptions
from graphlathe_service.option_fields import option_fields
from graphlathe_service.web.accept import Form

_BOOLEAN = TypeAdapter(bool)
_ABOUT_THE_REPLY = ("inline", "graphs", "reply")


@dataclass(frozen=True)
class Query:
    model: type[BaseOptions]
    options: dict[str, object]
    inline: bool
    graphs: bool | None
    """None leaves it to the route."""
    form: Form | None
    """What `reply` asks for, in place of Accept."""


def parse_query(parameters: QueryParams, model: type[BaseOptions]) -> Query:
    repeats = {field.name: field.repeats for field in option_fields(model)} | dict.fromkeys(_ABOUT_THE_REPLY, False)
    given: dict[str, object] = {}
    for name in parameters:
        if name not in repeats:
            raise unknown_name("option", name, repeats)
        values = [value for value in parameters.getlist(name) if value]  # forms send blanks for untouched fields
        if name in ("inputs", "outputs") and values:
            values = parameters.getlist(name)  # here a blank among others is an absent entry
        if len(values) > 1 and not repeats[name]:
            raise InvalidOption(f"option {name}: takes one value, but was given {len(values)}")
        if values:
            given[name] = values if repeats[name] else values[0]
    inline = _switch("inline", given.pop("inline", False))
    graphs = _switch("graphs", given.pop("graphs")) if "graphs" in given else None
    if (reply := str(given.pop("reply", "")).upper()) and reply not in Form.__members__:
        raise InvalidOption("option reply: should be model, report or zip")
    model.check_each(given)  # refuse a typo now, not after gigabytes of upload
    return Query(model, given, inline, graphs, Form.__members__.get(reply))


def _switch(name: str, given: object) -> bool:
    try:
        return _BOOLEAN.validate_python(given)
    except ValidationError:
        raise InvalidOption(f"option {name}: should be true or false") from None
