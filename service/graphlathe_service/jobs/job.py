"""A job's record, and the folder that holds everything about it."""

import re
import secrets
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from graphlathe.options import (
    BaseOptions,
    CheckOptions,
    CompareOptions,
    InspectOptions,
    JoinOptions,
    Options,
    SplitOptions,
)
from graphlathe.report import Check, Inspection, Report, ResultFile
from graphlathe_service.jobs.durability import flush
from graphlathe_service.problems import Problem

Command = Literal["optimize", "split", "inspect", "compare", "check", "join"]
COMPANIONS = ("tokenizer", "preprocessor_config")
"""The uploads that say how to read the samples."""
OPTIONS: dict[Command, type[BaseOptions]] = {
    "optimize": Options,
    "split": SplitOptions,
    "join": JoinOptions,
    "inspect": InspectOptions,
    "check": CheckOptions,
    "compare": CompareOptions,
}
State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Outcome = Report | Check | Inspection | Problem | dict[str, ResultFile]

JOB_ID = re.compile(r"[0-9a-f]{32}")
MAX_ATTEMPTS = 3
"""A job that takes its machine down with it must not do so forever."""


class Job(BaseModel):
    """All that is needed to run a job or to answer for it, in any process."""

    format: Literal[1] = 1
    id: str
    command: Command
    options: dict[str, Any]
    labels: dict[str, str] = {}
    """The file names that the client gave, by the paths in the folder of uploads."""
    draws_graphs: bool = False
    cache_key: str | None = None
    state: State = "queued"
    progress: str | None = None
    interruptions: int = 0
    created: float = Field(default_factory=time.time)
    finished: float | None = None
    report: Report | None = None
    inspection: Inspection | None = None
    check: Check | None = None
    error: Problem | None = None
    graphs: dict[str, ResultFile] = {}
    """The models without their weights, by what the page calls them."""

    @property
    def files(self) -> list[ResultFile]:
        return [*(self.report.files if self.report else ()), *self.graphs.values()]

    def ended(self, state: State, **outcome: Outcome) -> Self:
        return self.model_copy(update={"state": state, "progress": None, "finished": time.time(), **outcome})


@dataclass(frozen=True)
class JobFolder:
    """The record has one writer at a time: the worker while it lives, the server before and after."""

    path: Path

    @classmethod
    def new_in(cls, parent: Path) -> Self:
        folder = cls(parent / secrets.token_hex(16))
        try:
            folder.create()
        except OSError:
            folder.delete()
            raise
        return folder

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def uploads(self) -> Path:
        return self.path / "uploads"

    @property
    def model(self) -> Path:
        # Named after the id, which no client knows beforehand, so that no external-data file can take its place.
        return self.uploads / "model" / self.id

    @property
    def other(self) -> Path:
        return self.uploads / "other" / self.id

    @property
    def samples(self) -> Path:
        return self.uploads / "samples"

    def companion(self, part: str) -> Path:
        """One of `COMPANIONS`."""
        return self.uploads / f"{part}.json"

    @property
    def rules(self) -> Path:
        return self.uploads / "rules"

    @property
    def results(self) -> Path:
        return self.path / "results"

    def create(self) -> None:
        self.path.mkdir(mode=0o700)
        for folder in (self.model.parent, self.other.parent, self.samples, self.rules, self.results):
            folder.mkdir(parents=True)

    def load(self) -> Job | None:
        """None while the upload lasts, after deletion, and for a record in a format this version does not know."""
        try:
            return Job.model_validate_json((self.path / "job.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def save(self, job: Job) -> None:
        draft = self.path / "job.json.new"
        draft.write_bytes(job.model_dump_json().encode())
        is_done = job.state == "succeeded"
        if is_done:  # what is reported as done must be there after a power cut
            flush(*(self.results / file.name for file in job.files), self.results, draft)
        draft.replace(self.path / "job.json")
        if is_done:
            flush(self.path, self.path.parent)

    def note_progress(self, stage: str) -> None:
        # Appending is far cheaper than replacing the record at every stage.
        with (self.path / "progress").open("a", encoding="utf-8") as log:
            print(stage, file=log)

    def progress(self) -> str | None:
        try:
            stages = (self.path / "progress").read_text(encoding="utf-8").splitlines()
        except FileNotFoundError:
            return None
        return stages[-1] if stages else None

    def finish(self, state: State, **outcome: Outcome) -> None:
        """Record the outcome, unless there is one already, and drop the files that are no longer needed."""
        if (job := self.load()) is None:
            return
        if job.finished is None:
            if state != "succeeded":  # first, since a full disk may have no room for the record
                shutil.rmtree(self.results, ignore_errors=True)
                shutil.rmtree(self.uploads, ignore_errors=True)
            self.save(job.ended(state, **outcome))
        shutil.rmtree(self.uploads, ignore_errors=True)

    def rewind(self, job: Job) -> None:
        """Undo an interrupted run."""
        shutil.rmtree(self.results, ignore_errors=True)
        self.results.mkdir()
        (self.path / "progress").unlink(missing_ok=True)
        self.save(job.model_copy(update={"state": "queued", "interruptions": job.interruptions + 1}))

    def delete(self) -> None:
        (self.path / "job.json").unlink(missing_ok=True)  # first, so that nobody finds half a job
        shutil.rmtree(self.path, ignore_errors=True)
