"""`graphlathe check`."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from graphlathe.formats.destinations import Sources, report_place
from graphlathe.options import CheckOptions, Options
from graphlathe.report import Runtime
from graphlathe.task import Task
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import given, option_flags
from graphlathe_service.cli.running import INPUT, OUTPUT, exit_codes, sample_flags

_VERDICTS = {"passed": "runs and is right", "listed": "fits its list of ops, and was not run", "failed": "does not run"}
_MOST_CAUSES = 8


@click.command(params=list(option_flags(CheckOptions)))
@click.argument("source", type=INPUT, metavar="MODEL")
@sample_flags
@click.option("--report", "report_path", type=OUTPUT, metavar="FILE.json", help="Where to write the answer as JSON.")
def check(source: Path, samples: tuple[Path, ...], report_path: Path | None, **flags: Any) -> None:
    """Say where MODEL runs as it is. The exit code is 1 if a target that you named does not take it."""
    from graphlathe import pipeline
    from graphlathe.formats.publishing import publish_text

    if report_path and report_path.suffix.lower() != ".json":
        raise click.UsageError(f"--report {str(report_path)!r} should end in .json")
    with exit_codes(), TemporaryDirectory(prefix="graphlathe-") as name, display.progress() as progress:
        companions = {name: flags.pop(name) for name in ("tokenizer", "preprocessor_config")}
        options, read = CheckOptions.parse(given(flags)), [*samples, *filter(None, companions.values())]
        place = report_path and report_place(report_path, [Sources(source, read)], [])
        task = Task(source, Path(name), Options(), samples, labels={source: str(source)}, trusted=True, may_fork=True)
        answer = pipeline.check(replace(task, **companions), options, progress)
        if place:
            publish_text(answer.model_dump_json(indent=2) + "\n", place)
    for runtime in answer.targets:
        click.echo("\n".join(map(display.printable, _lines(runtime))))
    for note in answer.assumptions:
        click.echo(f"assumed: {display.printable(note)}", err=True)
    sys.exit(bool(options.target) and any(runtime.status == "failed" for runtime in answer.targets))


def _lines(runtime: Runtime) -> Iterator[str]:
    yield f"{runtime.target} {runtime.version}: {_VERDICTS[runtime.status]}"
    counts = Counter((each.op, each.reason) for each in runtime.obstacles)
    first = {(each.op, each.reason): each.node for each in reversed(runtime.obstacles)}
    for (op, reason), count in list(counts.items())[:_MOST_CAUSES]:
        where = f"{op} {first[op, reason]!r}{f' and {count - 1} more' * (count > 1)}: " if op else ""
        yield f"  {where}{reason}"
    yield from (f"  {line}" for line in (runtime.note, runtime.command and f"try: {runtime.command}") if line)
