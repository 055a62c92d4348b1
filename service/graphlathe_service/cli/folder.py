"""`graphlathe optimize` on a folder of models, such as an encoder and its decoders."""

import gc
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

import graphlathe
from graphlathe.errors import GraphlatheError, InvalidOption
from graphlathe.formats.archives import is_finder_file
from graphlathe.formats.publishing import Sources
from graphlathe.options import TEXT_SUFFIXES, Options
from graphlathe.report import Report
from graphlathe.transforms.selection import matches_any
from graphlathe_service.cli import display
from graphlathe_service.cli.running import Invocation

_BY_NAME = ("dims", "input_shapes", "io_types", "rename")
"""An entry of these goes to the models that have its name."""


@dataclass
class _Member:
    path: Path
    inputs: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    dims: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)
    """The inputs without a default."""
    is_readable: bool = False

    def has(self, option: str, key: str) -> bool:
        names = {"dims": self.dims, "input_shapes": self.inputs}.get(option, self.inputs | self.outputs)
        return matches_any(key, names) if option == "io_types" else key in names

    def takes(self, sample: Path) -> bool:
        """A sample that names no input goes to every model, and is refused there if it does not fit."""
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(sample) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
            return self.required <= names <= self.inputs or all(name.startswith("arr_") for name in names)
        return True


def optimize_folder(invocation: Invocation, target: Path, given: Mapping[str, object]) -> bool:
    """Returns whether any model was refused."""
    source, report_path = invocation.source, invocation.report_path
    if "name" in given or (target.exists() and not target.is_dir()):
        raise InvalidOption("for a folder, TARGET must be a folder, and each result keeps its model's name")
    if report_path and report_path.suffix.lower() != ".json":
        raise InvalidOption("for a folder, --report writes one JSON file with the reports of all models")
    options = Options.parse(given).model_dump(exclude_unset=True)
    members = list(map(_described, _models_in(source, target)))
    if not members:
        raise InvalidOption(f"there is no .onnx file in {str(source)!r}")
    _refuse_unused(options, members, invocation)
    invocation.check_paths(None)
    files = {member.path: [member.path, *Sources(member.path).data] for member in members}
    if report_path:
        Sources(None, [file for listed in files.values() for file in listed]).protect(
            report_path, "choose another name"
        )
    outcomes: dict[str, Report | str] = {}
    for member in members:
        relative = member.path.relative_to(source)
        own = replace(
            invocation,
            source=member.path,
            samples=list(filter(member.takes, invocation.samples)),
            report_path=None,
            needs_digests=report_path is not None,
            neighbours=[file for path, listed in files.items() if path != member.path for file in listed],
        )
        outcomes[display.printable(relative.as_posix())] = _optimize(
            own, target / relative, _own_options(options, member)
        )
        gc.collect()  # the command runs with the collector off
    _summarize(outcomes, report_path)
    return any(isinstance(outcome, str) for outcome in outcomes.values())


def _models_in(source: Path, target: Path) -> Iterator[Path]:
    """Hidden folders, such as .git and .cache, are passed over. So is the target, if it lies inside the source."""
    seen = {os.path.realpath(source), os.path.realpath(target)}
    for folder, folders, names in os.walk(source, followlinks=True):
        inner = sorted(
            (Path(folder, name) for name in folders if not name.startswith(".")), key=lambda p: (p.is_symlink(), p)
        )
        folders.clear()
        for path in inner:
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                folders.append(path.name)
        paths = (Path(folder, name) for name in sorted(names) if name.lower().endswith((".onnx", *TEXT_SUFFIXES)))
        yield from (path for path in paths if not is_finder_file(path.relative_to(source)))


def _described(path: Path) -> _Member:
    with suppress(GraphlatheError):
        model = graphlathe.inspect(path)
        dims = {dim for value in model.inputs for dim in value.shape or () if isinstance(dim, str)}
        inputs, outputs = ({value.name for value in side} for side in (model.inputs, model.outputs))
        required = {value.name for value in model.inputs if not value.has_default}
        return _Member(path, inputs, outputs, dims, required, is_readable=True)
    return _Member(path)


def _refuse_unused(options: Mapping[str, Any], members: list[_Member], invocation: Invocation) -> None:
    """What no model takes is a typo, unless it is meant for one that cannot be read."""
    unused = [
        f"{name}: {key!r}"
        for name in _BY_NAME
        for key in options.get(name, ())
        if not any(m.has(name, key) for m in members)
    ]
    unused += [f"samples: {path.name!r}" for path in invocation.samples if not any(m.takes(path) for m in members)]
    runs = options.get("test_shapes", ())
    unused += [f"test_shapes: {sorted(run)}" for run in runs if not any(run.keys() <= m.inputs for m in members)]
    if unused and all(member.is_readable for member in members):
        raise InvalidOption(f"{unused[0]} fits no model in the folder")
    for entry in unused:
        click.echo(f"warning: {display.printable(entry)} fits no model that can be read", err=True)


def _own_options(options: Mapping[str, Any], member: _Member) -> dict[str, Any]:
    own = {
        n: {k: v for k, v in value.items() if member.has(n, k)} if n in _BY_NAME else value
        for n, value in options.items()
    }
    runs = [run for run in own.pop("test_shapes", []) if run.keys() <= member.inputs]
    return own | {"test_shapes": runs}


def _optimize(invocation: Invocation, target: Path, options: Mapping[str, Any]) -> Report | str:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        report = invocation.optimize(target, options)
    except (GraphlatheError, OSError, click.UsageError) as error:
        click.echo(display.printable(f"{invocation.source}: refused: {error}"), err=True)
        return str(error)
    display.show_report(report, target)
    return report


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
        report_path.write_text(json.dumps({"models": entries}, indent=2) + "\n", encoding="utf-8")
