"""The Python API."""

import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from graphlathe import pipeline
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import lay_out
from graphlathe.options import Options
from graphlathe.report import Report
from graphlathe.task import Task

PathLike = str | os.PathLike[str]
Sample = PathLike | Mapping[str, Any]


class Result:
    """An optimized model. It owns its files until it is closed or collected."""

    def __init__(self, folder: Path, report: Report) -> None:
        self.report = report
        self._folder = folder
        self._finalizer = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    def save(self, path: PathLike) -> None:
        """Write the model, replacing any file there in one step. External data goes into `<path>.data`."""
        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(prefix=".graphlathe-", dir=target.parent) as name:
            staging = Path(name)
            if len(self.report.files) == 1:
                shutil.copyfile(self._model, staging / target.name)
            else:  # the model names its data file
                lay_out(read_model(scan(self._model)), target.name, "always").write(staging)
            for file in sorted(staging.iterdir(), reverse=True):
                file.replace(target.with_name(file.name))

    def to_proto(self) -> onnx.ModelProto:
        """The model with all its weights, in memory."""
        return onnx.load(self._model, format="protobuf")

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _model(self) -> Path:
        if not self._finalizer.alive:
            raise ValueError("the result is closed")
        return self._folder / self.report.files[0].name


def optimize(
    model: PathLike | bytes | onnx.ModelProto,
    *,
    samples: Sample | Iterable[Sample] = (),
    custom_op_library: PathLike | None = None,
    **options: Any,
) -> Result:
    """Optimize and validate a model. The keywords are the fields of `Options`.

    Each sample is an .npz file, or a mapping from input names to arrays. Raises a `GraphlatheError` on a refusal.
    """
    parsed = Options.parse(options)
    folder = Path(tempfile.mkdtemp(prefix="graphlathe-"))
    try:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            inputs = Path(name)
            listed = [samples] if isinstance(samples, str | os.PathLike | Mapping) else samples
            task = Task(
                source=_source_file(model, inputs),
                folder=folder,
                options=parsed,
                samples=[_sample_file(sample, inputs / f"sample {n}.npz") for n, sample in enumerate(listed, 1)],
                trusted=True,
                custom_op_library=None if custom_op_library is None else Path(custom_op_library).absolute(),
            )
            return Result(folder, pipeline.run(task))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _source_file(model: PathLike | bytes | onnx.ModelProto, folder: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    path = folder / "model"
    path.write_bytes(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    return path


def _sample_file(sample: Sample, spare: Path) -> Path:
    if not isinstance(sample, Mapping):
        return Path(sample)
    arrays = {name: np.asarray(array) for name, array in sample.items()}
    with zipfile.ZipFile(spare, "w") as archive:  # np.savez reserves some names for itself
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array.astype(str) if array.dtype == object else array)
    return spare
