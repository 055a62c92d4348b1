"""Ops that read or write elements at the places that a tensor of indices names."""

import numpy as np

from graphlathe.ir import Array, Node, Shape
from graphlathe.ir.dim import at_least, differ
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.layouts import AXIS, AXIS_OF_ALL_INPUTS
from graphlathe.ops.parameters import axis_of
from graphlathe.ops.routes import Routes, without
from graphlathe.ops.shapes import same
from graphlathe.ops.traits import KEEPS_ELEMENTS, MOVEMENT, SELECTS, TAKES_WEIGHTS


def _gather(node: Node, x: Array, *_: object) -> Array | None:
    indices = node.inputs[1].const
    return None if indices is None else np.asarray(np.take(x, indices.array(), node.attr("axis")), x.dtype)


def _indices_fit(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    indices, size = node.inputs[1].const, shapes[0][axis_of(node) or 0]
    return bool(
        indices and indices.size and at_least(size, int(max(indices.array().max() + 1, -indices.array().min())))
    )


def _gather_routes(node: Node) -> Routes:
    axis = axis_of(node) or 0
    end = axis + len(node.inputs[1].dims)
    return Routes([[*range(axis), None, *range(end, len(node.output.dims))], list(range(axis, end))])


@define(
    "Gather",
    MOVEMENT,
    SELECTS,
    TAKES_WEIGHTS,
    move=_gather,
    cannot_fail=_indices_fit,
    routes=_gather_routes,
    layout=AXIS,
)
def gather(node: Node) -> Guess:
    shape, indices, axis = node.inputs[0].shape, node.inputs[1].shape, axis_of(node)
    if shape is None or indices is None or axis is None:
        return None
    return *shape[:axis], *indices, *shape[axis + 1 :]


def _element_routes(node: Node) -> Routes:
    """Indices that are shorter than the data reach only its first slices."""
    data, indices = (value.dims for value in node.inputs[:2])
    uneven = [axis for axis, sizes in enumerate(zip(data, indices, strict=False)) if differ(*sizes)]
    return Routes([without(range(len(data)), [axis_of(node), *uneven])] * len(node.inputs), broadcasts=False)


@define("GatherElements", KEEPS_ELEMENTS, routes=_element_routes, layout=AXIS_OF_ALL_INPUTS)
def gather_elements(node: Node) -> Guess:
    return node.inputs[1].shape


def _gather_nd_routes(node: Node) -> Routes | None:
    *lookups, depth = node.inputs[1].dims
    if not isinstance(depth, int):
        return None
    data = [*range(node.attr("batch_dims") or 0), *[None] * depth, *range(len(lookups), len(node.output.dims))]
    return Routes([data, [*range(len(lookups)), None]], broadcasts=False)


@define("GatherND", KEEPS_ELEMENTS, SELECTS, routes=_gather_nd_routes)
def gather_nd(node: Node) -> Guess:
    shape, indices = node.inputs[0].shape, node.inputs[1].shape
    if shape is None or not indices or not isinstance(depth := indices[-1], int):
        return None
    return *indices[:-1], *shape[(node.attr("batch_dims") or 0) + depth :]


define("Scatter ScatterElements", KEEPS_ELEMENTS, shape=same, routes=_element_routes, layout=AXIS_OF_ALL_INPUTS)
define("ScatterND", KEEPS_ELEMENTS, shape=same)
