"""Images as tables with a row for each pixel, from which one Gather takes any windows.

All indices are computed from the sizes, so these may be dynamic. Where they are fixed, the runtime folds the indices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlathe.ir import Dim, Value, dtypes
from graphlathe.rewrite.builder import Builder

Size = Value
"""An int64 scalar."""


class Pixels(NamedTuple):
    table: Value
    """[rows, channels]. The rows run over [tile, tile, batch, tiles down, tiles across]."""
    channels: int
    batch: Size
    sides: tuple[Size, ...]
    tile: int = 1
    """With 1, the table is the image in NHWC. A tile that sticks out has rows that mean nothing, and are never read."""


class Span(NamedTuple):
    """The windows along one side of an image."""

    number: Size
    stride: int
    offsets: Sequence[int]


class Tables:
    def __init__(self, build: Builder) -> None:
        self.build = build
        self._sizes: dict[Dim, Size] = {}
        """Layers of equal sizes get the same values, so that they share their indices too."""

    def size(self, dim: Dim, computed: Size) -> Size:
        return self.build.const(dim) if isinstance(dim, int) else self._sizes.setdefault(dim, computed)

    def plus(self, x: Value, number: int) -> Value:
        return self.build.op("Add", x, number) if number else x

    def times(self, x: Value, number: int) -> Value:
        return self.build.op("Mul", x, number) if number != 1 else x

    def tiles_in(self, size: Size, tile: int) -> Size:
        return self.build.op("Div", self.plus(size, tile - 1), tile) if tile > 1 else size

    def vector(self, *sizes: Size | int) -> Value:
        parts = ([size] if isinstance(size, int) else self.build.op("Unsqueeze", size, axes=[0]) for size in sizes)
        return self.build.op("Concat", *parts, axis=0)

    def of_image(self, image: Value, channels: int) -> Pixels:
        op = self.build.op
        batch, *sides = (self.size(image.dims[axis], op("Gather", op("Shape", image), np.array(axis))) for axis in _NHW)
        table = op("Reshape", op("Transpose", image, perm=[*_NHW, 1]), [-1, channels])
        return Pixels(table, channels, batch, tuple(sides))

    def as_image(self, x: Pixels) -> Value:
        op = self.build.op
        rows = self._in_tiles(x, 1)
        return op("Transpose", op("Squeeze", rows, axes=[0, 1]), perm=[0, 3, 1, 2])

    def retiled(self, x: Pixels, tile: int) -> Pixels:
        if x.tile == tile:
            return x
        return x._replace(table=self.build.op("Reshape", self._in_tiles(x, tile), [-1, x.channels]), tile=tile)

    def _in_tiles(self, x: Pixels, tile: int) -> Value:
        return self.windows(x, [Span(self.tiles_in(side, tile), tile, range(tile)) for side in x.sides], pads=False)

    def windows(self, x: Pixels, spans: Sequence[Span], *, pads: bool) -> Value:
        """[offsets down, offsets across, batch, windows down, windows across, channels].

        Outside the image lie zeros if it `pads`, and else its first row and column again.
        """
        op = self.build.op
        down, across = (self.tiles_in(side, x.tile) for side in x.sides)
        per_image = op("Mul", down, across)
        per_place = op("Mul", per_image, x.batch)
        steps = (across, self.times(per_place, x.tile)), (self.build.const(1), per_place)
        places, insides = [], []
        for axis, (span, side, (tile_step, place_step)) in enumerate(zip(spans, x.sides, steps, strict=True)):
            offsets = np.array(span.offsets, np.int64).reshape([-1 if each == axis else 1 for each in range(5)])
            at = op("Add", self._count(span.number, self.build.const(span.stride), 3 + axis), offsets)
            insides.append(op("Cast", op("And", op("Greater", at, -1), op("Less", at, side)), to=dtypes.INT64))
            at = op("Mul", at, insides[-1])
            tile = op("Div", at, x.tile)
            place = op("Sub", at, self.times(tile, x.tile))
            places.append(op("Add", op("Mul", tile, tile_step), op("Mul", place, place_step)))
        first_rows = self.plus(self._count(x.batch, per_image, 2), int(pads))
        indices = op("Add", op("Add", first_rows, places[0]), places[1])
        if not pads:
            return op("Gather", x.table, indices)
        zeros = op("ConstantOfShape", [1, x.channels])
        return op("Gather", op("Concat", zeros, x.table, axis=0), op("Mul", indices, op("Mul", *insides)))

    def _count(self, number: Size, step: Size, axis: int) -> Value:
        """Multiples of the step, along one of five axes."""
        op = self.build.op
        others = [each for each in range(5) if each != axis]
        return op("Unsqueeze", op("Mul", op("Range", self.build.const(0), number, 1), step), axes=others)


_NHW = (0, 2, 3)
