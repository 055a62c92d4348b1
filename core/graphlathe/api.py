"""The Python API."""

import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import onnx

from graphlathe import pipeline
from graphlathe.formats.destinations import Destination, Sources
from graphlathe.formats.publishing import publish_model, publish_parts
from graphlathe.formats.skeleton import scan
from graphlathe.formats.source import as_onnx_file
from graphlathe.formats.text import as_text
from graphlathe.ir import Scratch
from graphlathe.option_types import TEXT_SUFFIXES
from graphlathe.options import CheckOptions, CompareOptions, InspectOptions, JoinOptions, Options, SplitOptions
from graphlathe.report import Check, Inspection, Report
from graphlathe.task import Task

PathLike = str | os.PathLike[str]
Source = PathLike | bytes | onnx.ModelProto
Sample = PathLike | Mapping[str, Any] | npt.NDArray[Any]


class _Samples(NamedTuple):
    given: Sample | Iterable[Sample] | None
    tokenizer: PathLike | None
    preprocessor_config: PathLike | None


class _Files:
    """Owns a temporary folder until it is closed or collected."""

    def __init__(self, folder: Path, report: Report, sources: Sources | None = None) -> None:
        self.report = report
        self._folder, self._sources = folder, sources or Sources(None)
        self._finalizer = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _paths(self) -> list[Path]:
        if not self._finalizer.alive:
            raise ValueError("the result is closed")
        return [self._folder / file.name for file in self.report.files]


class Result(_Files):
    """An optimized model."""

    def save(self, path: PathLike) -> None:
        """Write the model, replacing any file there in one step. External data goes into `<path>.data`.

        Raises `InvalidOption` if that would overwrite an archive, a data file that is not the old model's alone, or
        a file that the job has read, unless `path` is the source.
        """
        files = self._paths()
        if os.fsdecode(path).lower().endswith(TEXT_SUFFIXES) and self.report.options.get("format", "onnx") == "onnx":
            text = as_text(scan(files[0]))
            files = [files[0].with_name(f"{files[0].name}.text")]
            files[0].write_bytes(text)
        publish_model(files, Destination.named(path, self._sources), shutil.copyfile, rename=True)

    def to_proto(self) -> onnx.ModelProto:
        """The model with all its weights, in memory, whatever its format."""
        with tempfile.TemporaryDirectory() as name:
            return onnx.load(as_onnx_file(self._paths()[0], Scratch(Path(name))), format="protobuf")


class SplitResult(_Files):
    """The parts of a split model, and their manifest."""

    def save(self, folder: PathLike) -> None:
        """Write all files into a folder, which is made if need be. `PartRunner` runs them from there.

        Raises `InvalidOption` if that would overwrite anything but an earlier split.
        """
        publish_parts(self._paths(), Path(folder), self._sources, shutil.copyfile)


def optimize(
    model: Source,
    *,
    samples: Sample | Iterable[Sample] | None = (),
    rules: PathLike | Iterable[PathLike] | None = (),
    custom_op_library: PathLike | None = None,
    tokenizer: PathLike | None = None,
    preprocessor_config: PathLike | None = None,
    **options: Any,
) -> Result:
    """Optimize and validate a model. The keywords are the fields of `Options`.

    Each sample is an .npz file, a mapping from input names to arrays, or the array for a model with one input. It may
    also be a picture, a folder or an archive of pictures, or a text file that goes with `tokenizer`. Each entry of
    `rules` is a file of your own rules, or its text. Raises a `GraphlatheError` on a refusal.
    """
    given = _Samples(samples, tokenizer, preprocessor_config)
    return Result(*_run(model, Options.parse(options), given, rules, custom_op_library))


def split(
    model: Source,
    parts: Sequence[Sequence[str]],
    *,
    samples: Sample | Iterable[Sample] | None = (),
    rules: PathLike | Iterable[PathLike] | None = (),
    custom_op_library: PathLike | None = None,
    tokenizer: PathLike | None = None,
    preprocessor_config: PathLike | None = None,
    **options: Any,
) -> SplitResult:
    """Optimize a model, and split it into one model for each group of value names. The rest is as for `optimize`."""
    given = _Samples(samples, tokenizer, preprocessor_config)
    return SplitResult(*_run(model, SplitOptions.parse(options | {"parts": parts}), given, rules, custom_op_library))


def join(
    model: Source,
    other: Source,
    *,
    samples: Sample | Iterable[Sample] | None = (),
    rules: PathLike | Iterable[PathLike] | None = (),
    custom_op_library: PathLike | None = None,
    tokenizer: PathLike | None = None,
    preprocessor_config: PathLike | None = None,
    **options: Any,
) -> Result:
    """Make one model that runs `model` and then `other`, and validate it against the two in a row.

    `connect` maps outputs of the first to inputs of the second, and equal names connect by themselves. The rest is as
    for `optimize`.
    """
    given = _Samples(samples, tokenizer, preprocessor_config)
    return Result(*_run(model, JoinOptions.parse(options), given, rules, custom_op_library, other))


