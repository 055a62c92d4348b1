"""Options that are kept in a file."""

from pathlib import Path

import click

_FILES = ("rules", "samples")


def read_config(path: Path) -> dict[str, object]:
    """The file's top level, or in a pyproject.toml its table `tool.graphlathe`. Paths start at the file's folder."""
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.UsageError(f"--config {str(path)!r} is not a TOML file in UTF-8: {error}") from None
    if isinstance(tools := table.get("tool"), dict) and "graphlathe" in tools:
        table = tools["graphlathe"]
    options: dict[str, object] = {name.replace("-", "_"): value for name, value in table.items()}
    for name in options.keys() & _FILES:
        listed = options[name]
        options[name] = paths = [path.parent / str(each) for each in (listed if isinstance(listed, list) else [listed])]
        for missing in (each for each in paths if not each.is_file()):
            raise click.UsageError(f"--config {str(path)!r} names {str(missing)!r} under {name}, which is no file")
    return options
