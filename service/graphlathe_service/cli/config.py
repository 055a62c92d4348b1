"""Options that are kept in a file."""

import os
from collections.abc import Collection
from pathlib import Path

import click

from graphlathe.errors import unknown_name

_SINGLE_FILES = ("preprocessor_config", "tokenizer")
_FILES = ("rules", "samples", *_SINGLE_FILES)


def read_config(path: Path, known: Collection[str]) -> dict[str, object]:
    """The file's top level, or in a pyproject.toml its table `tool.graphlathe`. Paths start at the file's folder.

    It may come with a stranger's repository, so it names no server, library or report: only `known` options and files.
    """
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise click.UsageError(f"--config {str(path)!r} is not a TOML file in UTF-8: {error}") from None
    if isinstance(tools := table.get("tool"), dict) and "graphlathe" in tools:
        table = tools["graphlathe"]
    if not isinstance(table, dict):
        raise click.UsageError(f"--config {str(path)!r}: tool.graphlathe must be one table, written [tool.graphlathe]")
    options: dict[str, object] = {name.replace("-", "_"): value for name, value in table.items()}
    for name in sorted(options.keys() - {*known, *_FILES}):
        raise click.UsageError(f"--config {str(path)!r}: {unknown_name('option', name, {*known, *_FILES})}")
    for name in options.keys() & _FILES:
        listed = options[name]
        paths = [path.parent / str(each) for each in (listed if isinstance(listed, list) else [listed])]
        for missing in (each for each in paths if not os.path.isfile(each)):  # noqa: PTH113
            if not (name == "samples" and os.path.isdir(missing)):  # noqa: PTH112
                raise click.UsageError(f"--config {str(path)!r} names {str(missing)!r} under {name}, which is no file")
        if name in _SINGLE_FILES and len(paths) != 1:
            raise click.UsageError(f"--config {str(path)!r}: {name} is one file")
        options[name] = paths[0] if name in _SINGLE_FILES else paths
    return options
