"""Making sure that files outlive a power cut."""

import os
from pathlib import Path


def flush(*paths: Path) -> None:
    """A file's name is only safe once its folder is flushed too."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
