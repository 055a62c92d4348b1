"""`graphlathe join`."""

from typing import Any

import click

from graphlathe.formats.destinations import Destination
from graphlathe.options import JoinOptions
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import GroupedCommand, given, option_flags
from graphlathe_service.cli.running import INPUT, Invocation, exit_codes, job_flags


@click.command(cls=GroupedCommand, params=[*option_flags(JoinOptions, name="TARGET's")])
@click.argument("source", type=INPUT, metavar="A")
@click.argument("second", type=INPUT, metavar="B")
@click.argument("destination", type=click.Path(readable=False), metavar="TARGET")
@job_flags
def join(destination: str, **flags: Any) -> None:
    """Make one model that runs A and then B, optimize it, check it against the two and write it to TARGET."""
    invocation = Invocation.take(flags)
    with exit_codes():
        named = Destination.named(destination, invocation.sources())
        display.show_report(invocation.optimize(named, given(flags), JoinOptions), named.path)
