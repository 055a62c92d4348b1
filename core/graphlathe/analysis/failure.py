"""Which nodes cannot fail, and so may run where they did not before."""

from graphlathe.ir import Node, dtypes
from graphlathe.ops import facts
from graphlathe.ops.traits import SHAPE_ONLY, UNARY


def cannot_fail(node: Node) -> bool:
    """Whether the node runs at every size and on any data. Where that is not proven, the answer is no."""
    if node.op in SHAPE_ONLY or (node.op in UNARY and node.inputs[0].dtype in dtypes.NATIVE):
        return True
    proof, result = facts(node).cannot_fail, node.output.shape
    shapes = [value.shape for value in node.inputs if value and value.shape is not None]
    if proof is None or result is None or len(shapes) < sum(map(bool, node.inputs)):
        return False
    return node.inputs[0].dtype != dtypes.STRING and proof(node, result, shapes)
