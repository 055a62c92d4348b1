"""The intermediate representation: SSA graphs with use lists, lazy tensors and symbolic dims."""

from graphlathe.ir.dim import Dim, Shape
from graphlathe.ir.graph import Endpoint, Graph, Model, Node, Value
from graphlathe.ir.operators import Operator, find_operator
from graphlathe.ir.storage import Array, Scratch, Span
from graphlathe.ir.tensor import Tensor

__all__ = [
    "Array",
    "Dim",
    "Endpoint",
    "Graph",
    "Model",
    "Node",
    "Operator",
    "Scratch",
    "Shape",
    "Span",
    "Tensor",
    "Value",
    "find_operator",
]
