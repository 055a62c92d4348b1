"""`graphlathe optimize`."""

import gc
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from graphlathe.errors import GraphlatheError, InvalidOption, ValidationFailed
from graphlathe.options import Options
from graphlathe.report import Report
from graphlathe.task import Task
from graphlathe_service.cli import display
from graphlathe_service.cli.flags import given, option_flags

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)


@click.command(params=list(option_flags()))
@click.argument("source", type=_INPUT)
@click.argument("target", type=_OUTPUT)
@click.option("--samples", type=_INPUT, multiple=True, help="An .npz file of inputs to validate with.  [repeatable]")
@click.option("--report", "report_path", type=_OUTPUT, metavar="FILE.json", help="Where to write the report.")
@click.option("--custom-op-library", type=_INPUT, help="A shared library that onnxruntime needs to run the model.")
def optimize(
    source: Path,
    target: Path,
    samples: tuple[Path, ...],
    report_path: Path | None,
    custom_op_library: Path | None,
    **flags: object,
) -> None:
    """Optimize SOURCE, check the result and write it to TARGET, which may be SOURCE."""
    if target.is_symlink():
        target = Path(os.path.realpath(target))
    _check_paths(source, target, report_path)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the staging folder is removed
    with _exit_codes():
        options = Options.parse({"name": target.name} | given(flags))
        # Beside TARGET, so that publishing is a rename.
        with TemporaryDirectory(prefix=".graphlathe-", dir=target.parent) as staging:
            task = Task(source, Path(staging), options, samples, trusted=True, custom_op_library=custom_op_library)
            try:
                report = _run(task)
            except ValidationFailed as error:
                _save(error.report, report_path)
                raise
            _save(report, report_path)
            _publish(report, task, target)
    display.show_report(report, target)


def _check_paths(source: Path, target: Path, report_path: Path | None) -> None:
    if not source.is_file():
        raise click.UsageError(f"SOURCE {str(source)!r} is not a regular file")
    if target.exists() and not target.is_file():
        raise click.UsageError(f"TARGET {str(target)!r} is not a regular file, so it cannot be replaced")
    for path in filter(None, (target, report_path)):
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise click.UsageError(f"cannot write {str(path)!r}: its folder is missing or read-only")
    if report_path and report_path.suffix != ".json":
        raise click.UsageError(f"--report {str(report_path)!r} should end in .json")
    if report_path and report_path.resolve() in (source.resolve(), target.resolve()):
        raise click.UsageError(f"--report {str(report_path)!r} would overwrite the model")


@contextmanager
def _exit_codes() -> Iterator[None]:
    try:
        yield
    except InvalidOption as error:
        raise click.UsageError(display.printable(str(error))) from None
    except (GraphlatheError, OSError) as error:
        raise click.ClickException(display.printable(str(error))) from None


def _run(task: Task) -> Report:
    with display.progress() as note_progress:
        gc.disable()  # importing makes many objects and no garbage
        from graphlathe import pipeline

        gc.freeze()
        gc.enable()
        return pipeline.run(task, note_progress)


def _save(report: Report, path: Path | None) -> None:
    if path:
        path.write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _publish(report: Report, task: Task, target: Path) -> None:
    """The model goes last, so that whoever sees it also finds its data."""
    model = task.folder / task.options.name
    for file in report.files:
        if file.name != model.name:
            (task.folder / file.name).replace(target.with_name(file.name))
    if target.exists():
        shutil.copymode(target, model)
    model.replace(target)
