"""What a Hugging Face preprocessor_config.json says about sizing and scaling a picture."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from graphlathe.errors import InvalidOption
from graphlathe.option_types import comma_items

Size = tuple[int, int]
"""Height and width."""
FILTERS = ("nearest", "Lanczos", "bilinear", "bicubic", "box", "Hamming")
"""By Pillow's numbers, which the file uses."""
_LARGEST_FILE = 1 << 20
_UNCROPPED_FROM = 384
"""ConvNeXt's processor, which ResNet shares, stretches to this size and above, whatever `crop_pct` is."""
_SQUARE_BEFORE_THE_CROP = ("beit", "deit")
_WITHOUT_EFFECT = ("do_convert_rgb", "do_convert_annotations", "do_reduce_labels")
_OTHER_STEPS = ("ensure_multiple_of", "include_top", "keep_aspect_ratio", "rescale_offset", "size_divisor")

_Side = Annotated[int, Field(gt=0, le=1 << 14)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Framing:
    """How a picture of any size gets the model's."""

    stretch: Size | None = None
    shortest: int | None = None
    longest: int | None = None
    crop: Size | None = None
    filter: int = FILTERS.index("bilinear")

    def resized(self, size: Size) -> Size:
        if self.stretch or not (side := self.shortest or self.longest):
            return self.stretch or size
        short, long = side, side * max(size) // min(size)
        if self.longest and (long > self.longest or not self.shortest):
            short, long = max(1, round(self.longest * min(size) / max(size))), self.longest
        return (short, long) if size[0] <= size[1] else (long, short)

    def ending_in(self, size: Size) -> Self:
        """For a model of a fixed size. A crop keeps its share of the picture."""
        if self.crop == size:
            return self
        if self.crop is None:
            return type(self)(stretch=size, filter=self.filter)
        down, across = (new / old for new, old in zip(size, self.crop, strict=True))
        stretch = self.stretch and (round(self.stretch[0] * down), round(self.stretch[1] * across))
        shortest = self.shortest and max(*size, int(self.shortest * max(down, across)))
        return replace(self, stretch=stretch, shortest=shortest, longest=None, crop=size)

    def __str__(self) -> str:
        sides = {"a shorter side of": self.shortest, "a longer side of at most": self.longest}
        goal = " and ".join(f"{words} {side}" for words, side in sides.items() if side)
        resized = "stretched to {}x{}".format(*self.stretch) if self.stretch else goal and f"resized to {goal}"
        steps = [
            resized and f"{resized} ({FILTERS[self.filter]})",
            self.crop and "cropped to the middle {}x{}".format(*self.crop),
        ]
        return ", ".join(step for step in steps if step) or "left at its size"


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / std, for pixels from 0 to 255."""

    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    def __str__(self) -> str:
        if not any(self.mean) and set(self.std) == {1}:
            return "left as pixels from 0 to 255"
        mean, std = (", ".join(f"{number:.6g}" for number in numbers) for numbers in (self.mean, self.std))
        return f"scaled as (pixel - [{mean}]) / [{std}]"


class _Sides(BaseModel):
    height: _Side | None = None
    width: _Side | None = None
    shortest_edge: _Side | None = None
    longest_edge: _Side | None = None


class Processor(BaseModel):
    model_config = ConfigDict(extra="allow")

    image_processor_type: str | None = None
    feature_extractor_type: str | None = None
    do_resize: bool | None = True
    size: _Side | tuple[_Side, _Side] | _Sides | None = None
    max_size: _Side | None = None
    resample: Annotated[int, Field(ge=0, lt=len(FILTERS))] = Framing.filter
    crop_pct: Annotated[float, Field(ge=0.01, le=1)] | None = None
    do_center_crop: bool | None = None
    crop_size: _Side | tuple[_Side, _Side] | _Sides | None = None
    do_rescale: bool | None = None
    rescale_factor: _Positive | None = None
    do_normalize: bool | None = None
    image_mean: Annotated[list[Annotated[float, Field(allow_inf_nan=False)]] | None, BeforeValidator(comma_items)] = (
        None
    )
    image_std: Annotated[list[_Positive] | None, BeforeValidator(comma_items)] = None
    do_flip_channel_order: bool | None = None

    @classmethod
    def read(cls, path: Path, label: str) -> Self:
        try:
            if path.stat().st_size > _LARGEST_FILE:
                raise ValueError(f"it is larger than {_LARGEST_FILE:,} bytes")
            return cls.model_validate(json.loads(path.read_bytes()))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is no JSON object"
        except (OSError, ValueError, RecursionError) as error:
            cause = str(error)
        raise InvalidOption(f"preprocessor_config: {label!r} cannot be used: {cause}")

    @property
    def framing(self) -> Framing | None:
        crop = None if self.do_center_crop is False else _both_sides(self.crop_size)
        size = self.size
        if self.do_resize is False:
            return Framing(crop=crop)
        if isinstance(size, int) and self._means_the_shorter_side(crop):
            size = _Sides(shortest_edge=size, longest_edge=self.max_size)
        if stretch := _both_sides(size):
            return Framing(stretch, crop=crop, filter=self.resample)
        if not isinstance(size, _Sides) or not (side := size.shortest_edge or size.longest_edge):
            return None
        if self.crop_pct is None:
            return Framing(None, size.shortest_edge, size.longest_edge, crop, self.resample)
        if side >= _UNCROPPED_FROM and crop is None:
            return Framing((side, side), filter=self.resample)
        return Framing(shortest=int(side / self.crop_pct), crop=crop or (side, side), filter=self.resample)

    def _means_the_shorter_side(self, crop: Size | None) -> bool:
        """Older files give one number, whose meaning is up to the processor's class."""
        kind = (self.image_processor_type or self.feature_extractor_type or "").lower()
        return bool(self.crop_pct or self.max_size or (crop and not kind.startswith(_SQUARE_BEFORE_THE_CROP)))

    @property
    def scaling(self) -> Scaling | None:
        """None if the file leaves it to defaults that it does not state."""
        factor = 1 if self.do_rescale is False else self.rescale_factor or 1 / 255
        if self.image_mean and self.image_std and self.do_normalize is not False:
            return Scaling(*(tuple(number / factor for number in each) for each in (self.image_mean, self.image_std)))
        is_stated = self.do_normalize is False or self.do_rescale is not None or self.rescale_factor
        return Scaling(std=(1 / factor,)) if is_stated and not self.do_normalize else None

    @property
    def not_followed(self) -> list[str]:
        others = {name for name, value in (self.model_extra or {}).items() if value} - set(_WITHOUT_EFFECT)
        return sorted(name for name in others if name.startswith("do_") or name in _OTHER_STEPS)


def _both_sides(size: int | Size | _Sides | None) -> Size | None:
    if isinstance(size, _Sides):
        return (size.height, size.width) if size.height and size.width else None
    return (size, size) if isinstance(size, int) else size
