"""The mask of a fused attention. Its fill may be far outside float16, but any very low number masks as well."""

import numpy as np

from graphlathe.ir import Graph, Node, Tensor, Value, dtypes, find_operator
from graphlathe.ir.graph import ABSENT

_FLOOR = np.float32(-(2**14))
"""A score can be added to it without overflow, so a row that is wholly masked does not become NaN."""
_LOWEST = np.finfo(np.float32).min
"""onnxruntime's standard Attention takes it for -∞."""
_FIRST_BROADCASTING_MAX = 8


def mask_of(node: Node, graph: Graph) -> Value:
    """The float32 mask that `bounded` can make fit, if the node has one."""
    mask = node.operand("attn_mask") or node.operand("attention_bias")
    is_only_a_mask = mask.dtype == dtypes.FLOAT and node.inputs.count(mask) == 1
    return mask if is_only_a_mask and graph.opset >= _FIRST_BROADCASTING_MAX else ABSENT


def bounded(mask: Value, reader: Node, graph: Graph) -> Value:
    """The standard op gives zeros for a row of -∞, so that stays. For onnxruntime's own ops it would give NaN."""
    keeps_infinity = reader.operator.is_standard

    def const(numbers: object) -> Value:
        value = Value().hold(Tensor.of(np.asarray(numbers, np.float32)))
        graph.initializers[value] = None
        return value

    def op(name: str, *inputs: Value, dtype: int = dtypes.FLOAT) -> Value:
        node = Node(find_operator("", name, graph.opset), inputs, {})
        node.outputs, node.position = [Value("", node)], reader.position
        node.output.dtype, node.output.shape = dtype, mask.shape
        graph.nodes[node] = None
        return node.output

    if mask.const:
        numbers = mask.const.array()
        raised = np.where((numbers <= _LOWEST) & keeps_infinity, -np.inf, np.maximum(numbers, _FLOOR))
        return mask if np.array_equal(raised, numbers) else const(raised)
    finite = op("Max", mask, const(_FLOOR))
    if not keeps_infinity:
        return finite
    return op("Where", op("LessOrEqual", mask, const(_LOWEST), dtype=dtypes.BOOL), mask, finite)