def compare(
    model: Source,
    other: Source,
    *,
    samples: Sample | Iterable[Sample] | None = (),
    custom_op_library: PathLike | None = None,
    tokenizer: PathLike | None = None,
    preprocessor_config: PathLike | None = None,
    **options: Any,
) -> Report:
    """Validate any two models against each other, and with `measure` time them. If they disagree, the report says
    so."""
    parsed, given = CompareOptions.parse(options), _Samples(samples, tokenizer, preprocessor_config)
    with tempfile.TemporaryDirectory(prefix="graphlathe-") as name:
        task = _task(model, Options(), given, (), custom_op_library, Path(name), Path(name))
        return pipeline.compare(_with_other(task, other, Path(name)), parsed)


def check(
    model: Source,
    *,
    samples: Sample | Iterable[Sample] | None = (),
    tokenizer: PathLike | None = None,
    preprocessor_config: PathLike | None = None,
    **options: Any,
) -> Check:
    """Say for each target, or for those that `target` names, whether it takes the model as it is."""
    parsed, given = CheckOptions.parse(options), _Samples(samples, tokenizer, preprocessor_config)
    with tempfile.TemporaryDirectory(prefix="graphlathe-") as name:
        return pipeline.check(_task(model, Options(), given, (), None, Path(name), Path(name)), parsed)


def inspect(model: Source, **options: Any) -> Inspection:
    """Describe a model without rewriting it. `search` lists the values that match a text, up to `limit`."""
    with tempfile.TemporaryDirectory(prefix="graphlathe-") as name:
        task = Task(_source_file(model, Path(name)), Path(name), Options(), trusted=True)
        return pipeline.inspect(task, InspectOptions.parse(options))


def _run(
    model: Source,
    options: Options,
    samples: _Samples,
    rules: PathLike | Iterable[PathLike] | None,
    library: PathLike | None,
    other: Source | None = None,
) -> tuple[Path, Report, Sources]:
    folder = Path(tempfile.mkdtemp(prefix="graphlathe-"))
    try:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            task = _task(model, options, samples, rules, library, folder, Path(name))
            source = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
            read = (*task.samples, *task.companions.values(), *task.rules, task.custom_op_library)
            others = [path.absolute() for path in read if path]
            if other is not None:
                task = _with_other(task, other, Path(name))
                others += Sources(task.other and task.other.absolute()).files
            return folder, pipeline.run(task), Sources(source, others)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _task(
    model: Source,
    options: Options,
    samples: _Samples,
    rules: PathLike | Iterable[PathLike] | None,
    library: PathLike | None,
    folder: Path,
    inputs: Path,
) -> Task:
    """What is not a file yet becomes one in `inputs`."""
    is_one = isinstance(samples.given, str | os.PathLike | Mapping) or hasattr(samples.given, "__array__")
    listed: Any = [samples.given] if is_one else samples.given or ()
    texts = [rules] if isinstance(rules, str | os.PathLike) else rules or ()
    source = _source_file(model, inputs)
    return Task(
        source=source,
        folder=folder,
        options=options,
        samples=[_sample_file(sample, inputs / f"sample {n}") for n, sample in enumerate(listed, 1)],
        rules=[_rules_file(text, inputs / f"rules text {n}") for n, text in enumerate(texts, 1)],
        labels={} if isinstance(model, str | os.PathLike) else {source: ""},
        trusted=True,
        custom_op_library=None if library is None else Path(library).absolute(),
        tokenizer=None if samples.tokenizer is None else Path(samples.tokenizer),
        preprocessor_config=None if samples.preprocessor_config is None else Path(samples.preprocessor_config),
    )


def _with_other(task: Task, other: Source, inputs: Path) -> Task:
    (folder := inputs / "other").mkdir()
    path = _source_file(other, folder)
    return replace(
        task, other=path, labels={**task.labels, **({} if isinstance(other, str | os.PathLike) else {path: ""})}
    )


def _source_file(model: Source, folder: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    path = folder / "model"
    path.write_bytes(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    return path


def _rules_file(given: PathLike, spare: Path) -> Path:
    if isinstance(given, str) and "=>" in given:  # every rule has an arrow, and no path
        spare.write_text(given, "utf-8")
        return spare
    return Path(given)


def _sample_file(sample: Sample, spare: Path) -> Path:
    if isinstance(sample, str | os.PathLike):
        return Path(sample)
    named = sample if isinstance(sample, Mapping) else {"arr_0": sample}
    arrays = {name: np.asarray(array) for name, array in named.items()}
    with zipfile.ZipFile(spare, "w") as archive:  # np.savez reserves some names for itself
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array.astype(str) if array.dtype == object else array)
    return spare
