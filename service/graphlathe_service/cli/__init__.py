"""The `graphlathe` command. Each subcommand imports what it needs when it runs, since start-up time counts."""

import os

import click

from graphlathe import __version__
from graphlathe_service.cli.check import check
from graphlathe_service.cli.compare import compare
from graphlathe_service.cli.inspect import inspect
from graphlathe_service.cli.join import join
from graphlathe_service.cli.optimize import optimize
from graphlathe_service.cli.passes import passes
from graphlathe_service.cli.serve import serve
from graphlathe_service.cli.split import split
from graphlathe_service.cli.worker import worker


@click.group(
    commands=[check, compare, inspect, join, optimize, passes, serve, split, worker],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="graphlathe", message="%(prog)s %(version)s")
def main() -> None:
    """Make ONNX models smaller and faster, and check that they still compute the same."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package's metadata
