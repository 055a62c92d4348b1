"""What the pipeline is asked to do. Paths only, so that a task can cross a process boundary."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphlathe.limits import LOCAL_LIMITS, Limits
from graphlathe.options import Options


@dataclass(frozen=True)
class Task:
    source: Path
    """The model in any supported format. Its external data lies beside it."""
    folder: Path
    """An existing folder that receives the result's files and, while the task runs, scratch files."""
    options: Options
    samples: Sequence[Path] = ()
    rules: Sequence[Path] = ()
    labels: Mapping[Path, str] = field(default_factory=dict)
    """What the user calls those of the files that are stored under another name."""
    other: Path | None = None
    """For a comparison or a join: the second model."""
    trusted: bool = False
    """Whether external data may be a symlink that leaves the model's folder. Never for uploads."""
    custom_op_library: Path | None = None
    tokenizer: Path | None = None
    """The tokenizer.json for samples of text."""
    preprocessor_config: Path | None = None
    """For samples that are pictures, in place of the one beside the model."""
    limits: Limits = LOCAL_LIMITS
    needs_digests: bool = True
    """False if nobody will see the report's `sha256`, which takes longer than all else on a large model."""
    may_fork: bool = False
    """Whether this process is Graphlathe's own, so that onnxruntime's process can be forked from it."""
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def companions(self) -> dict[str, Path]:
        """The files that say how to read the samples, by the names of their arguments."""
        given = {"tokenizer": self.tokenizer, "preprocessor_config": self.preprocessor_config}
        return {name: path for name, path in given.items() if path}

    def label(self, path: Path) -> str:
        return os.fsencode(self.labels.get(path, path.absolute().name)).decode(errors="replace")
