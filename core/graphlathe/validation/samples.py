"""The caller's own validation inputs."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Array, Model, Value, dtypes
from graphlathe.ir.declarations import DeclaredDim, declared_shape, fits
from graphlathe.limits import Limits
from graphlathe.runtime import Feed
from graphlathe.transforms.transform import AnyTransform

_MOST_SLICES = 6


def load_samples(
    path: Path, label: str, model: Model, limits: Limits, transforms: Sequence[AnyTransform]
) -> list[Feed]:
    """One feed, unless a transform makes several of it."""
    arrays = _by_input(_read(path, label, limits), model, label)
    feeds = [arrays]
    for transform in reversed(transforms):
        feeds = [each for feed in feeds for each in transform.feeds_of(feed, label)]
    return [checked(feed, label, model, transforms) for feed in feeds]


def checked(feed: Feed, label: str, model: Model, transforms: Sequence[AnyTransform]) -> Feed:
    """A feed for the original in that model's types, if the result can be given it too."""
    inputs, later = {value.name: value for value in model.graph.inputs}, feed
    check_shapes({name: array.shape for name, array in feed.items()}, model, f"samples: {label!r}")
    if missing := [name for name, value in inputs.items() if name not in feed and value.stored is None]:
        raise InvalidOption(f"samples: {label!r} has no array for the input {missing[0]!r}")
    converted = {name: _converted(array, inputs[name], label) for name, array in feed.items()}
    for transform in transforms:
        transform.admit(later, label)
        later = transform.passed_on(later)
    return converted


def in_slices(label: str, feed: Feed, model: Model) -> list[tuple[str, Feed]]:
    """Calibration needs some inputs to hold out, so one sample of many rows is taken as several of few."""
    declared = _declared_inputs(model)
    is_batched = all((dims := declared[name]) and not isinstance(dims[0], int) for name in feed)
    counts = {len(array) for array in feed.values()} if is_batched else set()
    if len(counts) != 1 or (count := counts.pop()) < 2 or any(array.ndim < 2 for array in feed.values()):
        return [(label, feed)]
    slices = np.array_split(np.arange(count), min(count, _MOST_SLICES))
    return [(f"{label}[{n[0]}:{n[-1] + 1}]", {name: array[n] for name, array in feed.items()}) for n in slices]


def _read(path: Path, label: str, limits: Limits) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not (magic := file.read(len(np.lib.format.MAGIC_PREFIX))):
                raise InvalidOption(f"samples: {label!r} is empty")
            if magic == np.lib.format.MAGIC_PREFIX:
                limits.check("max_validation_size", path.stat().st_size, f"the bytes of the sample {label!r}")
                return {"arr_0": np.array(np.load(path, mmap_mode="r"))}
            with np.lib.npyio.NpzFile(file) as archive:
                size = sum(member.file_size for member in archive.zip.infolist()) if archive.zip else 0
                limits.check("max_validation_size", size, f"the bytes of the sample {label!r}")
                return {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidOption(f"samples: {label!r} is not an .npz file of plain arrays: {error}") from None


def _by_input(arrays: dict[str, Array], model: Model, label: str) -> dict[str, Array]:
    """numpy numbers the arrays that were saved without names."""
    numbered, inputs = [f"arr_{index}" for index in range(len(arrays))], model.graph.inputs
    if not arrays or arrays.keys() != set(numbered) or any(value.name in arrays for value in inputs):
        return arrays
    names = [value.name for value in inputs if value.stored is None or len(arrays) == len(inputs)]
    if len(names) != len(arrays):
        raise InvalidOption(f"samples: {label!r} has {len(arrays)} arrays without names, but the inputs are {names}")
    return {name: arrays[key] for name, key in zip(names, numbered, strict=True)}


def _converted(array: Array, value: Value, label: str) -> Array:
    dtype = value.declared.type.tensor_type.elem_type if value.declared else 0
    if dtype == dtypes.STRING:
        return array.astype(str).astype(object)
    wanted = dtypes.to_numpy(dtype) if dtype in dtypes.NATIVE else np.dtype(np.float32)
    if array.dtype.kind not in "biuf" or (wanted.kind != "f" and not np.array_equal(array.astype(wanted), array)):
        raise InvalidOption(f"samples: {label!r} has {array.dtype} for the input {value.name!r}, which is {wanted}")
    return array.astype(wanted, copy=False)


def _declared_inputs(model: Model) -> dict[str, list[DeclaredDim] | None]:
    return {value.name: declared_shape(value.declared.type) for value in model.graph.inputs if value.declared}


def check_shapes(shapes: Mapping[str, Sequence[int]], model: Model, origin: str) -> None:
    declared = _declared_inputs(model)
    for name, shape in shapes.items():
        if name not in declared:
            raise InvalidOption(f"{origin}: {unknown_name('input', name, declared)}")
        if (dims := declared[name]) is not None and not fits(shape, dims):
            raise InvalidOption(f"{origin}: the shape {list(shape)} does not fit the input {name!r}, which is {dims}")


def contradicted_dim_name(runs: Iterable[Mapping[str, Sequence[int]]], model: Model) -> str | None:
    """A dim name that stands for two sizes in one run."""
    declared = _declared_inputs(model)
    for shapes in runs:
        sizes: dict[str, int] = {}
        for name, shape in shapes.items():
            for dim, size in zip(declared[name] or (), shape, strict=False):
                if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
                    return dim
    return None
