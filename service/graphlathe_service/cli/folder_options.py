"""Which of a folder's models each option and sample is meant for."""

import zipfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import click

import graphlathe
from graphlathe.errors import GraphlatheError, InvalidOption
from graphlathe.formats.contents import inner_names
from graphlathe.formats.sample_files import kind_of
from graphlathe.matching.selection import matches_any
from graphlathe.report import ValueSummary
from graphlathe_service.cli import display

_OF_INPUTS = ("input_mean", "input_std", "reverse_channels")
_BY_NAME: tuple[str, ...] = (
    "metric",
    "dims",
    "input_shapes",
    "io_types",
    "rename",
    "state",
    "keep",
    "inputs",
    "outputs",
    "test_shapes",
)
_BY_NAME += (*_OF_INPUTS, "io_layouts", "postprocess")
"""An entry of these goes to the models that have its names."""


@dataclass
class Member:
    """One of a folder's models, and the options of the whole run."""

    path: Path
    options: Mapping[str, Any]
    inputs: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    dims: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)
    """The inputs without a default."""
    is_readable: bool = False
    sample_kinds: Collection[str] = ("pictures", "text")

    @classmethod
    def read(cls, path: Path, options: Mapping[str, Any]) -> Self:
        with suppress(GraphlatheError):
            model = graphlathe.inspect(path)
            dims = {dim for value in model.inputs for dim in value.shape or () if isinstance(dim, str)}
            inputs, outputs = ({value.name for value in side} for side in (model.inputs, model.outputs))
            required = {value.name for value in model.inputs if not value.has_default}
            return cls(
                path, options, inputs, outputs, dims, required, True, set(filter(None, map(_kind_for, model.inputs)))
            )
        return cls(path, options)

    @cached_property
    def names(self) -> set[str]:
        return inner_names(self.path)

    def has(self, option: str, entry: Any) -> bool:
        """`entry` is a key of the option, or an item if the option is a list."""
        if option in ("keep", "inputs", "outputs"):
            return entry in self.names
        if option == "state":
            return entry in self.inputs and self.options["state"][entry] in self.outputs
        if option == "test_shapes":
            return self.inputs.issuperset(entry)
        inputs, outputs = self.inputs | self._cut_at("inputs"), self.outputs | self._cut_at("outputs")
        if option == "metric":
            return matches_any(entry["output"], outputs)
        if option in (*_OF_INPUTS, "io_layouts", "postprocess"):
            return matches_any(
                entry, inputs if option in _OF_INPUTS else outputs if option == "postprocess" else inputs | outputs
            )
        names = {"dims": self.dims, "input_shapes": inputs}.get(option, inputs | outputs)
        return matches_any(entry, names) if option == "io_types" else entry in names

    def _cut_at(self, side: str) -> set[str]:
        return {name for name in self.options.get(side, ()) if name in self.names}

    def takes(self, sample: Path) -> bool:
        """A sample that names no input goes to every model, and is refused there if it does not fit."""
        if (kind := kind_of(sample, sample.name)) != "arrays":
            return kind in self.sample_kinds
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(sample) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
            return self.required <= names <= self.inputs or all(name.startswith("arr_") for name in names)
        return True

    def own_options(self) -> dict[str, Any]:
        own = dict(self.options)
        for option in own.keys() & _BY_NAME:
            given = own.pop(option)
            # An empty entry marks an absent position of a cut.
            if any(fitting := [entry for entry in given if not entry or self.has(option, entry)]):
                own[option] = {key: given[key] for key in fitting} if isinstance(given, Mapping) else fitting
        return own


def _kind_for(value: ValueSummary) -> str | None:
    """The samples other than arrays that may fill an input."""
    shape, dtype = value.shape or [], value.dtype or ""
    if len(shape) == 2 and "int" in dtype:
        return "text"
    return (
        "pictures" if len(shape) == 4 and any(dim in (1, 3, 4) or "chan" in str(dim) for dim in shape[1::2]) else None
    )


def refuse_unused(options: Mapping[str, Any], samples: Sequence[Path], members: Sequence[Member]) -> None:
    """What no model takes is a typo, unless it is meant for one that cannot be read."""
    unused = [
        f"{option}: {_spelled(option, entry, options)}"
        for option in _BY_NAME
        for entry in options.get(option, ())
        if entry and not any(member.has(option, entry) for member in members)
    ]
    unused += [f"samples: {path.name!r}" for path in samples if not any(member.takes(path) for member in members)]
    if unused and all(member.is_readable for member in members):
        raise InvalidOption(f"{unused[0]} fits no model in the folder")
    for entry in unused:
        click.echo(f"warning: {display.printable(entry)} fits no model that can be read", err=True)


def _spelled(option: str, entry: Any, options: Mapping[str, Any]) -> str:
    if option == "state":
        return repr(f"{entry}={options[option][entry]}")
    return repr(sorted(entry) if option == "test_shapes" else entry["output"] if option == "metric" else entry)
