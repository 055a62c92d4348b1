"""The command line without a process of its own, for tests of what it does to files."""

import gc
import signal
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from graphlathe.task import Task
from graphlathe_service.cli import main, running


def run_here(line):
    """The command believes that it owns its process, so it is kept from taking the signals and from forking."""
    with (
        patch.object(signal, "signal"),
        patch.object(gc, "disable"),
        patch.object(gc, "collect"),
        patch.object(running, "Task", lambda **fields: Task(**fields | {"may_fork": False})),
    ):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def files(folder="."):
    """The content of each file under a folder."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
