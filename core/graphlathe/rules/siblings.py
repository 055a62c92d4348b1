"""Parallel branches that one wider op can do: first the MatMuls, then what follows them, op by op."""

import itertools
from collections.abc import Sequence

import numpy as np

from graphlathe.analysis.sensitivity import forbids_rounding
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import orders, same_shape
from graphlathe.matching.views import can_reshape, inverse, reshaped, transposed
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_LARGEST_MERGED_BYTES = 1 << 26
_MOST_SIBLINGS = 64
"""Every MatMul looks at its siblings, so more are merged in several groups."""


def _projections(node: Node, build: Builder) -> list[Node]:
    """The MatMuls of this node's input by a matrix of their own, if it is one of them."""
    x = node.inputs[0]
    if x.rank is None or x.const or len(x.users) < 2:
        return []
    group = [
        user
        for user in dict.fromkeys([*itertools.islice(x.users, _MOST_SIBLINGS - 1), node])
        if user.op == "MatMul"
        and user.inputs[0] is x
        and user.inputs[1].rank == 2
        and may_rewrite(build, user.inputs[1], [user])
        and user.output.users
        and not forbids_rounding(user.output)
    ]
    size = sum(user.inputs[1].const.nbytes for user in group if user.inputs[1].const)
    return sorted(group, key=lambda user: user.position) if node in group and size <= _LARGEST_MERGED_BYTES else []


def _merge(node: Node, group: list[Node], build: Builder) -> Value:
    weights = [user.inputs[1].const.array() for user in group if user.inputs[1].const]
    product = build.op("MatMul", node.inputs[0], np.concatenate(weights, 1))
    parts = _split(build, product, (product.rank or 0) - 1, [weight.shape[1] for weight in weights])
    build.also_replaced |= {user.output: part for user, part in zip(group, parts, strict=True)}
    return parts[group.index(node)]


def _split(build: Builder, x: Value, axis: int, sizes: list[int]) -> Sequence[Value]:
    return build.multi("Split", len(sizes), x, axis=axis, split=sizes)


def _bias_of(value: Value) -> tuple[Node, Value] | None:
    adder = value.only_user("Add")
    for x, bias in orders(adder) if adder and same_shape(value, adder.output) else ():
        if (
            adder
            and x is value
            and bias.const
            and value.shape
            and bias.const.size == (bias.const.shape or (0,))[-1] == value.shape[-1]
        ):
            return adder, bias
    return None


@rule("MatMul", exact=False)
def merge_projections(node: Node, build: Builder) -> Value | None:
    """x @ q, x @ k, x @ v = Split(x @ [q k v]), if that saves a node"""
    group = _projections(node, build)
    saves = len(group) > 2 or (len(group) == 2 and all(_bias_of(user.output) for user in group))
    require(saves, "too few siblings can be merged to save a node")
    return _merge(node, group, build) if build.can("Split", node.output.dtype) else None


@rule("MatMul", exact=False, default=False)
def merge_projection_pairs(node: Node, build: Builder) -> Value | None:
    """x @ gate, x @ up = Split(x @ [gate up]), which takes as many nodes and adds a copy"""
    group = _projections(node, build)
    return _merge(node, group, build) if len(group) == 2 and build.can("Split", node.output.dtype) else None


def _sizes(node: Node) -> tuple[int, list[int]] | None:
    axis = axis_of(node)
    sizes = [value.shape[axis] for value in node.outputs if value.shape and axis is not None]
    numbers = [size for size in sizes if isinstance(size, int)]
    return (axis, numbers) if axis is not None and len(numbers) == len(node.outputs) > 1 else None


def _hand_over(build: Builder, readers: Sequence[Node | None], parts: Sequence[Value]) -> list[Value]:
    """Replace each part's old reader by the new part. Only parts without such a reader are still read themselves."""
    pairs = list(zip(readers, parts, strict=True))
    build.also_replaced |= {reader.output: part for reader, part in pairs if reader}
    return [ABSENT if reader else part for reader, part in pairs]


@rule("Split")
def add_biases_before_split(node: Node, build: Builder) -> list[Value] | None:
    """a + p, b + q = Split(x + [p q]), for a, b = Split(x)"""
    x, layout, found = node.inputs[0], _sizes(node), [_bias_of(value) for value in node.outputs]
    if layout is None or layout[0] + 1 != x.rank or sum(map(bool, found)) < 2 or x.dtype not in dtypes.FLOATS:
        raise Mismatch("it does not cut the last axis into floats of which two get a bias")
    biases = [
        # -0.0 is what leaves every number as it is.
        pair[1].const.array().reshape(-1) if pair and pair[1].const else np.full(size, -0.0, dtypes.to_numpy(x.dtype))
        for pair, size in zip(found, layout[1], strict=True)
    ]
    parts = _split(build, build.op("Add", x, np.concatenate(biases)), *layout)
    return _hand_over(build, [pair and pair[0] for pair in found], parts)


@rule("Split")
def reshape_before_split(node: Node, build: Builder) -> list[Value] | None:
    """Reshape(a), Reshape(b) = Split(Reshape(x)), for a, b = Split(x), if the split axis becomes heads of one size"""
    x, layout = node.inputs[0], _sizes(node)
    readers = [user for value in node.outputs if (user := value.only_user("Reshape")) and user.inputs[0] is value]
    shapes = [user.output.shape for user in readers if user.output.shape]
    if layout is None or x.shape is None or len(shapes) != len(node.outputs) or layout[0] + 1 != x.rank:
        return None
    axis = layout[0]
    if any(len(shape) != axis + 2 or shape[:axis] != x.shape[:axis] or shape[-1] != shapes[0][-1] for shape in shapes):
        raise Mismatch("the parts do not become heads of one size")
    heads = [shape[axis] for shape in shapes if isinstance(shape[axis], int)]
    whole = (*x.shape[:axis], sum(heads), shapes[0][-1])
    if len(heads) != len(shapes) or not can_reshape(x.shape, whole) or not (new := reshaped(build, x, whole)):
        return None
    return _hand_over(build, readers, _split(build, new, axis, [n for n in heads if isinstance(n, int)]))


@rule("Split")
def transpose_before_split(node: Node, build: Builder) -> list[Value] | None:
    """Transpose(a), Transpose(b) = Split(Transpose(x)), for a, b = Split(x), if most have one permutation"""
    layout, readers = _sizes(node), [user for value in node.outputs if (user := value.only_user("Transpose"))]
    perms = [perm for user in readers if (perm := perm_of(user))]
    if layout is None or len(perms) != len(node.outputs) or perms.count(common := max(perms, key=perms.count)) < 2:
        raise Mismatch("not all parts are transposed, or no two alike")
    parts = _split(build, transposed(build, node.inputs[0], common), common.index(layout[0]), layout[1])
    back = inverse(common)
    results = [transposed(build, part, [back[axis] for axis in perm]) for part, perm in zip(parts, perms, strict=True)]
    return _hand_over(build, readers, results)
