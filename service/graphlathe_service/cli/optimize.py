"""`graphlathe optimize`."""

import os
import shutil
from pathlib import Path
from typing import Any

import click

from graphlathe.options import Options
from graphlathe.report import Report
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import given, option_flags
from graphlathe_service.cli.running import INPUT, OUTPUT, Invocation, exit_codes, job_flags


@click.command(params=[*option_flags(Options, name="TARGET's")])
@click.argument("source", type=INPUT)
@click.argument("target", type=OUTPUT)
@job_flags
def optimize(target: Path, **flags: Any) -> None:
    """Optimize SOURCE, check the result and write it to TARGET, which may be SOURCE."""
    invocation = Invocation.take(flags)
    if target.is_symlink():
        target = Path(os.path.realpath(target))
    if target.exists() and not target.is_file():
        raise click.UsageError(f"TARGET {str(target)!r} is not a regular file, so it cannot be replaced")
    invocation.check_paths(target)
    with exit_codes(), invocation.staged(Options.parse({"name": target.name} | given(flags)), target.parent) as staged:
        _publish(*staged, target)
    display.show_report(staged[0], target)


def _publish(report: Report, staging: Path, target: Path) -> None:
    """The model goes last, so that whoever sees it also finds its data."""
    model, *data = (staging / file.name for file in report.files)
    for path in data:
        path.replace(target.with_name(path.name))
    if target.exists():
        shutil.copymode(target, model)
    model.replace(target)
