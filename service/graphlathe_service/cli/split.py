"""`graphlathe split`."""

import shutil
from pathlib import Path
from typing import Any

import click

from graphlathe.formats.destinations import check_split
from graphlathe.manifest import MANIFEST_NAME
from graphlathe.options import SplitOptions
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import GroupedCommand, given, option_flags
from graphlathe_service.cli.running import INPUT, Invocation, exit_codes, job_flags


@click.command(cls=GroupedCommand, params=list(option_flags(SplitOptions)))
@click.argument("source", type=INPUT)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@job_flags
def split(folder: Path, **flags: Any) -> None:
    """Optimize SOURCE, and write one model for each --parts group, and their manifest, into FOLDER."""
    invocation, exists = Invocation.take(flags), folder.is_dir()
    invocation.check_paths(folder / MANIFEST_NAME if exists else folder)
    with exit_codes():
        options = SplitOptions.parse(given(flags))
        check_split(folder, ["part_0.onnx"], [], invocation.sources())  # every split has this part, so refuse early
        with invocation.staged(options, folder if exists else folder.parent) as (report, files):
            from graphlathe.formats.publishing import publish_parts

            publish_parts(files, folder, invocation.sources(), shutil.move)
    display.show_report(report, folder)
    for part in report.parts:
        click.echo(f"  {part.file}: {part.ops:,} ops, {part.bytes:,} bytes")
