"""The layers that int4 can take, gathered by the weight that they read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from graphlathe.ir import Array, Model, Node, Tensor, Value, dtypes
from graphlathe.ir.storage import transposed_matrix
from graphlathe.ops.parameters import axis_of
from graphlathe.ops.traits import SHAPE_ONLY

_SMALLEST_WEIGHT, _FEWEST_CHANNELS = 1 << 10, 16
_ROWS_AT_ONCE = 1024
_TIE_TOLERANCE = 2e-3
"""Two copies may each have been rounded to float16. That is still less than 8 bits lose."""


@dataclass(frozen=True)
class Matrix:
    """A weight as a product takes it: a row for each input channel. A table has a column for each entry."""

    tensor: Tensor
    is_transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape[:: -1 if self.is_transposed else 1]

    def read(self) -> Array:
        array = self.tensor.array()
        return (transposed_matrix(array) if self.is_transposed else array).astype(np.float32, copy=False)

    def entries(self) -> Array:
        """The transpose, which is not copied."""
        return self.tensor.array() if self.is_transposed else self.tensor.array().T


@dataclass(frozen=True)
class Layer:
    node: Node
    matrix: Matrix

    @property
    def is_lookup(self) -> bool:
        return self.node.op == "Gather"

    @property
    def x(self) -> Value:
        return self.node.inputs[self.is_lookup]


@dataclass
class Weight:
    """What is stored once."""

    matrix: Matrix
    layers: dict[int, Layer] = field(default_factory=dict)
    """By their places in `layers_of`."""
    gains: dict[Matrix, Array] = field(default_factory=dict)
    """The tables that are tied to it, each with the factors by which its channels differ."""
    reason: str | None = None
    """Why it stays in float whatever the budget."""


def layers_of(model: Model) -> list[Layer]:
    """In an order that a copy of the model keeps."""
    nodes = (node for graph in model.graph.with_bodies() for node in graph.nodes)
    return [
        Layer(node, matrix) for node in nodes if node.op in ("Gather", "Gemm", "MatMul") and (matrix := _matrix(node))
    ]


def _matrix(node: Node) -> Matrix | None:
    is_lookup = node.op == "Gather"
    value, is_transposed = node.inputs[not is_lookup], is_lookup or bool(node.attr("transB"))
    if node.inputs[is_lookup].const or value.rank != 2 or value.dtype not in (dtypes.FLOAT, dtypes.FLOAT16):
        return None
    while maker := value.made_by("Cast", "Transpose"):
        is_transposed ^= maker.op == "Transpose" and maker.ints("perm") != [0, 1]
        value = maker.inputs[0]
    return Matrix(value.const, is_transposed) if value.const and value.dtype in dtypes.FLOATS else None


def weights_of(model: Model, is_kept: Callable[[Node], bool]) -> list[Weight]:
    layers, found = layers_of(model), dict[Matrix, Weight]()
    for index, layer in enumerate(layers):
        found.setdefault(layer.matrix, Weight(layer.matrix)).layers[index] = layer
    read_otherwise = _read_otherwise(model, {layer.node for layer in layers})
    for weight in found.values():
        reasons = (
            "keep_precision names it" if is_kept(each.node) else _obstacle(each) for each in weight.layers.values()
        )
        weight.reason = next(filter(None, reasons), None)
        if not weight.reason and weight.matrix.tensor in read_otherwise:
            weight.reason = "another node needs its weight in float"
    free = [weight for weight in found.values() if not weight.reason]
    tables = [weight for weight in free if all(layer.is_lookup for layer in weight.layers.values())]
    heads = [weight for weight in free if not any(layer.is_lookup for layer in weight.layers.values())]
    for table in tables:
        for head in (head for head in heads if head.matrix.shape == table.matrix.shape):
            if (gain := _gain_between(head.matrix, table.matrix)) is not None:
                head.layers |= found.pop(table.matrix).layers
                head.gains[table.matrix] = gain
                break
    return list(found.values())


def _obstacle(layer: Layer) -> str | None:
    node = layer.node
    if layer.matrix.tensor.size < _SMALLEST_WEIGHT or layer.matrix.shape[0] < _FEWEST_CHANNELS:
        return "its weight is too small to gain from blocks"
    if (layer.is_lookup and axis_of(node) != 0) or node.attr("transA"):
        return "there is no kernel for blocks in this layout"
    return None


def _read_otherwise(model: Model, layers: set[Node]) -> set[Tensor]:
    def is_read(value: Value) -> bool:
        for user in value.users:
            if user.op in ("Cast", "Transpose"):
                if is_read(user.output):
                    return True
            elif not (user in layers or user.op in SHAPE_ONLY or value in user.captured):
                return True
        return False

    values = (value for graph in model.graph.with_bodies() for value in graph.values())
    return {value.const for value in values if value.const and value.rank == 2 and is_read(value)}


def _gain_between(head: Matrix, table: Matrix) -> Array | None:
    """Exporters write a tied table twice. A scale next to either copy may have been folded into it since."""
    given, wanted = head.entries(), table.entries()
    a, b = (entries[:_ROWS_AT_ONCE].astype(np.float64) for entries in (given, wanted))
    with np.errstate(all="ignore"):
        gain = ((a * b).sum(0) / np.square(a).sum(0)).astype(np.float32)
        gain[np.abs(gain - 1) < 1e-6] = 1
        for start in range(0, len(given), _ROWS_AT_ONCE):
            x, y = (entries[start : start + _ROWS_AT_ONCE].astype(np.float32) for entries in (given, wanted))
            if not (np.abs(x * gain - y).max(1) <= _TIE_TOLERANCE * np.abs(y).max(1)).all():
                return None
    return np.asarray(gain)
