"""The layers that int8 can take, and the encodings that each can have."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphlathe.ir import Array, Model, Node, Scratch, Tensor, dtypes
from graphlathe.ir.storage import transposed_matrix
from graphlathe.ops.parameters import axis_of

Kind = Literal["product", "conv", "table"]
FIRST_OPSET, PER_CHANNEL_OPSET = 11, 13
_SMALLEST_WEIGHT = 1 << 10
"""Below this, quantizing the activations takes longer than the integer kernel saves."""


@dataclass(frozen=True)
class Encoding:
    """One way to compute a layer in int8."""

    weight: Tensor
    scales: Array
    by_row: bool = False
    """Whether each row of the activations gets a scale of its own, which is slower and finer."""
    smoothing: Array | None = None
    """What each input channel is multiplied by. The weight is divided by it."""
    centre: Array | None = None
    """What is taken from each input channel first."""
    offset: Array | None = None
    """What that centre adds to the result."""

    def __str__(self) -> str:
        extras = {"row scales": self.by_row, "centred": self.centre is not None, "smoothed": self.smoothing is not None}
        return ", ".join(["int8", *filter(extras.__getitem__, extras)])


def layers_of(model: Model) -> list[Node]:
    """Every node with a float32 weight that int8 has a kernel for, in an order that reading the file again keeps."""
    nodes = (node for graph in model.graph.with_bodies() for node in graph.nodes)
    return [node for node in nodes if node.op in ("Conv", "Gather", "Gemm", "MatMul") and _has_weight(node)]


def _has_weight(node: Node) -> bool:
    weight = node.inputs[node.op != "Gather"]
    is_varying = not node.inputs[node.op == "Gather"].const
    return bool(weight.const) and weight.dtype == dtypes.FLOAT and is_varying and len(weight.dims) >= 2


def kind_of(node: Node) -> Kind:
    return "conv" if node.op == "Conv" else "table" if node.op == "Gather" else "product"


def weight_of(node: Node) -> Tensor:
    return node.inputs[node.op != "Gather"].tensor


def obstacle(node: Node) -> str | None:
    """Why the layer stays in float whatever the budget."""
    if node.op == "Conv":
        return "its bias is computed" if node.input(2) and not node.inputs[2].const else None
    if weight_of(node).size < _SMALLEST_WEIGHT:
        return "its weight is too small to gain from int8"
    if len(weight_of(node).shape) > 2 or (node.op == "Gather" and axis_of(node) != 0) or node.attr("transA"):
        return "onnxruntime has no integer kernel for this layout"
    return None


def rows_of(node: Node) -> Array:
    """The weight with one row for each output channel, in the order in which the kernel adds."""
    array = weight_of(node).array()
    if node.op == "Conv":
        return np.moveaxis(array, 1, -1).reshape(len(array), -1)
    if node.op == "Gather":
        return array
    return (array if node.attr("transB") else transposed_matrix(array)) * np.float32(
        node.attr("alpha") if node.op == "Gemm" else 1
    )


def stored(node: Node, integers: Array, scratch: Scratch) -> Tensor:
    """Such rows in the layout that the integer op takes."""
    if node.op == "Conv":
        filters, channels, *window = weight_of(node).shape
        integers = np.moveaxis(integers.reshape(filters, *window, channels), -1, 1)
    return Tensor.of(transposed_matrix(integers) if kind_of(node) == "product" else integers, scratch)
