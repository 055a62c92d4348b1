"""What a model makes of its mask, found by computing just that part of it on masks with each kind of padding.

Exporters spell a mask in too many ways to match them. Arrays here need only broadcast to their value's shape.
"""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from graphlathe.analysis.axes import view_groups
from graphlathe.analysis.purity import is_pure
from graphlathe.ir import Array, Dim, Model, Node, Tensor, Value, dtypes, order
from graphlathe.ir.dim import substitute, unknowns_in
from graphlathe.ops.parameters import axis_of, perm_of, scalar
from graphlathe.ops.traits import SHAPE_ONLY, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.transforms.unpad.attention import ATTENTIONS

HIDING_GAP = 1000
"""A key whose mask lies this far below another's gets a weight of exactly 0. BERT uses 10,000."""
_OTHER_SIZE = 3
_LONGEST_CHAIN = 12
_COUNTS_TOKENS = "com.microsoft::EmbedLayerNormalization"
_COPIES = ("Cast", "CastLike", "Dropout", "Identity")
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Max": np.maximum}
_ZERO, _NO = np.zeros((), np.float32), np.zeros((), bool)


class Place(NamedTuple):
    """An axis that counts through the rows or the positions, perhaps merged with others."""

    axis: int
    run: Dim = 1
    """How many neighbours on that axis belong to the same one."""


class Tokens(NamedTuple):
    """Where a value has the two axes of the mask."""

    row: Place | None
    """None in a batch of 1."""
    position: Place


class MaskValues:
    """The values that follow from the mask, from constants and from the sizes of the inputs."""

    def __init__(self, model: Model, mask: Value) -> None:
        self.mask, self.of_mask = mask, {mask}
        self.sizes = {atom for value in model.graph.inputs for dim in value.dims for atom in unknowns_in(dim)}
        self.counted: set[Value] = set()
        """Those whose elements inference knows in terms of the sizes."""
        self.known = {mask, *(value for value in model.graph.values() if value.const)}
        for node in model.graph.nodes:
            operands = [node.input(7)] if node.op == _COUNTS_TOKENS else [value for value in node.inputs if value]
            result = node.outputs[node.op == _COUNTS_TOKENS and len(node.outputs) > 1]
            if node.op in SHAPE_ONLY and result.items is not None:
                if all(self.sizes.issuperset(unknowns_in(dim)) for dim in result.items.flat):
                    self.counted.add(result)
                    self.known.add(result)
            elif result and self.known.issuperset(operands) and is_pure(node, model) and not node.bodies:
                self.known.add(result)
                if not self.of_mask.isdisjoint(operands):
                    self.of_mask.add(result)


