"""`graphlathe optimize`."""

import os
import shutil
from pathlib import Path
from typing import Any

import click

from graphlathe.options import Options
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import given, option_flags
from graphlathe_service.cli.running import INPUT, OUTPUT, Invocation, exit_codes, job_flags


@click.command(params=[*option_flags(Options, name="TARGET's")])
@click.argument("source", type=INPUT)
@click.argument("destination", type=OUTPUT, metavar="TARGET")
@job_flags
def optimize(destination: Path, **flags: Any) -> None:
    """Optimize SOURCE, check the result and write it to TARGET, which may be SOURCE."""
    invocation, target = Invocation.take(flags), destination
    if target.exists() and not target.is_file():
        raise click.UsageError(f"TARGET {str(target)!r} is not a regular file, so it cannot be replaced")
    invocation.check_paths(target)
    linked = Path(os.path.realpath(target))
    name = linked.name if linked.parent == Path(os.path.realpath(target.parent)) else target.name
    with (
        exit_codes(),
        invocation.staged(Options.parse({"name": name} | given(flags)), target.parent) as (report, files),
    ):
        from graphlathe.formats.publishing import publish_model

        publish_model(files, target, invocation.sources(), shutil.move, rename=False)
    display.show_report(report, target)
