"""What changes in a node when its data is transposed, going by what `ops` says of its parameters and its axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlathe.analysis.axes import routes_of
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ops import facts
from graphlathe.ops.layouts import ALL_INPUTS, Layout
from graphlathe.ops.parameters import reduced_axes, static_shape
from graphlathe.ops.traits import ANY_LAYOUT, BROADCASTING, QUANTIZATION_MARK, REDUCTION

_FIRST_INPUT = Layout()


class Reordered(NamedTuple):
    """A computed parameter, whose items must be gathered in this order."""

    value: Value
    order: list[int]


class Move(NamedTuple):
    """A node on data that is transposed by `perm` gives its results transposed by `result_perm`."""

    perm: list[int]
    result_perm: list[int]
    parameters: dict[str, Any]


def layout_of(node: Node) -> Layout:
    return facts(node).layout or (ALL_INPUTS if node.op in BROADCASTING else _FIRST_INPUT)


def data_of(node: Node) -> list[Value]:
    """The inputs that have the layout."""
    return [value for value in node.inputs[: layout_of(node).operands(node)] if value]


def moved(node: Node, perm: list[int], hint: Sequence[int] | None = None) -> Move | None:
    """None if the node cannot take such data. New axes go where the result's transposition `hint` has them."""
    if node.op not in ANY_LAYOUT or node.output.shape is None:
        return None
    if facts(node).layout is None or facts(node).layout is ALL_INPUTS:
        return Move(perm, perm, {}) if node.output.rank == len(perm) else None
    layout = layout_of(node)
    is_lookup = node.inputs[0].const and len(data_of(node)) == 1  # a table's rows should stay rows
    if is_lookup or node.inputs[0].rank != len(perm) or not layout.fits(node, perm):
        return None
    if layout.new_axes:
        return _with_new_axes(node, layout.new_axes, perm, hint)
    is_by_axes = not layout.per_axis or node.has("axes")
    parameters = {name: _renamed(node, name, perm) for name in layout.axes if is_by_axes and _is_taken(node, name)}
    parameters |= {name: _reordered(node, name, perm) for name in layout.per_axis if not is_by_axes and node.has(name)}
    result_perm = perm if node.output.rank == len(perm) else _result_perm(node, perm)
    if result_perm is None or any(value is None for value in parameters.values()):
        return None
    return Move(perm, result_perm, parameters)


def _is_taken(node: Node, name: str) -> bool:
    """A quantizer with one scale has an axis, but ignores it."""
    if node.op in QUANTIZATION_MARK and node.inputs[1].shape in ((), (1,)):
        return False
    return name in node.operator.attribute_types or name in node.operator.input_index


def _named_axes(node: Node, name: str) -> list[int] | None:
    if node.op in REDUCTION:
        return reduced_axes(node) or None
    if (given := node.attr(name)) is not None:
        return [given] if isinstance(given, int) else list(given)
    if node.has(name) or not node.has("starts"):
        return node.ints(name) or None
    length = (len(node.attrs["starts"]),) if "starts" in node.attrs else static_shape(node.operand("starts"))
    return list(range(length[0])) if length else None  # a Slice cuts its first axes


def _renamed(node: Node, name: str, perm: list[int]) -> object:
    """The parameter, in the spelling and the type that it has."""
    if (axes := _named_axes(node, name)) is None or not all(-len(perm) <= axis < len(perm) for axis in axes):
        return None
    axes = [perm.index(axis % len(perm)) for axis in axes]
    axes = sorted(axes) if node.op in REDUCTION else axes
    if name in node.operator.attribute_types:
        return axes if name == "axes" else axes[0]
    like = node.operand(name) or node.operand("starts")
    array = np.array(axes, dtypes.to_numpy(like.dtype or dtypes.INT64))
    return array.reshape(()) if like.rank == 0 else array


def _reordered(node: Node, name: str, perm: list[int]) -> object:
    value = node.operand(name)
    shape = (len(node.attrs[name]),) if name in node.attrs else static_shape(value)
    if not shape or len(shape) != 1 or shape[0] % len(perm):
        return None
    order = [start + axis for start in range(0, shape[0], len(perm)) for axis in perm]
    if name in node.attrs:
        return [node.attrs[name][index] for index in order]
    return value.const.array()[order] if value.const else Reordered(value, order)


def _route(node: Node) -> tuple[list[int | None], list[int]] | None:
    """Where the axes of the first input end up, and the result's other axes."""
    if (routes := routes_of(node)) is None:
        return None
    route = [*routes.operands[0], *[None] * (len(node.inputs[0].dims) - len(routes.operands[0]))]
    return route, [axis for axis in range(len(node.output.dims)) if axis not in route]


def _result_perm(node: Node, perm: list[int]) -> list[int] | None:
    """The axes that are kept stay in their order. Any others stand where the one axis was that they replace."""
    if (found := _route(node)) is None:
        return None
    route, others = found
    if others and route.count(None) != 1:
        return None
    return [each for to in map(route.__getitem__, perm) for each in (others if to is None else [to])]


def _with_new_axes(node: Node, name: str, perm: list[int], hint: Sequence[int] | None) -> Move | None:
    if (found := _route(node)) is None or None in found[0]:
        return None
    (route, new), rank = found, len(node.output.dims)
    places = hint if hint and len(hint) == rank else range(rank)
    kept = (route[axis] or 0 for axis in perm)
    result_perm = [axis if axis in new else next(kept) for axis in places]
    axes = sorted(map(result_perm.index, new))
    return Move(perm, result_perm, {name: axes if name == "axes" else axes[0]})
