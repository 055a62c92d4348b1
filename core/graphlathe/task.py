"""What the pipeline is asked to do. Paths only, so that a task can cross a process boundary."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphlathe.options import Options


@dataclass(frozen=True)
class Task:
    source: Path
    """The model in any supported format. Its external data lies beside it."""
    folder: Path
    """An existing folder that receives the result's files and, while the task runs, scratch files."""
    options: Options
    samples: Sequence[Path] = ()
    trusted: bool = False
    """Whether external data may be a symlink that leaves the model's folder. Never for uploads."""
    custom_op_library: Path | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(16))
