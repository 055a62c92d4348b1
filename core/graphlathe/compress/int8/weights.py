"""Finding every place where a model reads a weight."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from graphlathe.ir import Graph, Model, Node, Tensor, Value, dtypes
from graphlathe.ops.parameters import axis_of, einsum_labels, perm_of
from graphlathe.ops.traits import RECURRENT, SHAPE_ONLY, VIEW

Kind = Literal["product", "conv", "table", "quantizer", "other"]
REAL_TYPES = dtypes.FLOATS | {dtypes.BFLOAT16}
SMALLEST_WEIGHT = 1 << 10
"""Below this, the scales and the new nodes cost more than int8 saves."""
_CHANNEL_AXES = {
    "Conv": {1: 0},
    "ConvTranspose": {1: 1},
    "DeformConv": {1: 0},
    "MatMul": {0: -2, 1: -1},
    "QuantizeLinear": {0: 0},
    "com.microsoft::Attention": {1: 1},
    "com.microsoft::EmbedLayerNormalization": {2: 0, 3: 0, 4: 0},
    "com.microsoft::FusedConv": {1: 0},
    "com.microsoft::FusedMatMul": {0: -2, 1: -1},
}
"""For each input that may be a weight, the axis along which it has a slice for each channel of the result."""


@dataclass(frozen=True, eq=False)
class Use:
    """One input of a node that is a stored tensor, perhaps cast, transposed or reshaped on the way."""

    graph: Graph
    node: Node
    slot: int
    source: Value
    views: tuple[Node, ...]
    """The transposes and reshapes from the source to the input."""

    @property
    def operand(self) -> Value:
        return self.node.inputs[self.slot]

    @property
    def tensor(self) -> Tensor:
        stored = self.source.const or self.source.stored
        assert isinstance(stored, Tensor)
        return stored

    @property
    def data(self) -> Value:
        """What a product, a Conv or a table is applied to."""
        return self.node.inputs[1 - self.slot]

    @property
    def result(self) -> Value:
        return next(filter(None, self.node.outputs))

    @cached_property
    def axis(self) -> int | None:
        """That of the operand's channels, or None if this op is not known to take a weight here."""
        rank, axis = self.operand.rank or 0, _channel_axis(self.node, self.slot)
        return None if axis is None or rank < 2 else axis % rank

    @property
    def source_axis(self) -> int:
        """The same axis in the source. Past a reshape, it is a guess that only costs accuracy if it is wrong."""
        axis = self.axis or 0
        for view in reversed(self.views):
            before, size = view.inputs[0].dims, view.output.dims[axis]
            perm = perm_of(view) if view.op == "Transpose" else None
            axis = perm[axis] if perm else before.index(size) if size in before else 0
        return axis

    @property
    def is_plain(self) -> bool:
        """Whether the operand has the source's layout, or is the transpose of a matrix."""
        return all(view.op == "Transpose" and len(self.tensor.shape) == 2 for view in self.views)

    @cached_property
    def kind(self) -> Kind:
        node = self.node
        if node.op == "QuantizeLinear":
            return "quantizer"
        if self.axis is None or not self.is_plain:
            return "other"
        if node.op == "Gather":
            return "table" if self.operand.rank == 2 and self.axis == 0 else "other"
        if self.slot != 1 or self.data.const:
            return "other"
        if node.op in ("Gemm", "MatMul") and self.operand.rank == 2 and not node.attr("transA"):
            return "product"
        is_conv = node.op == "Conv" or (node.op == "ConvTranspose" and node.attr("group") == 1)
        return "conv" if is_conv else "other"


def uses_of(model: Model) -> list[Use]:
    """In an order that a copy of the model keeps."""
    graphs, uses = list(model.graphs()), list[Use]()
    callers = [node for graph in graphs for node in graph.nodes if node.bodies]
    outer = {
        i: o for node in callers for body in node.bodies for i, o in zip(body.captures, node.captured, strict=True)
    }
    for graph in graphs:
        for node in (*graph.nodes, *graph.endpoints):
            if not (_passes_weight_on(node) or node.op in SHAPE_ONLY):
                uses += _uses_by(node, graph, outer)
    return uses


def _uses_by(node: Node, graph: Graph, outer: Mapping[Value, Value]) -> Iterator[Use]:
    for slot, value in enumerate(node.operands):
        views = []
        while value in outer or (not value.const and value.producer and _passes_weight_on(value.producer)):
            if value not in outer and value.maker.op not in ("Cast", "Identity"):
                views.append(value.maker)
            value = outer.get(value) or value.maker.inputs[0]
        if isinstance(value.const or value.stored, Tensor):
            use = Use(graph, node, slot, value, tuple(reversed(views)))
            is_float = value.dtype in REAL_TYPES
            if (is_float and use.axis is not None and use.tensor.size and value.dims) or _looks_like_weight(use.tensor):
                yield use


def _passes_weight_on(node: Node) -> bool:
    if node.op == "Cast":
        return node.output.dtype in REAL_TYPES
    is_view = node.op in ("Identity", "Transpose") or node.op in VIEW
    return is_view and node.output.shape is not None and all(value.const for value in node.inputs[1:])


def _looks_like_weight(tensor: Tensor) -> bool:
    """A large matrix of floats or of small numbers, as opposed to a bias, a mask or indices."""
    is_matrix = tensor.size >= SMALLEST_WEIGHT and math.prod(tensor.shape) > max(tensor.shape)
    is_small = tensor.dtype not in (dtypes.BOOL, dtypes.STRING) and dtypes.bits(tensor.dtype) <= 8
    return is_matrix and (tensor.dtype in REAL_TYPES or is_small)


def _channel_axis(node: Node, slot: int) -> int | None:
    if node.op in ("Gemm", "com.microsoft::FusedGemm"):
        return {0: int(bool(node.attr("transA"))), 1: int(not node.attr("transB"))}.get(slot)
    if node.op == "Gather":
        return axis_of(node) if slot == 0 else None
    if node.op in RECURRENT:
        return 1 if slot in (1, 2) else None
    if node.op == "Einsum" and (labels := einsum_labels(node)):
        kept = [axis for axis, label in enumerate(labels[0][slot]) if label in labels[1]]
        return kept[-1] if kept else 0
    return _CHANNEL_AXES.get(node.op, {}).get(slot)
