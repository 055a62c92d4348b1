"""Reductions, rankings and normalizations: ops that look along some axes."""

from collections.abc import Iterable
from typing import Any

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import at_least, product
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.layouts import AXES, AXIS, Layout, leaves_the_last
from graphlathe.ops.parameters import axis_of, reduced_axes, vector
from graphlathe.ops.routes import Routes, broadcasting, keeps_the_batch, mixing, without
from graphlathe.ops.shapes import same
from graphlathe.ops.traits import (
    BOUNDED,
    DECISION,
    FLATTENED_BEFORE_13,
    FORGETS_ZERO_SIGN,
    KEEPS_DIMS,
    KEEPS_ELEMENTS,
    NORMALIZATION,
    OPTIONAL_OUTPUTS,
    OVERFLOW_PRONE,
    REDUCTION,
    ROUNDS_BY_LAYOUT,
    Trait,
)


def _has_elements(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    axes = reduced_axes(node) if node.op in REDUCTION else range(axis_of(node) or 0, len(result))
    if axes is None or (node.op in NORMALIZATION and any(s != result[len(result) - len(axes) :] for s in shapes[1:])):
        return False
    return all(at_least(shapes[0][axis], 1) for axis in axes)


def _reduced_routes(node: Node) -> Routes | None:
    rank, gone = len(node.inputs[0].dims), reduced_axes(node)
    if gone is None:
        return None
    left = [axis for axis in range(rank) if node.attr("keepdims") or axis not in gone]
    return Routes([[None if axis in gone else left.index(axis) for axis in range(rank)]])


def _reduced(node: Node) -> Guess:
    shape, axes, keeps = node.inputs[0].shape, reduced_axes(node), node.attr("keepdims")
    if shape is None or axes is None:
        return (None,) * len(shape) if shape is not None and keeps else None
    if not keeps:
        return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))


def _reduction(names: str, *traits: Trait, **facts: Any) -> None:
    shared = {"shape": _reduced, "cannot_fail": _has_elements, "routes": _reduced_routes, "layout": AXES}
    define(names, REDUCTION, ROUNDS_BY_LAYOUT, *traits, **shared, **facts)


_reduction("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", OVERFLOW_PRONE)
_reduction("ReduceMax ReduceMin")
_reduction("ReduceMean", KEEPS_DIMS)
_reduction("ReduceProd", OVERFLOW_PRONE, on_dims=product)
_reduction("ReduceSum", OVERFLOW_PRONE, on_dims=sum)
define("ArgMax ArgMin", DECISION, FORGETS_ZERO_SIGN, shape=_reduced, routes=_reduced_routes, layout=AXIS)


def _its_axis(node: Node, rank: int) -> Iterable[int]:
    axis = node.attr("axis") % rank
    return range(axis, rank) if node.op in FLATTENED_BEFORE_13 and node.operator.since < 13 else [axis]


def layer_routes(node: Node) -> Routes:
    """A scale or a bias may also vary along the axes that are not normalized."""
    rank = len(node.output.dims)
    normalized = range(node.attr("axis") % rank, rank)
    return Routes([without(route, normalized) for route in broadcasting(node).operands])


def _running_axis(node: Node, rank: int) -> list[int] | None:
    axes = node.ints("axis")
    return axes and [axes[0] % rank]


@define("TopK", DECISION, routes=mixing(_its_axis), layout=AXIS)
def top_k(node: Node) -> list[Guess]:
    shape, axis = node.inputs[0].shape, axis_of(node)
    if shape is None or axis is None:
        return [None, None]
    k = [node.attrs["k"]] if "k" in node.attrs else vector(node.inputs[1])
    return [(*shape[:axis], k[0] if k else None, *shape[axis + 1 :])] * 2


def _last_dims(node: Node, x: Shape, scale: Shape) -> list[tuple[Dim, Dim]]:
    return [(x[-1], scale[-1])]


def _channels(node: Node, x: Shape, scale: Shape) -> list[tuple[Dim, Dim]]:
    return [(x[1], scale[0])] if len(x) > 1 else []


def _batch_statistics(node: Node, rank: int) -> Iterable[int]:
    return range(rank) if node.attr("training_mode") or any(node.outputs[1:]) else [1]


def _leaves_its_block(node: Node, perm: list[int]) -> bool:
    """For an op that works on all axes from `axis` on, and whose weights have no others."""
    count = len(perm) - node.attr("axis") % len(perm)
    return leaves_the_last(count, perm) and all(v.rank is not None and v.rank <= count for v in node.inputs[1:] if v)


_ONE_AXIS_FROM_13 = Layout(["axis"], fits=lambda node, perm: node.operator.since >= 13 or _leaves_its_block(node, perm))
_SOFTMAX_TRAITS = (FLATTENED_BEFORE_13, ROUNDS_BY_LAYOUT)
_SOFTMAX_FACTS = {"shape": same, "cannot_fail": _has_elements, "routes": mixing(_its_axis), "layout": _ONE_AXIS_FROM_13}
define("Softmax", *_SOFTMAX_TRAITS, BOUNDED, FORGETS_ZERO_SIGN, **_SOFTMAX_FACTS)
define("LogSoftmax", *_SOFTMAX_TRAITS, **_SOFTMAX_FACTS)
define("Hardmax", FLATTENED_BEFORE_13, DECISION, shape=same, routes=mixing(_its_axis), layout=_ONE_AXIS_FROM_13)
define("CumSum", OVERFLOW_PRONE, shape=same, routes=mixing(_running_axis), layout=AXIS)
define("CumProd", OVERFLOW_PRONE, routes=mixing(_running_axis), layout=AXIS)
define("LpNormalization", ROUNDS_BY_LAYOUT, shape=same, routes=mixing(_its_axis), layout=AXIS)
define("MeanVarianceNormalization", ROUNDS_BY_LAYOUT, shape=same, layout=AXES)
define("LRN", shape=same, routes=keeps_the_batch)

_LAYER_FACTS = {
    "shape": same,
    "routes": layer_routes,
    "equal_dims": _last_dims,
    "layout": Layout(fits=_leaves_its_block),
}
define("LayerNormalization", NORMALIZATION, BOUNDED, OPTIONAL_OUTPUTS, cannot_fail=_has_elements, **_LAYER_FACTS)
define("RMSNormalization", NORMALIZATION, BOUNDED, **_LAYER_FACTS)
define("GroupNormalization", NORMALIZATION, shape=same, routes=keeps_the_batch)
define("InstanceNormalization", NORMALIZATION, shape=same, routes=keeps_the_batch, equal_dims=_channels)
define("BatchNormalization", KEEPS_ELEMENTS, shape=same, routes=mixing(_batch_statistics), equal_dims=_channels)
