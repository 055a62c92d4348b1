"""The insert-time optimizer: what the builder does to every node, at level 1 and above."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from graphlathe.analysis.evaluate import evaluate
from graphlathe.analysis.purity import is_pure
from graphlathe.ir import Node, Tensor, Value, dtypes
from graphlathe.ops.parameters import fill_value, static_shape
from graphlathe.ops.traits import QUANTIZATION_MARK, SIZED_BY_DATA, TAKES_WEIGHTS
from graphlathe.rewrite.emitter import Emitter
from graphlathe.rewrite.entry import Entry

LIFT = Entry("lift_constants", "cleanup", "A Constant node becomes an initializer", "rule")
MERGE_BROADCASTS = Entry("merge_broadcasts", "cleanup", "Expand(Expand(x, s), t) = Expand(x, broadcast(s, t))", "rule")
SWAP_CAST = Entry("swap_cast_and_broadcast", "cleanup", "Cast(Expand(x, s)) = Expand(Cast(x), s)", "rule")
FOLD = Entry(
    "fold_constants", "cleanup", "f(constants) is a constant, if it is small or does not grow the model", "rule"
)

_SPARE_BYTES, _SPARE_SHARE = 48 << 10, 0.0075
_NODE_BYTES = 64
"""Roughly what a node takes in the file, and so what folding it may always spend."""


def _inner_broadcast(node: Node) -> Node | None:
    """The broadcast that feeds a node, if doing it later makes no second large tensor at run time."""
    x = node.inputs[0]
    inner = x.made_by("Expand", "ConstantOfShape")
    return inner if inner and (len(x.users) == 1 or all(value.const for value in inner.inputs)) else None


def _rebroadcast(inner: Node, build: Emitter, x: Value, target: Value) -> Value:
    """`inner` again, for other data and another target."""
    if inner.op == "ConstantOfShape" and x.const and x.dtype in dtypes.NATIVE:
        return build.op("ConstantOfShape", target, value=x.const.reshaped((1,)))
    return build.op("Expand", x, target)


def _broadcast_data(inner: Node, build: Emitter) -> Value:
    return inner.inputs[0] if inner.op == "Expand" else build.const(Tensor.of(fill_value(inner)))


def merge_broadcasts(node: Node, build: Emitter) -> Value | None:
    inner, target, shape = _inner_broadcast(node), node.inputs[1], node.output.shape
    if inner is None or any(value.rank not in (None, 1) for value in (inner.inputs[-1], target)):
        return None
    first, second = inner.inputs[-1].items, target.items
    if (sizes := static_shape(node.output)) is not None:
        target = build.const(sizes)
    elif (earlier := inner.inputs[-1].const) and (later := target.const):
        try:
            target = build.const(np.broadcast_shapes(earlier.array().tolist(), later.array().tolist()))
        except ValueError:
            return None  # its branch may never run
    elif first is not None and tuple(first.flat) == shape:
        return node.inputs[0]
    elif inner.inputs[-1] is not target and (second is None or tuple(second.flat) != shape):
        return None
    return _rebroadcast(inner, build, _broadcast_data(inner, build), target)


def swap_cast_and_broadcast(node: Node, build: Emitter) -> Value | None:
    inner = _inner_broadcast(node)
    if inner is None or not build.can("Expand", node.output.dtype):
        return None
    return _rebroadcast(inner, build, build.like(node, _broadcast_data(inner, build)), inner.inputs[-1])


def lift_constants(node: Node, build: Emitter) -> Value | None:
    return build.const(node.output.const) if node.output.const else None


AFTER_INSERTION: dict[str, list[tuple[Entry, Callable[[Node, Emitter], Value | None]]]] = {
    "Constant": [(LIFT, lift_constants)],
    "Expand": [(MERGE_BROADCASTS, merge_broadcasts)],
    "Cast": [(SWAP_CAST, swap_cast_and_broadcast)],
}


def fold(node: Node, build: Emitter, knows_readers: bool) -> list[Value] | None:
    if not _is_foldable(node, build):
        return None
    limit = build.fold_limit
    size = _result_size(node)
    if size is None:
        is_bounded = node.op in SIZED_BY_DATA and all(v.const.size < limit for v in node.inputs if v.const)
        if not is_bounded or (node.op == "Range" and not _is_short_range(node, limit)):
            return None
    elif size[0] >= limit and size[1] > _NODE_BYTES and not (knows_readers and _pays_for_itself(node, build)):
        return None
    tensors = evaluate(node, build.context.scratch)
    if tensors is None or (size is None and sum(tensor.size for tensor in tensors) >= limit):
        return None
    results = iter(tensors)
    return [build.const(next(results)) if value else value for value in node.outputs]


def _is_foldable(node: Node, build: Emitter) -> bool:
    for value in node.inputs:
        if value.const is None and value:
            return False
    if not node.inputs or node.is_broken or node.op in QUANTIZATION_MARK or node.bodies:
        return False
    is_typed = node.operator.schema and any(node.outputs) and all(value.dtype for value in node.outputs if value)
    return bool(is_typed) and is_pure(node, build.context.model)


def _is_short_range(node: Node, limit: int) -> bool:
    start, end, step = (float(value.const.array().sum()) for value in node.inputs if value.const)
    return abs(end - start) < abs(step) * limit


def _result_size(node: Node) -> tuple[int, int] | None:
    """The elements and the bytes in the node's results, estimated without computing them."""
    elements = size = 0
    for value in filter(None, node.outputs):
        if (shape := static_shape(value)) is None:
            return None
        count = math.prod(shape)
        elements += count
        if value.dtype == dtypes.STRING:
            texts = [text for v in node.inputs if v.const and isinstance(v.const.data, list) for text in v.const.data]
            size += count * (2 + max(map(len, texts), default=_NODE_BYTES))
        else:
            size += dtypes.byte_size(value.dtype, count)
    return elements, size


def freed_bytes(values: Iterable[Value], readers: Iterable[Node]) -> int:
    """The bytes of those constants that nothing but `readers` needs."""
    readers = set(readers)
    return sum(
        value.const.varints.length if value.const.varints else value.const.nbytes
        for value in set(values)
        if value.const and not value.shared and len(value.users) <= len(readers) and readers.issuperset(value.users)
    )


def _pays_for_itself(node: Node, build: Emitter) -> bool:
    """Whether folding the node, alone or with all other readers of its largest input, frees as much as it makes."""
    largest = max(node.inputs, key=lambda value: value.const.nbytes if value.const else 0)
    for group in ([node], list(largest.users)):
        sizes = [_result_size(member) if _is_foldable(member, build) else None for member in group]
        made = sum(size[1] if size else math.inf for size in sizes)
        if made <= freed_bytes((value for member in group for value in member.inputs), group) + _NODE_BYTES:
            return True
    return node.op in TAKES_WEIGHTS and build.graph is build.context.model.graph and _all_products_fit(build)


def _all_products_fit(build: Emitter) -> bool:
    """A product of constants is worth some room, if all of them together keep the file within its 1% or 64 KB."""
    if build.products_fit is None:
        products = (node for node in build.graph.nodes if node.op in TAKES_WEIGHTS and _is_foldable(node, build))
        made = sum(size[1] if (size := _result_size(node)) else math.inf for node in products)
        stored = sum(value.const.nbytes for value in build.graph.initializers if value.const)
        build.products_fit = build.fold_limit > 0 and made <= max(_SPARE_BYTES, stored * _SPARE_SHARE)
    return build.products_fit
