"""From the bytes of a PNG or a JPEG to pixels of the model's size."""

import io
import struct
from collections import Counter

import numpy as np

from graphlathe.errors import InvalidOption
from graphlathe.frontends.samples.extras import needing
from graphlathe.frontends.samples.processor import Framing
from graphlathe.ir import Array

with needing("pillow>=11", "pictures"):
    from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""By the number of channels."""
MOST_PIXELS = 80_000_000
_WORDS = {"1": "black and white", "L": "grey", "LA": "grey", "P": "a palette", "RGBA": "RGB"}


def pixels_of(content: bytes, origin: str, framing: Framing, channels: int, changes: Counter[str]) -> Array:
    """Height, width and channels, as uint8. `changes` counts what was done to only some pictures."""
    try:
        with Image.open(io.BytesIO(content), formats=("PNG", "JPEG")) as stored:
            _check_size(stored.size, origin, "has")
            image = _converted(_upright(stored, changes), MODES[channels], changes)
    except UnidentifiedImageError:
        raise InvalidOption(f"samples: {origin!r} is neither a PNG nor a JPEG picture") from None
    except Image.DecompressionBombError:
        raise InvalidOption(f"samples: {origin!r} has more than {MOST_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise InvalidOption(f"samples: {origin!r} is a damaged picture: {error}") from None
    height, width = framing.resized((image.height, image.width))
    _check_size((width, height), origin, "would be resized to")
    image = image.resize((width, height), framing.filter)
    if framing.crop:
        _check_size(framing.crop, origin, "would be padded to")
        top, left = (height - framing.crop[0]) // 2, (width - framing.crop[1]) // 2
        changes["padded with black"] += top < 0 or left < 0
        image = image.crop((left, top, left + framing.crop[1], top + framing.crop[0]))
    return np.asarray(image).reshape(image.height, image.width, channels)


def _check_size(size: tuple[int, int], origin: str, verb: str) -> None:
    if (count := size[0] * size[1]) > MOST_PIXELS:
        raise InvalidOption(f"samples: {origin!r} {verb} {count:,} pixels, which is over the limit of {MOST_PIXELS:,}")


def _upright(image: Image.Image, changes: Counter[str]) -> Image.Image:
    changes["turned upright by EXIF"] += image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    return ImageOps.exif_transpose(image)


def _converted(image: Image.Image, mode: str, changes: Counter[str]) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip these at 255. With colour, it keeps the high byte itself.
        changes["reduced from 16 bits"] += 1
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if (own := _WORDS.get(image.mode, image.mode)) != _WORDS.get(mode, mode):
        changes[f"converted from {own}"] += 1
    if image.has_transparency_data:
        changes["stripped of transparency"] += mode != "RGBA"
        image = image.convert("RGBA")
    return image.convert(mode)
