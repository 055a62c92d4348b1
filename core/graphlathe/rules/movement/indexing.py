"""Gathers that spell out a view, and views that spell out a Gather."""

import math

import numpy as np

from graphlathe.ir import Node, Value
from graphlathe.ir.dim import at_least, product
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.indices import range_in, reads_in_order, strides_of
from graphlathe.matching.views import reshaped
from graphlathe.ops.parameters import axis_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var, weight
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_SHORTEST_ROW = 16


@rule("Gather")
def gather_in_order_as_reshape(node: Node, build: Builder) -> Value | None:
    """Gather(x, indices) = Reshape(x), if Ranges make the indices count through the whole axis"""
    x, indices, axis = *node.inputs, axis_of(node)
    if x.shape is None or indices.shape is None or axis is None or product(indices.shape) != x.shape[axis]:
        return None
    if x.items is not None or not reads_in_order(node):  # shapes are read with Gather
        raise Mismatch("the indices do not count up in order, or it reads a shape")
    view = x.made_by(*VIEW)
    return reshaped(build, x, node.output.shape) or reshaped(build, view.inputs[0] if view else x, node.output.shape)


@rule("GatherND")
def gather_grid_as_reshape(node: Node, build: Builder) -> Value | None:
    """GatherND(x, Concat(grids)) = Reshape(x), if each grid is a Range over one whole axis of x, in order"""
    require(reads_in_order(node), "a grid is no Range over its own axis")
    return reshaped(build, node.inputs[0], node.output.shape)


@rule("Reshape")
def repeat_as_gather(node: Node, build: Builder) -> Value | None:
    """Reshape(Expand(Unsqueeze(x))) = Gather(x, [0, 0, 1, 1, …]), which is how grouped heads are repeated"""
    expand = node.inputs[0].made_for_one_by("Expand")
    spread = expand and expand.inputs[0].made_for_one_by(*VIEW)
    if not (expand and spread and (shape := (x := spread.inputs[0]).shape) and (wide := expand.output.shape)):
        return None
    for axis, count in enumerate(shape[:-1]) if len(wide) == len(shape) + 1 else ():
        before, times, after = shape[:axis], wide[axis + 1], shape[axis + 1 :]
        is_spelled = (spread.output.shape, wide) == ((*before, count, 1, *after), (*before, count, times, *after))
        if is_spelled and isinstance(count, int) and isinstance(times, int) and 0 < count * times <= 1024:
            # Gather copies row by row, which is slow for short rows.
            has_long_rows = math.prod(dim for dim in after if isinstance(dim, int)) >= _SHORTEST_ROW
            if has_long_rows and node.output.shape == (*before, count * times, *after):
                return build.op("Gather", x, np.arange(count).repeat(times), axis=axis)
    raise Mismatch("it does not repeat long rows, each in its place")


@rule("Gather", "GatherND")
def gather_columns(node: Node, build: Builder) -> Value | None:
    """x[rows, columns] = Reshape(Gather(x, columns, axis=1)), for a grid of Ranges over all rows of a matrix"""
    x, indices = node.inputs
    if node.op == "Gather":  # the older exporter flattens x, and adds the rows' offsets to the columns
        view, grid = x.made_by(*VIEW), indices.dims
        matrix, parts = view.inputs[0] if view and axis_of(node) == 0 and set(x.dims[1:]) <= {1} else ABSENT, [indices]
    else:
        stack, grid = indices.made_by("Concat"), indices.dims[:-1]
        is_pair = stack and axis_of(stack) == len(grid) and indices.dims[-1] == 2 and not node.attr("batch_dims")
        matrix, parts = x, stack.inputs if stack and is_pair else []
    axes = [axis for axis, dim in enumerate(grid) if dim != 1]
    # Without rows, an index past the last column would not fail, as it then does.
    if matrix.rank != 2 or len(axes) != 2 or grid[axes[0]] != matrix.dims[0] or not at_least(matrix.dims[0], 1):
        raise Mismatch("it does not index each row of a matrix that has rows")
    steps = [(matrix.dims[1], 1)] if node.op == "Gather" else [(1, 0), (0, 1)]
    strides = [strides_of(part) for part in parts]
    if not all(strides) or [tuple(found[axis] for axis in axes) for found in strides if found] != steps:
        raise Mismatch("the indices are no grid of all rows and the first columns")
    columns = range_in(indices, grid[axes[1]])
    return columns and reshaped(build, build.op("Gather", matrix, columns, axis=1), node.output.shape)


@rule(op.Unsqueeze(op.Gather(var("x"), weight("index"), axis=var("axis")).named("row"), ...))
def gather_with_its_axis(build: Builder, node: Node, x: Value, index: Value, axis: int, row: Value) -> Value:
    """Unsqueeze(Gather(x, i)) = Gather(x, [i]), where the new axis is the gathered one"""
    require(index.shape == () and x.items is None, "it gathers several rows, or a dim")
    require(x.shape and node.output.shape == (*x.dims[:axis], 1, *x.dims[axis + 1 :]), "the new axis is another")
    return build.like(row.maker, x, build.const(index.tensor.reshaped((1,))))


@rule("Concat")
def merge_gathers(node: Node, build: Builder) -> Value | None:
    """Concat(Gather(x, i), Gather(x, j)) = Gather(x, [i j]), on the gathered axis"""
    gathers = [gather for value in node.inputs if (gather := value.made_for_one_by("Gather"))]
    if len(gathers) != len(node.inputs) or (x := gathers[0].inputs[0]).items is not None or x.rank is None:
        return None
    if not all(
        g.inputs[0] is x and g.inputs[1].const and g.inputs[1].rank == 1 and axis_of(g) == axis_of(node)
        for g in gathers
    ):
        raise Mismatch("they are not constant Gathers of one value on the joined axis")
    return build.like(gathers[0], x, np.concatenate([gather.inputs[1].tensor.array() for gather in gathers]))