class Probe:
    def __init__(self, values: MaskValues, mask: Array, packed: Container[Node], build: Builder) -> None:
        """Nothing is known of what the `packed` nodes give at padded tokens."""
        self._values, self._mask, self._packed, self._build = values, mask, packed, build
        pairs = zip(values.mask.dims, mask.shape, strict=True)
        self._sizes = {atom: size for dim, size in pairs for atom in unknowns_in(dim)}
        self._tensors: dict[Value, Tensor | None] = {
            values.mask: Tensor.of(mask.astype(dtypes.to_numpy(values.mask.dtype)))
        }

    def size(self, dim: Dim) -> int:
        return int(substitute(dim, lambda atom: self._sizes.get(atom, _OTHER_SIZE)))  # type: ignore[arg-type]

    def is_padding(self, tokens: Tokens, value: Value) -> Array:
        """For each element of a value."""

        def index(place: Place | None, count: int) -> Array:
            if place is None:
                return np.zeros((), np.int64)
            along = np.arange(self.size(value.dims[place.axis])) // self.size(place.run) % count
            return along.reshape(-1, *[1] * (len(value.dims) - 1 - place.axis))

        rows, length = self._mask.shape
        return np.asarray(self._mask[index(tokens.row, rows), index(tokens.position, length)] == 0)

    def exactly(self, value: Value) -> Array | None:
        """None if it depends on other inputs, or cannot be computed."""
        if value not in self._values.known:
            return None
        if value.producer and not value.const and value not in self._tensors:
            given = self._values.counted | self._tensors.keys()
            for node in order.dependencies_first([value.producer], given):
                for result in (each for each in node.outputs if each in self._values.known):
                    self._tensors[result] = self._computed(node, result)
        tensor = self._tensor(value)
        return tensor.array() if tensor else None

    def _tensor(self, value: Value) -> Tensor | None:
        if value in self._values.counted and value.items is not None:
            return Tensor.of(np.vectorize(self.size, [np.int64])(value.items))
        return value.const or self._tensors.get(value)

    def _computed(self, node: Node, result: Value) -> Tensor | None:
        if known := self._tensor(result):
            return known
        if node.op == _COUNTS_TOKENS:
            mask = self._tensor(node.input(7))
            return Tensor.of((mask.array() == 1).sum(-1, np.int32)) if mask else None
        tensors = [self._tensor(value) for value in node.inputs]
        is_ready = all(tensor or not value for tensor, value in zip(tensors, node.inputs, strict=True))
        return self._build.compute(node, tensors) if is_ready and len(node.outputs) == 1 else None

    def is_zero(self, value: Value, reach: int = _LONGEST_CHAIN) -> Array:
        """The elements that are 0 whatever the other inputs hold."""
        node = value.producer
        if value in self._values.known:
            is_cheap = value in self._values.of_mask or value.dims in ((), (1,))
            return _NO if not is_cheap or (exact := self.exactly(value)) is None else np.asarray(exact == 0)
        if node is None or node in self._packed or not reach or value is not node.output or value.shape is None:
            return _NO
        if node.op == "Softmax" and (axis := softmax_axis(node)) is not None:
            return _far_below(self._offsets(node.inputs[0]), axis - len(value.dims))
        if node.op in (*_COPIES, "Div", "Transpose", *VIEW):
            return self._moved(node, self.is_zero(node.inputs[0], reach - 1))
        if node.op not in ("Mul", "Where"):
            return _NO
        a, b = (self.is_zero(operand, reach - 1) for operand in node.inputs[-2:])
        condition = self.exactly(node.inputs[0]) if node.op == "Where" else None
        return np.asarray(a | b if node.op == "Mul" else a & b if condition is None else np.where(condition, a, b))

    def hidden_keys(self, node: Node) -> Array:
        """For a fused attention, as [batch, heads, queries, keys]."""
        slots, places = ATTENTIONS[node.op], np.arange(self._mask.shape[1])
        bias = node.input(slots.bias)
        allowed = self.exactly(bias) if bias.dtype == dtypes.BOOL else None
        offsets = self._offsets(bias) if allowed is None else np.where(allowed, 0, -np.inf)
        if offsets.ndim and offsets.shape[-1] not in (1, len(places)):
            return _NO
        padding = self.exactly(node.input(slots.padding)) if slots.padding else None
        if padding is not None and padding.shape == self._mask.shape[:1]:
            padding = places < padding[:, None]
        if padding is not None and padding.ndim in (2, 3) and padding.shape[-1] == len(places):
            fill = node.attr("mask_filter_value") or -10_000
            offsets = offsets + np.where(padding, 0, fill).reshape(len(padding), 1, -1, len(places))
        if node.attr(slots.causal):
            offsets = offsets + np.where(places <= places[:, None], 0, -np.inf)
        return _far_below(offsets, -1)

    def _offsets(self, scores: Value, reach: int = _LONGEST_CHAIN) -> Array:
        """What masks have added to scores. All that depends on other inputs counts as 0."""
        node = scores.producer
        if (exact := self.exactly(scores)) is not None:
            return exact.astype(np.float32)
        if node is None or node in self._packed or not reach or scores.shape is None:
            return _ZERO
        if node.op in (*_COPIES, "Transpose", *VIEW):
            return self._moved(node, self._offsets(node.inputs[0], reach - 1))
        if node.op == "Where" and (condition := self._choice(node.inputs[0], reach - 1)) is not None:
            return np.where(condition, *(self._offsets(operand, reach - 1) for operand in node.inputs[1:]))
        if node.op in _ARITHMETIC and len(node.inputs) == 2:
            return np.asarray(_ARITHMETIC[node.op](*(self._offsets(operand, reach - 1) for operand in node.inputs)))
        if node.op in ("Div", "Mul"):
            x, factor = node.inputs[:: -1 if node.op == "Mul" and node.inputs[0].const else 1]
            if factor.const and factor.const.size == 1:
                scale = np.float32(factor.const.array().item())
                return np.asarray(self._offsets(x, reach - 1) * (scale if node.op == "Mul" else 1 / scale))
        return _ZERO

    def _choice(self, condition: Value, reach: int) -> Array | None:
        """A test for a mask's own fill needs no other inputs, since no score comes near that."""
        test = condition.made_by("Equal") if condition not in self._values.known else None
        if test and (fill := scalar(test.inputs[1])) is not None and fill <= -HIDING_GAP:
            return np.asarray(self._offsets(test.inputs[0], reach) == fill)
        return self.exactly(condition)

    def _moved(self, node: Node, array: Array) -> Array:
        """Through a Transpose or a view, without spelling out the axes along which nothing varies."""
        before, after = node.inputs[0].dims, node.output.dims
        if not array.ndim or (node.op != "Transpose" and node.op not in VIEW):
            return array
        array = array.reshape((1,) * (len(before) - array.ndim) + array.shape)
        if node.op == "Transpose":
            return array.transpose(perm_of(node))
        wide: list[int] = []
        shape: list[int] = []
        for old, new in view_groups(before, after):
            varies = any(array.shape[axis] > 1 for axis in old)
            wide += (self.size(before[axis]) if varies else 1 for axis in old)
            shape += (self.size(after[axis]) if varies else 1 for axis in new)
        try:
            return np.broadcast_to(array, wide).reshape(shape)
        except ValueError:  # inference does not know these sizes
            return np.zeros((), array.dtype)


def softmax_axis(node: Node) -> int | None:
    """None where an old Softmax works on several axes."""
    axis = axis_of(node)
    return axis if node.operator.since >= 13 or axis == len(node.output.dims) - 1 else None


def _far_below(offsets: Array, axis: int) -> Array:
    if offsets.ndim < -axis:
        return _NO
    return np.asarray(offsets.max(axis, keepdims=True) - offsets >= HIDING_GAP)
