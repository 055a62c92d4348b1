"""`graphlathe optimize` on a folder of models, such as an encoder and its decoders."""

import gc
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from graphlathe.errors import GraphlatheError, InvalidOption
from graphlathe.formats.destinations import Destination, Sources, is_in_the_way, report_place
from graphlathe.formats.links import entry_of, leads_through, real_path
from graphlathe.formats.publishing import publish_copy, publish_link, publish_model, publish_text
from graphlathe.formats.sample_files import kind_of
from graphlathe.option_types import TEXT_SUFFIXES
from graphlathe.options import Options
from graphlathe.report import Report
from graphlathe_service.cli import display
from graphlathe_service.cli.folder_listing import Listing, list_folder
from graphlathe_service.cli.folder_options import Member, refuse_unused
from graphlathe_service.cli.running import Invocation

_SUFFIXES = {"onnx": (".onnx",), "text": TEXT_SUFFIXES, "flat": (".flat.json",)}
"""What fits each format. The first is given to a result whose name has none of them."""


def optimize_folder(invocation: Invocation, target: Path, given: Mapping[str, object]) -> bool:
    """Returns whether any model was refused, or any file could not be copied."""
    source, report_path = invocation.source, invocation.report_path
    if "name" in given or (os.path.lexists(target) and not target.is_dir()):
        raise InvalidOption("for a folder, TARGET must be a folder, and each result keeps its model's name")
    if report_path and report_path.suffix.lower() != ".json":
        raise InvalidOption("for a folder, --report writes one JSON file with the reports of all models")
    options = Options.parse(given).model_dump(exclude_unset=True)
    listing = list_folder(source, target)
    if not listing.models:
        raise InvalidOption(f"there is no .onnx file in {str(source)!r}")
    run = _FolderRun(invocation, target, listing, options.get("format"))
    run.check_results()
    place = report_path and run.make_way_for_report(report_path)
    members = [Member.read(path, options) for path in listing.models if path not in listing.linked_models]
    refuse_unused(options, invocation.samples, members)
    # In place, a link that is a model of its own must be read before the file behind it changes.
    for member in sorted(members, key=lambda member: not (run.is_in_place and member.path.is_symlink())):
        run.optimize(member)
        gc.collect()  # the command runs with the collector off
    for link, original in listing.linked_models.items():
        run.link(link, original)
    outcomes = {display.printable(path.relative_to(source).as_posix()): run.outcomes[path] for path in listing.models}
    are_refused = [isinstance(outcome, str) for outcome in outcomes.values()]
    is_complete = run.is_in_place or all(are_refused) or run.bring_along()
    _summarize(outcomes, place)
    return any(are_refused) or not is_complete


