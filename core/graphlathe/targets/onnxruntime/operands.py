"""What onnxruntime's fused ops can take in from before them: a bias, and the rows of a table."""

from collections.abc import Iterator
from typing import NamedTuple

from graphlathe.ir import Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import orders
from graphlathe.ops.parameters import axis_of, windows_of
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import Found, Match, Pattern, View

KERNEL_TYPES = (dtypes.FLOAT, dtypes.FLOAT16)


def biased(x: Pattern, bias: Pattern) -> Pattern:
    """x plus a constant row, for one reader."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        for source, row in orders(value.maker) if len(value.users) == 1 else ():
            if row.const and value.shape and row.shape == value.dims[-1:] and source.shape == value.shape:
                yield Found([value.maker], [source, row])

    return View("an Add of a constant row", ["Add"], find, x, bias)


class Lookup(NamedTuple):
    rows: Value
    table: Value
    indices: Value
    """Absent for the first rows of the table."""


def looked_up(lookup: Pattern) -> Pattern:
    """Rows of a constant table, for one reader. It binds a `Lookup`."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        node, table = value.maker, value.maker.inputs[0]
        if len(value.users) > 1 or not table.const or len(value.dims) < 2:
            return
        if node.op == "Gather":
            if table.rank == 2 and axis_of(node) == 0:
                yield Found([node], [], {"lookup": Lookup(value, table, node.inputs[1])})
            return
        windows, axis = windows_of(node) or {}, len(table.dims) - 2
        is_prefix = windows.keys() == {axis} and (windows[axis].first, windows[axis].step) == (0, 1)
        if is_prefix and set(table.dims[:axis]) <= {1}:
            yield Found([node], [], {"lookup": Lookup(value, table, ABSENT)})

    return View("rows of a constant table", ["Gather", "Slice"], find, lookup=lookup)


def as_ids(build: Builder, indices: Value) -> Value:
    """Indices as EmbedLayerNormalization takes them: a matrix of int32."""
    rows = build.op("Unsqueeze", indices, [0]) if indices.rank == 1 else indices
    return rows and build.op("Cast", rows, to=dtypes.INT32)


def positions_into(build: Builder, tables: list[Value]) -> tuple[Value, list[Value]]:
    """For rotary tables with a row for each token: positions, and the flat tables in which they find those rows."""
    unexpanded = [grown.inputs[0] if (grown := table.made_by("Expand")) else table for table in tables]
    if all(a.shape == (1, *b.dims[1:]) for a, b in zip(unexpanded, tables, strict=True)):
        return build.const([0]), [build.op("Squeeze", table, [0]) for table in unexpanded]
    tokens = build.op("Shape", tables[0], end=2)
    count = build.op("Range", 0, build.op("ReduceProd", tokens, keepdims=0), 1)
    return build.op("Reshape", count, tokens), [build.op("Flatten", table, axis=2) for table in tables]
