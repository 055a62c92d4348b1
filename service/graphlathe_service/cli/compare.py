"""`graphlathe compare`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from graphlathe.options import CompareOptions, Options
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import given, option_flags
from graphlathe_service.cli.running import INPUT, Invocation, exit_codes, job_flags


@click.command(params=[*option_flags(CompareOptions)])
@click.argument("source", type=INPUT, metavar="A")
@click.argument("other", type=INPUT, metavar="B")
@job_flags
def compare(other: Path, **flags: Any) -> None:
    """Check that the models A and B compute the same. The exit code is 1 if they do not, or cannot be run."""
    invocation = Invocation.take(flags)
    invocation.check_paths(None)
    with exit_codes(), TemporaryDirectory(prefix="graphlathe-") as name:
        report = invocation.run(Options(), Path(name), other, CompareOptions.parse(given(flags)))
    display.show_report(report, f"{invocation.source} against {other}")
    sys.exit(report.validation.status != "passed")
