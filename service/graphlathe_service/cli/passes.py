"""`graphlathe passes`."""

import sys

import click


@click.command()
def passes() -> None:
    """List every pass and rule. --skip and --enable take their names and families."""
    from graphlathe import pipeline

    rows = [
        (
            entry.name,
            entry.kind,
            entry.family,
            "exact" if entry.exact else "inexact",
            "default" if entry.default else "opt-in",
            " ".join(entry.equation.split()),
        )
        for entry in pipeline.list_rules()
    ]
    if sys.stdout.isatty():
        from graphlathe_service.cli import terminal

        terminal.show_table(("Name", "Kind", "Family", "Results", "Runs", "Equation"), rows)
    else:
        click.echo("\n".join("\t".join(row) for row in rows))
