"""`graphlathe inspect`."""

from collections.abc import Iterator
from pathlib import Path

import click

from graphlathe.options import InspectOptions
from graphlathe.report import Inspection, ValueSummary
from graphlathe_service.cli.display import printable
from graphlathe_service.cli.flags import given, option_flags
from graphlathe_service.cli.running import INPUT, exit_codes


@click.command(params=list(option_flags(InspectOptions)))
@click.argument("source", type=INPUT)
@click.option("--json", "as_json", is_flag=True, help="Print what POST /inspect replies.")
def inspect(source: Path, as_json: bool, **flags: object) -> None:
    """Show the inputs, outputs, opsets, op counts and size of SOURCE, and search its values."""
    from graphlathe import api

    with exit_codes():
        inspection = api.inspect(source, **given(flags))
    lines = _matches(inspection) if flags["search"] else _overview(inspection)
    click.echo(inspection.model_dump_json(indent=2) if as_json else "\n".join(map(printable, lines)))


def _overview(model: Inspection) -> Iterator[str]:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model.opsets.items())
    yield f"{model.ops:,} ops, {model.parameters:,} parameters, {model.bytes:,} bytes"
    yield f"IR version {model.ir_version}; opsets: {opsets}"
    yield from (f"input  {_described(value)}" for value in model.inputs)
    yield from (f"output {_described(value)}" for value in model.outputs)
    yield from (f"{count:7,} {op}" for op, count in model.op_types.items())


def _matches(model: Inspection) -> Iterator[str]:
    for value in model.values:
        yield (
            _described(value)
            + (f" from {value.op}" if value.op else "")
            + (f" in {value.place}" if value.place else "")
        )
    if model.matches > len(model.values):
        yield f"and {model.matches - len(model.values):,} more; raise --limit"
    if not model.matches:
        yield "no value matches" + (f"; the nearest are {', '.join(model.nearest)}" if model.nearest else "")


def _described(value: ValueSummary) -> str:
    dims = "" if value.shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in value.shape)}]"
    return f"{value.name}: {value.dtype or '?'}{dims}" + (", with a default" if value.has_default else "")
