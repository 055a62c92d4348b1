"""Values that hold a batch somewhere in their shape, and moving it from one place to another."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphlathe.ir import Dim, Shape, Value, dtypes
from graphlathe.ir.dim import divide_exactly, floordiv, product
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import require


class Place(NamedTuple):
    """The size of this axis is `outer` times the batch times the rest."""

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Rows:
    value: Value
    """With the new batch."""
    shape: Shape
    """With the old one."""
    place: Place
    is_sure: bool = True
    """False after a Reshape that could have meant another axis, as any axis of size 1 can hold a batch of 1."""

    @property
    def stride(self) -> Dim:
        """How many blocks lie in front of the batch. No Reshape changes that."""
        return product(self.shape[: self.place.axis]) * self.place.outer


class Mover:
    def __init__(self, build: Builder, old: int, size: Value) -> None:
        """`size` is the new batch, as a list of one number."""
        self.build, self.old, self.size = build, old, size
        self.holders: dict[Dim, tuple[Value, int]] = {}
        """For each dynamic dim, an axis that has it."""

    def places(self, shape: Shape, stride: Dim) -> list[Place]:
        """Where a view can have the batch, the likeliest first: on an axis of its own, and not on the last."""
        found = []
        for axis, dim in enumerate(shape):
            before = product(shape[:axis])
            outer = divide_exactly(stride, before) if before != 0 else None
            if outer is not None and outer != 0 and divide_exactly(dim, outer * self.old) is not None:
                found.append(Place(axis, outer))
        return sorted(found, key=lambda p: (shape[p.axis] != self.old, p.axis == len(shape) - 1, p.outer != 1))

    def alternatives(self, rows: Rows) -> list[Place]:
        """First those that take only a Reshape. A batch of 1 can also be transposed to any axis."""
        anywhere = map(Place, range(len(rows.shape) if self.old == 1 else 0))
        return [rows.place, *(() if rows.is_sure else (*self.places(rows.shape, rows.stride), *anywhere))]

    def extent(self, dim: Dim) -> Value | None:
        if isinstance(dim, int):
            return self.build.const([dim])
        if dim not in self.holders:
            return None
        holder, axis = self.holders[dim]
        return self.build.op("Gather", self.build.op("Shape", holder), [axis])

    def view(self, x: Value, shape: Shape, axis: int, target: Value | None = None) -> Value:
        """In the old shape with the new batch on an axis. An old Reshape's `target` may know dims that no value has."""
        build, sizes = self.build, [self.extent(floordiv(d, self.old) if n == axis else d) for n, d in enumerate(shape)]
        entries = [size and (build.op("Mul", size, self.size) if n == axis else size) for n, size in enumerate(sizes)]
        open_axes = [n for n, entry in enumerate(entries) if not entry] or [axis]
        rest = axis if axis in open_axes else open_axes[0]
        require(target or len(open_axes) == 1, "it has several dynamic dims that nothing else has")
        listed = [
            build.const([-1]) if n == rest else entry or build.op("Gather", require(target, ""), [n])
            for n, entry in enumerate(entries)
        ]
        return build.op("Reshape", x, build.op("Concat", *listed, axis=0))

    def lifted(self, rows: Rows) -> Value:
        """With the batch on a new first axis."""
        row = self._row(rows.shape, rows.place)
        if rows.stride == 1:
            return self.view(rows.value, (self.old, *row), 0)
        blocks = self.view(rows.value, (rows.stride, self.old, floordiv(product(row), rows.stride)), 1)
        return self.view(self.build.op("Transpose", blocks, perm=[1, 0, 2]), (self.old, *row), 0)

    def lowered(self, lifted: Value, shape: Shape, place: Place) -> Rows:
        rows = Rows(lifted, shape, place, is_sure=False)
        if rows.stride != 1:
            rest = floordiv(product(self._row(shape, place)), rows.stride)
            lifted = self.build.op("Transpose", self.view(lifted, (self.old, rows.stride, rest), 0), perm=[1, 0, 2])
        return replace(rows, value=self.view(lifted, shape, place.axis))

    def moved(self, rows: Rows, shape: Shape, place: Place) -> Value:
        """With the batch at a place of `shape`, which is the value's own but for that axis, or more leading ones."""
        if product(shape) == product(rows.shape) and Rows(rows.value, shape, place).stride == rows.stride:
            is_there = (shape, place) == (rows.shape, rows.place)
            return rows.value if is_there else self.view(rows.value, shape, place.axis)
        lifted, row = self.lifted(rows), self._row(shape, place)
        require(self.old == 1 or rows.place.axis - len(rows.shape) == place.axis - len(shape), "it mixes the rows")
        if missing := len(shape) - len(rows.shape):
            lifted = self.build.op("Unsqueeze", lifted, axes=list(range(1, 1 + missing)))
        size = require(self.extent(row[place.axis]), "it broadcasts to a dynamic dim that nothing else has")
        target = self.build.op("Concat", size, [1] * (len(shape) - 1 - place.axis), axis=0)
        return self.lowered(self.build.op("Expand", lifted, target), shape, place).value

    def repeated(self, x: Value, place: Place) -> Value:
        """A value that does not depend on the rows, once for each of them."""
        build, shape = self.build, x.dims
        if self.old > 1:
            x = self._first_row(x, place)
        target = build.op("Concat", self.size, [1] * len(shape), axis=0)
        return self.lowered(build.op("Expand", x, target), shape, place).value

    def _first_row(self, x: Value, place: Place) -> Value:
        axis, outer = place
        size, source = x.dims[axis], x.maker.inputs[0] if x.made_by("Expand") else x
        require(isinstance(size, int) and isinstance(outer, int), "its operand differs from row to row")
        indices = np.arange(size).reshape(outer, self.old, -1)  # type: ignore[arg-type]
        is_uniform = bool(x.made_by("ConstantOfShape")) or ((1,) * len(x.dims) + source.dims)[axis - len(x.dims)] == 1
        if x.const and not is_uniform:
            rows = np.take(x.const.array(), indices, axis)
            is_uniform = bool((rows == np.take(rows, [0], axis + 1)).all())
        require(is_uniform, "the batch size is part of its weights")
        return self.build.op("Gather", x, indices[:, 0].reshape(-1), axis=axis)

    def old_shape(self, rows: Rows) -> Value:
        """What Shape gave for the old batch, since all arithmetic on it was written for that."""
        build, axis = self.build, rows.place.axis
        shape = build.op("Shape", rows.value)
        sizes = [[dim] if isinstance(dim, int) else build.op("Gather", shape, [n]) for n, dim in enumerate(rows.shape)]
        if isinstance(size := sizes[axis], Value):
            sizes[axis] = build.op("Mul", build.op("Div", size, self.size), self.old)
        return build.op("Concat", *sizes, axis=0) if sizes else build.const([], dtypes.INT64)

    def _row(self, shape: Shape, place: Place) -> Shape:
        return tuple(floordiv(dim, self.old) if axis == place.axis else dim for axis, dim in enumerate(shape))
