"""The query string of a job: its options, and `inline`."""

from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.options import Options
from graphlathe_service.option_fields import option_fields

_REPEATS = {field.name: field.repeats for field in option_fields()} | {"inline": False}
_BOOLEAN = TypeAdapter(bool)


@dataclass(frozen=True)
class Query:
    options: dict[str, object]
    inline: bool


def parse_query(parameters: QueryParams) -> Query:
    given: dict[str, object] = {}
    for name in parameters:
        if name not in _REPEATS:
            raise unknown_name("option", name, _REPEATS)
        values = [value for value in parameters.getlist(name) if value]  # forms send blanks for untouched fields
        if len(values) > 1 and not _REPEATS[name]:
            raise InvalidOption(f"option {name}: takes one value, but was given {len(values)}")
        if values:
            given[name] = values if _REPEATS[name] else values[0]
    try:
        inline = _BOOLEAN.validate_python(given.pop("inline", False))
    except ValidationError:
        raise InvalidOption("option inline: should be true or false") from None
    Options.parse(given)  # refuse a typo now, not after gigabytes of upload
    return Query(given, inline)
