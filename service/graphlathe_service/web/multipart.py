"""A multipart upload, each part written straight to its place. Starlette's forms would copy every file twice."""

import json
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from graphlathe.errors import InvalidModel, InvalidOption
from graphlathe_service.jobs.fingerprint import Fingerprint
from graphlathe_service.jobs.job import COMPANIONS, JobFolder
from graphlathe_service.problems import refusal

PARTS = ("model", "data", "samples", "rules", "options", "other", "other_data", *COMPANIONS)
_MAX_FILES = 50_000
_MAX_OPTIONS_BYTES = 1 << 20
_MAX_PATH_BYTES = 255


class MultipartUpload:
    def __init__(self, folder: JobFolder, fingerprint: Fingerprint, boundary: bytes | None) -> None:
        if not boundary:
            raise refusal("bad-request", "the Content-Type multipart/form-data lacks its boundary")
        self._folder = folder
        self._fingerprint = fingerprint
        self._counts: Counter[str] = Counter()
        self._options = bytearray()
        self._header_name = self._header_value = b""
        self._part = self._filename = ""
        self._file: BinaryIO | None = None
        self._part_has_data = self._complete = False
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._on_part_begin,
                    "on_header_field": self._on_header_name,
                    "on_header_value": self._on_header_value,
                    "on_header_end": self._on_header_end,
                    "on_part_data": self._on_part_data,
                    "on_part_end": self._on_part_end,
                    "on_end": self._on_end,
                },
            )
        except FormParserError as error:
            raise refusal("bad-request", f"the multipart boundary cannot be used: {error}") from None

    def write(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise refusal("bad-request", f"the multipart body is malformed: {error}") from None

    def finish(self) -> dict[str, object]:
        """Check that the upload is whole, and return what its `options` part holds."""
        if not self._complete:
            raise refusal("bad-request", "the multipart body ends before its closing boundary")
        if not self._counts["model"]:
            raise InvalidModel("the part 'model' is missing or empty")
        try:
            options = json.loads(
                self._options if self._options.strip() else b"{}"
            )  # also UTF-16, or with a byte-order mark
        except (ValueError, RecursionError) as error:
            raise InvalidOption(f"the part 'options' is not JSON: {error}") from None
        if not isinstance(options, dict):
            raise InvalidOption("the part 'options' should be a JSON object")
        try:
            json.dumps(options, ensure_ascii=False).encode()
        except UnicodeError:
            raise InvalidOption("the part 'options' has an escape that is no character") from None
        return options

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _on_part_begin(self) -> None:
        self._part = self._filename = ""
        self._part_has_data = False

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, parameters = parse_options_header(self._header_value)
            self._part = parameters.get(b"name", b"").decode(errors="replace")
            self._filename = parameters.get(b"filename", b"").decode(errors="replace")
        self._header_name = self._header_value = b""

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        if start == end:
            return
        if not self._part_has_data:  # only now, because forms send an empty part for a file that was not chosen
            self._part_has_data = True
            self._admit_part()
        if self._file:
            self._fingerprint.write(self._file, memoryview(data)[start:end])
            return
        self._options += data[start:end]
        if len(self._options) > _MAX_OPTIONS_BYTES:
            raise refusal("too-large", f"the part 'options' is larger than {_MAX_OPTIONS_BYTES} bytes")

    def _on_part_end(self) -> None:
        if not self._part_has_data and self._filename and self._part in ("samples", "rules", *COMPANIONS):
            self._admit_part()  # a file was chosen, so the job refuses it by name
        self.close()

    def _on_end(self) -> None:
        self._complete = True

    def _admit_part(self) -> None:
        if self._part not in PARTS:
            raise InvalidOption(f"unknown part {self._part!r}; the parts are {', '.join(PARTS)}")
        self._counts[self._part] += 1
        if self._counts.total() > _MAX_FILES:
            raise refusal("too-large", f"the upload has more than {_MAX_FILES} parts")
        if self._part in ("model", "other", "options", *COMPANIONS) and self._counts[self._part] > 1:
            raise refusal("bad-request", f"the part {self._part!r} is given twice")
        match self._part:
            case "model":
                self._file = self._folder.model.open("xb")
            case "other":
                self._file = self._folder.other.open("xb")
            case "data" | "other_data":
                beside = self._folder.model if self._part == "data" else self._folder.other
                self._file = _create_data_file(beside.parent, self._filename)
            case "samples":
                self._file = (self._folder.samples / f"{self._counts['samples']}.npz").open("xb")
            case part if part in COMPANIONS:
                self._file = self._folder.companion(part).open("xb")
            case "rules":
                self._file = (self._folder.rules / str(self._counts["rules"])).open("xb")
        if self._file and not self._part.endswith("data") and self._filename:
            self._fingerprint.label(self._file, self._filename[:_MAX_PATH_BYTES])


def _create_data_file(beside_model: Path, filename: str) -> BinaryIO:
    location = PurePosixPath(filename)
    if not location.parts:
        raise InvalidModel("a 'data' part needs a file name: the location that the model gives for it")
    if location.is_absolute() or ".." in location.parts or "\\" in filename or not filename.isprintable():
        raise InvalidModel(f"the data file {filename!r} is not a plain relative path inside the model's folder")
    if len(filename.encode()) > _MAX_PATH_BYTES:
        raise InvalidModel(f"the name of the data file {filename!r} is longer than {_MAX_PATH_BYTES} bytes")
    path = beside_model / location
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")
    except (FileExistsError, NotADirectoryError):
        raise InvalidModel(f"the data file {filename!r} collides with another 'data' part") from None
