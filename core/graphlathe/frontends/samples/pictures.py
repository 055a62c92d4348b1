"""Pictures as a model's input. Their size and scale are never guessed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphlathe.analysis.channels import channel_axis
from graphlathe.errors import InvalidOption
from graphlathe.formats.sample_files import PREPROCESSOR_CONFIG, Album, album_of
from graphlathe.frontends.samples.decoding import MODES, pixels_of
from graphlathe.frontends.samples.processor import Framing, Processor, Scaling, Size
from graphlathe.ir import Array, Model, Value, dtypes
from graphlathe.ir.declarations import DeclaredDim, declared_shape
from graphlathe.limits import Limits
from graphlathe.options import Options
from graphlathe.runtime import Feed
from graphlathe.transforms.preprocess.planning import Preparation
from graphlathe.transforms.preprocess.step import Step as Preprocessing
from graphlathe.transforms.transform import AnyTransform

_PIXEL_TYPES = (*dtypes.FLOATS, dtypes.BFLOAT16, dtypes.NUMBERS["uint8"])
_OR_A_CONFIG = f"or give a {PREPROCESSOR_CONFIG}, beside the model or as `preprocessor_config`"


@dataclass(frozen=True)
class _Slot:
    """The input that takes the pictures."""

    value: Value
    dims: Sequence[DeclaredDim]
    axis: int
    preparation: Preparation | None

    @property
    def channels(self) -> int:
        return count if isinstance(count := self.dims[self.axis], int) else 3

    @property
    def rows(self) -> int:
        return self.dims[0] or 1 if len(self.dims) == 4 and isinstance(self.dims[0], int) else 1

    def size_in(self, dims: Sequence[DeclaredDim]) -> Size | None:
        *_, height, width = (dim for axis, dim in enumerate(dims) if axis != self.axis)
        return (height, width) if isinstance(height, int) and isinstance(width, int) and height * width else None

    def filled(self, pictures: Sequence[Array], scaling: Scaling) -> Array:
        batch = (np.stack(pictures) - np.array(scaling.mean)) / np.array(scaling.std)
        dtype = dtypes.to_numpy(self.value.dtype) if self.value.dtype in dtypes.FLOATS else np.float32
        return np.array(np.moveaxis(batch if len(self.dims) == 4 else batch[0], -1, self.axis), dtype, order="C")


def picture_feeds(
    files: Sequence[tuple[Path, str]],
    config: tuple[Path, str] | None,
    model: Model,
    options: Options,
    transforms: Sequence[AnyTransform],
    limits: Limits,
    notes: list[str],
) -> list[tuple[str, Feed]]:
    slot = _slot(model, next((step.plan.inputs for step in transforms if isinstance(step, Preprocessing)), {}))
    processor, source = (Processor.read(*config), repr(config[1])) if config else (Processor(), "")
    scaling, scaled_by = _scaling(slot, options, processor, source)
    framing, framed_by = _framing(slot, options, processor, source)
    pictures, changes, size = list[tuple[str, Array]](), Counter[str](), 0
    for path, label in files:
        own = []
        with album_of(path, label, limits) as album:
            for picture in album.chosen:
                pixels = pixels_of(
                    album.read(picture), origin := album.origin(picture), framing, slot.channels, changes
                )
                limits.check("max_validation_size", size := size + 4 * pixels.size, "the bytes of the pictures")
                own.append((origin, pixels[..., ::-1] if processor.do_flip_channel_order else pixels))
        pictures += sorted(own, key=lambda entry: entry[0])
        notes += _left_out(album)
    colours = {1: "grey", 3: "BGR" if processor.do_flip_channel_order else "RGB", 4: "RGBA"}[slot.channels]
    notes.append(
        f"the original's {slot.value.name!r} got {len(pictures)} picture{'s' * (len(pictures) > 1)} as {colours}, "
        f"each {framing} by {framed_by}, and {scaling} by {scaled_by}"
    )
    if changes := +changes:
        notes.append(f"of the pictures, {', '.join(f'{n} got {change}' for change, n in sorted(changes.items()))}")
    if processor.not_followed:
        notes.append(f"these settings of {source} were not followed: {', '.join(processor.not_followed)}")
    return list(_runs(pictures, slot, scaling))


def _runs(pictures: Sequence[tuple[str, Array]], slot: _Slot, scaling: Scaling) -> Iterator[tuple[str, Feed]]:
    """A fixed batch that the last pictures do not fill gets the first ones again."""
    for start in range(0, len(pictures), slot.rows):
        names, rows = zip(*(pictures[(start + n) % len(pictures)] for n in range(slot.rows)), strict=True)
        if len({row.shape for row in rows}) > 1:
            raise InvalidOption(
                f"samples: the pictures in a batch of {slot.rows} need one size; give it in test_shapes"
            )
        label = f"{names[0]} and {slot.rows - 1} more" if slot.rows > 1 else names[0]
        yield label, {slot.value.name: slot.filled(rows, scaling)}


def _left_out(album: Album) -> Iterator[str]:
    if len(album.chosen) < len(album.pictures):
        yield f"{len(album.chosen)} of the {len(album.pictures):,} pictures in {album.label!r} were taken evenly"
    if others := album.others:
        more = f" and {len(others) - 1:,} more" * (len(others) > 1)
        yield f"in {album.label!r}, only PNG and JPEG files were read, and not {others[0]!r}{more}"


def _slot(model: Model, prepared: Mapping[str, Preparation]) -> _Slot:
    slots = []
    for value in (value for value in model.graph.inputs if value.stored is None and value.rank in (3, 4)):
        how, dims = prepared.get(value.name), value.declared and declared_shape(value.declared.type)
        axis = how.axis if how and how.axis is not None else channel_axis(value)
        is_image = dims and axis in (len(dims) - 3, len(dims) - 1) and value.dtype in _PIXEL_TYPES
        if dims and axis is not None and is_image and (slot := _Slot(value, dims, axis, how)).channels in MODES:
            slots.append(slot)
    if len(slots) != 1:
        inputs = {
            v.name: v.declared and declared_shape(v.declared.type) for v in model.graph.inputs if v.stored is None
        }
        raise InvalidOption(
            f"samples: pictures need one input that is an image of 1, 3 or 4 channels, but the model has {len(slots)} "
            f"among {inputs}; fix the number of channels with input_shapes, or give .npz files"
        )
    return slots[0]


def _framing(slot: _Slot, options: Options, processor: Processor, source: str) -> tuple[Framing, str]:
    name, stated = slot.value.name, processor.framing
    tested = (run[name] for run in options.test_shapes if len(run.get(name, ())) == len(slot.dims))
    fixed = slot.size_in(slot.dims)
    size, origin = (fixed, "the input's size") if fixed else (next(map(slot.size_in, tested), None), "test_shapes")
    if stated:
        fitted = stated.ending_in(size) if size else stated
        return fitted, source if fitted == stated else f"{source} and {origin}"
    if size:
        return Framing(stretch=size), origin
    raise InvalidOption(
        f"samples: nothing says what size pictures should have for {name!r}, which is {list(slot.dims)}; "
        f"give the size in input_shapes or test_shapes, {_OR_A_CONFIG}"
    )


def _scaling(slot: _Slot, options: Options, processor: Processor, source: str) -> tuple[Scaling, str]:
    name, how, stated = slot.value.name, slot.preparation, processor.scaling
    asked = Scaling(how.mean or (0,), how.std or (1,)) if how and how.is_scaled else None
    if slot.value.dtype in dtypes.INTEGERS:
        return Scaling(), "the input's type"
    if asked and not (0 < max(map(abs, asked.mean)) < 1 or max(asked.std) < 1):
        return asked, "the options" + (f", although {source} would have it {stated}" if _differ(asked, stated) else "")
    if stated:
        for count in {len(stated.mean), len(stated.std)} - {1, slot.channels}:
            raise InvalidOption(f"samples: {source} is for {count} channels, but {name!r} has {slot.channels}")
        return stated, source
    if asked:
        raise InvalidOption(
            f"samples: pictures have pixels from 0 to 255, but input_mean and input_std of {name!r} look as if they "
            f"were for 0 to 1; multiply them by 255, {_OR_A_CONFIG}"
        )
    if options.io_types.get(name, "").lower() == "uint8":
        return Scaling(), "io_types"
    raise InvalidOption(
        f"samples: nothing says how pixels from 0 to 255 become the floats of {name!r}; give input_mean and input_std, "
        f"which the result then applies itself, {_OR_A_CONFIG}"
    )


def _differ(asked: Scaling, stated: Scaling | None) -> bool:
    pairs = ((asked.mean, stated.mean), (asked.std, stated.std)) if stated else ()
    return any(len({len(a), len(b)} - {1}) > 1 or not np.allclose(a, b, 1e-3) for a, b in pairs)
