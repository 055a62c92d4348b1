"""Running the parts of a split model in onnxruntime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime
from pydantic import ValidationError

from graphlathe.errors import InvalidModel, InvalidOption, OutOfOrder
from graphlathe.manifest import MANIFEST_NAME, Manifest


class PartRunner:
    """Hands values from part to part. Part 0 may always start, and abandons the run in progress."""

    def __init__(self, folder: str | os.PathLike[str], **session_arguments: Any) -> None:
        """The keywords go to `onnxruntime.InferenceSession`."""
        try:
            self._parts = Manifest.model_validate_json((Path(folder) / MANIFEST_NAME).read_bytes()).parts
        except (OSError, ValidationError) as error:
            raise InvalidModel(f"cannot read {MANIFEST_NAME} in {str(folder)!r}: {error}") from None
        self._sessions = [
            onnxruntime.InferenceSession(Path(folder) / part.file, **session_arguments) for part in self._parts
        ]
        self._values: dict[str, Any] = {}
        self._next = 0

    def __len__(self) -> int:
        return len(self._parts)

    def run(self, index: int, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run one part and return its requested values. A model input may be given here or to any earlier part."""
        if index == 0:
            self._values, self._next = {}, 0
        if index != self._next:
            raise OutOfOrder(f"part {index} cannot run now: part {self._next} is next")
        part, values = self._parts[index], self._values | dict(inputs or {})
        for entry in part.inputs:
            if entry.name not in values and not entry.optional:
                raise InvalidOption(f"part {index} needs the input {entry.name!r}")
        feed = {entry.name: values[entry.name] for entry in part.inputs if entry.name in values}
        names = [entry.name for entry in part.outputs]
        values |= zip(names, self._sessions[index].run(names, feed), strict=True)
        self._next = (index + 1) % len(self._parts)
        self._values = {name: value for name, value in values.items() if name not in part.release and self._next}
        return {entry.name: values[entry.name] for entry in part.outputs if entry.requested}
