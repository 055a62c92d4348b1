"""The key of the result cache."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

from graphlathe_service.jobs.job import COMPANIONS, Job, JobFolder


class Fingerprint:
    """Hashes the uploads while they are written, so that no file is read again."""

    def __init__(self, folder: JobFolder, *, is_needed: bool) -> None:
        self._folder, self.is_needed = folder, is_needed
        self._hashes = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
        self.labels: dict[str, str] = {}

    def label(self, file: BinaryIO, name: str) -> None:
        self.labels[str(Path(file.name).relative_to(self._folder.uploads))] = name

    def write(self, file: BinaryIO, chunk: bytes | memoryview) -> None:
        file.write(chunk)
        if self.is_needed:
            self._hashes[file.name].update(chunk)

    def key(self, job: Job, versions: dict[str, str]) -> str:
        digests = sorted((self._role(Path(path)), digest.hexdigest()) for path, digest in self._hashes.items())
        # The report has these names.
        names = sorted(item for item in self.labels.items() if item[0].startswith(("samples", *COMPANIONS)))
        return hashlib.sha256(
            json.dumps([digests, job.command, job.options, job.draws_graphs, versions, names]).encode()
        ).hexdigest()

    def _role(self, path: Path) -> str:
        return (
            path.parent.name
            if path in (self._folder.model, self._folder.other)
            else str(path.relative_to(self._folder.uploads))
        )
