"""`graphlathe optimize`."""

import sys
from pathlib import Path
from typing import Any

import click

from graphlathe.formats.destinations import Destination
from graphlathe.options import Options
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import GroupedCommand, given, option_flags
from graphlathe_service.cli.running import Invocation, exit_codes, job_flags


@click.command(cls=GroupedCommand, params=[*option_flags(Options, name="TARGET's")])
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("destination", type=click.Path(readable=False), metavar="TARGET")
@job_flags
def optimize(destination: str, **flags: Any) -> None:
    """Optimize SOURCE, check the result and write it to TARGET, which may be SOURCE.

    If SOURCE is a folder, every .onnx model in it goes to the same place under TARGET, and the other files are copied.
    """
    invocation = Invocation.take(flags)
    with exit_codes():
        if invocation.source.is_dir():
            from graphlathe_service.cli.folder import optimize_folder

            sys.exit(optimize_folder(invocation, Path(destination), given(flags)))
        named = Destination.named(destination, invocation.sources())
        display.show_report(invocation.optimize(named, given(flags)), named.path)