@dataclass
class _FolderRun:
    invocation: Invocation
    target: Path
    listing: Listing
    format: str | None
    outcomes: dict[Path, Report | str] = field(default_factory=dict)

    @property
    def is_in_place(self) -> bool:
        return self.target.exists() and self.target.samefile(self.invocation.source)

    def check_results(self) -> None:
        taken: dict[Path, Path] = {}
        for model in self.listing.models:
            result = self._result_of(model)
            if (first := taken.setdefault(entry_of(result), model)) != model:
                raise InvalidOption(f"{str(first)!r} and {str(model)!r} would both be written to {str(result)!r}")
            is_in_source = real_path(result.parent) in self.listing.folders
            if is_in_source and not self.is_in_place:
                raise InvalidOption(f"{str(result)!r} leads into SOURCE, whose files it would overwrite")
            if is_in_source and result.name != model.name and os.path.lexists(result):
                raise InvalidOption(f"the result of {str(model)!r} would overwrite {str(result)!r}")

    def make_way_for_report(self, path: Path) -> Path:
        """Returns the report's place. Of the source's files, it may take that of an earlier report only."""
        places = {file: (real_path(file), real_path(self._place_of(file))) for file in self.listing.other_files}
        wanted = real_path(path)
        self.listing.other_files = others = [f for f in places if not (wanted in places[f] and _is_report(f))]
        written = [*map(self._result_of, self.listing.models), *map(self._place_of, others)]
        read = Sources(None, [*self._files_of_models(), *others])
        return report_place(path, [self.invocation.sources(), read], written)

    def optimize(self, member: Member) -> None:
        samples = list(filter(member.takes, self.invocation.samples))
        # What explains the samples of other models stays away. What explains none at all is refused by the job.
        others = {kind_of(path, path.name) for path in self.invocation.samples} - {kind_of(p, p.name) for p in samples}
        invocation = replace(
            self.invocation,
            source=member.path,
            samples=samples,
            tokenizer=None if "text" in others else self.invocation.tokenizer,
            preprocessor_config=None if "pictures" in others else self.invocation.preprocessor_config,
            report_path=None,
            needs_digests=self.invocation.report_path is not None,
        )
        try:
            if not member.path.is_file():
                raise InvalidOption("it is not a regular file, nor a link to one")
            destination = self._destination(member.path)
            self.outcomes[member.path] = report = invocation.optimize(destination, member.own_options())
        except (GraphlatheError, OSError, click.ClickException) as error:
            self._refuse(member.path, str(error))
        else:
            display.show_report(report, destination.path)

    def link(self, link: Path, original: Path) -> None:
        """A second name for a model stays one, unless it would not find the result's data from where it lies."""
        self.outcomes[link] = report = self.outcomes[original]
        if isinstance(report, str):
            self._refuse(link, report)
            return
        result = self._result_of(original)
        data = [result.with_name(file.name) for file in report.files[1:]]
        try:
            destination = self._destination(link)
            if data and not result.parent.samefile(destination.path.parent):
                publish_model([result, *data], destination, shutil.copyfile, rename=True)
            elif not leads_through(destination.path, result):
                publish_link(result, destination.checked_place())
        except (GraphlatheError, OSError) as error:
            self._refuse(link, str(error))

    def bring_along(self) -> bool:
        """Give the target all else that the source has. Returns whether that worked."""
        listing, is_complete = self.listing, True
        data_places = {Path(f"{self._result_of(model)}.data") for model in listing.models}
        own_places = data_places.union(map(self._result_of, listing.models))
        for path in (*listing.folders.values(), *listing.other_files, *listing.linked_folders):
            try:
                if self._place_of(path) not in own_places and (obstacle := self._bring(path)):
                    click.echo(display.printable(f"warning: {path} is not copied: {obstacle}"), err=True)
            except OSError as error:
                click.echo(display.printable(f"{path}: cannot be copied: {error}"), err=True)
                is_complete = False
        return is_complete

    def _bring(self, path: Path) -> str | None:
        """Returns what stands in the way, if anything does."""
        place, linked = self._place_of(path), self.listing.linked_folders.get(path)
        if not (path.is_file() or path.is_dir()):
            return "it is not a regular file, nor a link to one"
        if not os.access(path, os.R_OK):
            raise PermissionError("it cannot be read")
        if path.is_dir() and not linked:
            place.mkdir(exist_ok=True)
        elif is_in_the_way(place, self._place_of(linked) if linked else path):
            return f"{place} exists and differs; delete it to get the source's"
        elif os.path.lexists(place):
            return None
        elif real_path(place.parent) in self.listing.folders:
            return f"{place} leads into SOURCE"
        elif linked:
            publish_link(real_path(self._place_of(linked)), place)
        else:
            publish_copy(path, place)
        return None

    def _place_of(self, path: Path) -> Path:
        return self.target / path.relative_to(self.invocation.source)

    def _result_of(self, model: Path) -> Path:
        place = self._place_of(model)
        if self.format is None or place.name.lower().endswith(_SUFFIXES[self.format]):
            return place
        return place.with_suffix(_SUFFIXES[self.format][0])

    def _files_of_models(self, *, apart_from: Path | None = None) -> list[Path]:
        linked = self.listing.linked_models
        models = (model for model in self.listing.models if linked.get(model, model) != apart_from)
        return [file for model in models for file in (model, *self.listing.models[model])]

    def _destination(self, model: Path) -> Destination:
        result = self._result_of(model)
        result.parent.mkdir(parents=True, exist_ok=True)
        original = self.listing.linked_models.get(model, model)
        neighbours = self._files_of_models(apart_from=original)
        sources = replace(self.invocation, source=model).sources()
        return Destination(result, replace(sources, others=[*sources.others, *neighbours]), self.is_in_place)

    def _refuse(self, model: Path, cause: str) -> None:
        self.outcomes[model] = cause
        click.echo(display.printable(f"{model}: refused: {cause}"), err=True)


def _is_report(path: Path) -> bool:
    with suppress(ValueError, RecursionError):
        content = json.loads(path.read_bytes()) if path.is_file() else None
        return isinstance(content, dict) and (list(content) == ["models"] or {"before", "after"} <= content.keys())
    return False


def _summarize(outcomes: Mapping[str, Report | str], report_path: Path | None) -> None:
    reports = [outcome for outcome in outcomes.values() if isinstance(outcome, Report)]
    ops, size = (
        " -> ".join(
            f"{sum(getattr(getattr(report, side), name) for report in reports):,}" for side in ("before", "after")
        )
        for name in ("ops", "bytes")
    )
    refused = [name for name, outcome in outcomes.items() if isinstance(outcome, str)]
    ending = f"; refused: {', '.join(refused)}" if refused else ""
    click.echo(f"{len(reports)} of {len(outcomes)} models optimized: {ops} ops, {size} bytes{ending}")
    if report_path:
        entries = {
            name: {"report": None, "error": display.printable(each)}
            if isinstance(each, str)
            else {"report": each.model_dump(mode="json"), "error": None}
            for name, each in outcomes.items()
        }
        publish_text(json.dumps({"models": entries}, indent=2) + "\n", report_path)
