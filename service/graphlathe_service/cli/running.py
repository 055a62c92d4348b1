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
from typing import Any, Self, TypeVar

import click

from graphlathe.errors import CannotConvert, GraphlatheError, InvalidOption, ValidationFailed
from graphlathe.formats.destinations import Destination, Sources, check_folder_of, report_place
from graphlathe.options import CompareOptions, Options
from graphlathe.report import Report
from graphlathe.task import Task
from graphlathe_service.cli import display
from graphlathe_service.cli.config import read_config
from graphlathe_service.cli.flags import given

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
Command = TypeVar("Command", bound=Callable[..., Any])


def sample_flags(command: Command) -> Command:
    flags = (
        click.option(
            "--samples",
            type=click.Path(exists=True, path_type=Path),
            multiple=True,
            help="Inputs to run with: an .npz file, a picture, a folder or archive of pictures, or a file with "
            "one text a line.  [repeatable]",
        ),
        click.option("--tokenizer", type=INPUT, help="The model's tokenizer.json, for samples of text."),
        click.option(
            "--preprocessor-config",
            type=INPUT,
            help="How to size and scale pictures.  [default: preprocessor_config.json beside the model]",
        ),
    )
    for flag in reversed(flags):
        command = flag(command)
    return command


def job_flags(command: Command) -> Command:
    flags = (
        sample_flags,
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
    tokenizer: Path | None = None
    preprocessor_config: Path | None = None
    needs_digests: bool = False
    second: Path | None = None
    """For a join: the model that runs after the source."""

    @classmethod
    def take(cls, flags: dict[str, Any]) -> Self:
        """Takes out of `flags` all that is not an option, and adds to it those of the config file."""
        if config := flags["config"]:
            flags |= read_config(config, flags.keys() - {field.name for field in fields(cls)}) | given(flags)
        return cls(**{field.name: flags.pop(field.name) for field in fields(cls) if field.name in flags})

    def check_paths(self, target: Path | None) -> None:
        if not (self.source.is_file() or self.source.is_dir()):
            raise click.UsageError(f"SOURCE {str(self.source)!r} is not a regular file")
        with exit_codes():
            if target:
                check_folder_of(target)
            if self.report_path:
                report_place(self.report_path, [self.sources()], [target] if target else [])

    def sources(self) -> Sources:
        single = (self.custom_op_library, self.config, self.tokenizer, self.preprocessor_config)
        return Sources(self.source, [*self.samples, *self.rules, *filter(None, single), *Sources(self.second).files])

    def optimize(
        self, destination: Destination, options: Mapping[str, object], kind: type[Options] = Options
    ) -> Report:
        parsed = kind.parse({"name": os.fsencode(destination.name).decode(errors="replace"), **options})
        self.check_paths(destination.path)
        # What is sure to be refused afterwards is refused now.
        destination.checked_place([f"{parsed.name}.data"] if parsed.external_data == "always" else [])
        with self.staged(parsed, destination.path.parent) as (report, files):
            from graphlathe.formats.publishing import publish_model

            publish_model(files, destination, shutil.move, rename=False)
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
        read = [replace(self, source=model).sources() for model in (self.source, other) if model]
        place = self.report_path and report_place(self.report_path, read, [])
        task = Task(
            source=self.source,
            folder=folder,
            options=options,
            samples=self.samples,
            rules=self.rules,
            other=other or self.second,
            trusted=True,
            custom_op_library=self.custom_op_library,
            tokenizer=self.tokenizer,
            preprocessor_config=self.preprocessor_config,
            needs_digests=self.needs_digests or self.report_path is not None,
            may_fork=True,
        )
        try:
            report = _run_on(self.server, task, comparing) if self.server else _run(task, comparing)
        except ValidationFailed as error:
            self._save(error.report, place)
            raise
        self._save(report, place)
        return report

    def _save(self, report: Report, place: Path | None) -> None:
        if not (self.report_path and place):
            return
        from graphlathe.formats.publishing import publish_text

        if self.report_path.suffix.lower() == ".json":
            publish_text(report.model_dump_json(indent=2) + "\n", place)
        else:
            from graphlathe.pipeline import list_rules
            from graphlathe_service.html_report import report_page

            publish_text(report_page(report, list_rules()), place)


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
        from graphlathe import runtime

        if task.options.validation != "off":
            runtime.start_early()
        from graphlathe import pipeline

        atexit.register(gc.freeze)  # or else the interpreter scans it all once more on its way out
        return pipeline.compare(task, comparing, note_progress) if comparing else pipeline.run(task, note_progress)
