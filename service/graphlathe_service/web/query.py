"""The query string of a job: its options, and `inline`."""

from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.options import BaseOptions
from graphlathe_service.option_fields import option_fields

_BOOLEAN = TypeAdapter(bool)


@dataclass(frozen=True)
class Query:
    model: type[BaseOptions]
    options: dict[str, object]
    inline: bool


def parse_query(parameters: QueryParams, model: type[BaseOptions]) -> Query:
    repeats = {field.name: field.repeats for field in option_fields(model)} | {"inline": False}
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
    try:
        inline = _BOOLEAN.validate_python(given.pop("inline", False))
    except ValidationError:
        raise InvalidOption("option inline: should be true or false") from None
    model.check_each(given)  # refuse a typo now, not after gigabytes of upload
    return Query(model, given, inline)
