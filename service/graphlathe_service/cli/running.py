"""What the commands that run a job have in common."""

import atexit
import gc
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TypeVar

import click

from graphlathe.errors import CannotConvert, GraphlatheError, InvalidOption, ValidationFailed
from graphlathe.options import CompareOptions, Options
from graphlathe.report import Report
from graphlathe.task import Task
from graphlathe_service.cli import display
from graphlathe_service.cli.config import read_config
from graphlathe_service.cli.flags import given

if TYPE_CHECKING:
    from graphlathe.formats.publishing import Sources

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
Command = TypeVar("Command", bound=Callable[..., Any])


def job_flags(command: Command) -> Command:
    flags = (
        click.option(
            "--samples", type=INPUT, multiple=True, help="An .npz file of inputs to validate with.  [repeatable]"
        ),
        click.option(
            "--rules", type=INPUT, multiple=True, help="A file of your own rules, in ONNX text.  [repeatable]"
        ),
        click.option(
            "--report", "report_path", type=OUTPUT, metavar="FILE.json|FILE.html", help="Where to write the report."
        ),
        click.option(
            "--custom-op-library", type=INPUT, help="A shared library that onnxruntime needs to run the model."
        ),
        click.option("--config", type=INPUT, metavar="FILE.toml", help="Options, samples and rules. Flags win."),
        click.option("--server", metavar="URL", help="Run on this Graphlathe service, with GRAPHLATHE_TOKEN if set."),
    )
    for flag in reversed(flags):
        command = flag(command)
    return command


@dataclass(frozen=True)
class Invocation:
    source: Path
    samples: Sequence[Path]
    rules: Sequence[Path]
    report_path: Path | None
    custom_op_library: Path | None
    server: str | None
    config: Path | None
    needs_digests: bool = False
    neighbours: Sequence[Path] = ()
    """In a folder: the other models' files, which must stay whole too."""

    @classmethod
    def take(cls, flags: dict[str, Any]) -> Self:
        """Takes out of `flags` all that is not an option, and adds to it those of the config file."""
        if config := flags["config"]:
            flags |= read_config(config, flags.keys() - {field.name for field in fields(cls)}) | given(flags)
        return cls(**{field.name: flags.pop(field.name) for field in fields(cls) if field.name in flags})

    def check_paths(self, target: Path | None) -> None:
        report_path = self.report_path
        if not (self.source.is_file() or self.source.is_dir()):
            raise click.UsageError(f"SOURCE {str(self.source)!r} is not a regular file")
        for path in filter(None, (target, report_path)):
            if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
                raise click.UsageError(f"cannot write {str(path)!r}: its folder is missing or read-only")
        if report_path and report_path.suffix.lower() not in (".json", ".html", ".htm"):
            raise click.UsageError(f"--report {str(report_path)!r} should end in .json or .html")
        if report_path and report_path.resolve() in (self.source.resolve(), target and target.resolve()):
            raise click.UsageError(f"--report {str(report_path)!r} would overwrite the model")

    def sources(self) -> "Sources":
        from graphlathe.formats.publishing import Sources

        return Sources(
            self.source,
            [*self.samples, *self.rules, *filter(None, [self.custom_op_library, self.config]), *self.neighbours],
        )

    def optimize(self, target: Path, options: Mapping[str, object]) -> Report:
        if target.exists() and not target.is_file():
            raise click.UsageError(f"TARGET {str(target)!r} is not a regular file, so it cannot be replaced")
        self.check_paths(target)
        linked = Path(os.path.realpath(target))
        name = linked.name if linked.parent == Path(os.path.realpath(target.parent)) else target.name
        named = {"name": os.fsencode(name).decode(errors="replace")}
        with self.staged(Options.parse({**named, **options}), target.parent) as (report, files):
            from graphlathe.formats.publishing import publish_model

            publish_model(files, target, self.sources(), shutil.move, rename=False)
        return report

    @contextmanager
    def staged(self, options: Options, beside: Path) -> Iterator[tuple[Report, list[Path]]]:
        """Run the job in a hidden folder next to its destination, so that publishing is a rename."""
        with TemporaryDirectory(prefix=".graphlathe-", dir=beside) as name:
            report = self.run(options, Path(name))
            yield report, [Path(name, file.name) for file in report.files]

    def run(
        self, options: Options, folder: Path, other: Path | None = None, comparing: CompareOptions | None = None
    ) -> Report:
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # so that the folder is removed
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda received, _: sys.exit(128 + received))
        if self.report_path and self.report_path.exists():
            for sources in (self.sources(), *([replace(self, source=other).sources()] if other else [])):
                sources.protect(self.report_path.resolve(), "choose another name for the report")
        task = Task(
            source=self.source,
            folder=folder,
            options=options,
            samples=self.samples,
            rules=self.rules,
            other=other,
            trusted=True,
            custom_op_library=self.custom_op_library,
            needs_digests=self.needs_digests or self.report_path is not None,
            may_fork=True,
        )
        try:
            report = _run_on(self.server, task, comparing) if self.server else _run(task, comparing)
        except ValidationFailed as error:
            self._save(error.report)
            raise
        self._save(report)
        return report

    def _save(self, report: Report) -> None:
        if self.report_path and self.report_path.suffix.lower() != ".json":
            from graphlathe.pipeline import list_rules
            from graphlathe_service.html_report import report_page

            self.report_path.write_text(report_page(report, list_rules()), encoding="utf-8")
        elif self.report_path:
            self.report_path.write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")


@contextmanager
def exit_codes() -> Iterator[None]:
    try:
        yield
    except (GraphlatheError, OSError) as error:
        is_usage = isinstance(error, InvalidOption) and not isinstance(error, CannotConvert)
        raise (click.UsageError if is_usage else click.ClickException)(display.printable(str(error))) from None


def _run_on(server: str, task: Task, comparing: CompareOptions | None) -> Report:
    from graphlathe_service.cli.remote import run_remotely

    return run_remotely(task, server, comparing)


def _run(task: Task, comparing: CompareOptions | None) -> Report:
    with display.progress() as note_progress:
        gc.disable()  # imports and graphs make many objects and little garbage, and this process is ours
        from graphlathe import pipeline

        atexit.register(gc.freeze)  # or else the interpreter scans it all once more on its way out
        return pipeline.compare(task, comparing, note_progress) if comparing else pipeline.run(task, note_progress)
