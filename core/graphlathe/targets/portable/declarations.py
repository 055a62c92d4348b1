"""Declaring shapes so that onnxruntime's own optimizer makes no slower graph of them."""

from graphlathe.ir import Graph, Value
from graphlathe.ir.declarations import declared_shape


def residual_operands(graph: Graph) -> set[Value]:
    operands = set()
    for node in graph.nodes:
        if node.op in ("LayerNormalization", "ReduceMean") and (add := node.inputs[0].made_by("Add")):
            branch = max(add.inputs, key=lambda value: value.producer.position if value.producer else -1)
            names = (
                [dim for dim in declared_shape(branch.declared.type) or () if isinstance(dim, str)]
                if branch.declared
                else []
            )
            is_residual = branch.rank == 3 and add.inputs[0].shape == add.inputs[1].shape
            if is_residual and all(name.startswith("(") for name in names):
                operands.add(branch)
    return operands
