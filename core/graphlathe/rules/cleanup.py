"""Outputs that nothing reads."""

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.insertion import cleanup as rule


@rule("GRU", "LSTM", "LayerNormalization", "MaxPool", "RNN", "Unique")
def remove_unused_outputs(node: Node, build: Builder) -> list[Value] | None:
    """Optional outputs at the end that nothing reads are not computed"""
    count = max((index + 1 for index, value in enumerate(node.outputs) if value.users), default=0)
    if not 0 < count < len(node.outputs):
        return None
    if node.op == "MaxPool" and node.output.dtype not in dtypes.INTEGERS:
        return None  # without Indices, onnxruntime takes a kernel that treats NaN and -∞ differently
    shorter = Node(node.operator, node.inputs, node.attrs)
    shorter.outputs = [Value("", shorter) if value else ABSENT for value in node.outputs[:count]]
    return list(build.insert(shorter))
