"""Where a rounding difference would be blown up, so that rounding rules stay away."""

from collections.abc import Iterator

from graphlathe.analysis.op_kinds import COMPARISONS
from graphlathe.analysis.parameters import scalar
from graphlathe.ir import Graph, Model, Node, Value, dtypes

QUANTIZED = 1
"""The value reaches a quantizer, where some element is sure to cross a step."""
ZERO_SIGN = 2
"""The sign of a zero in the value can reach a divisor."""

_QUANTIZERS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear"})
_FORGET_ZERO_SIGN = COMPARISONS | {"Abs", "ArgMax", "ArgMin", "Cos", "Exp", "Log", "Sigmoid", "Softmax", "Softplus"}


def mark_graph(graph: Graph, model: Model) -> None:
    """Set `sensitivity` on every value of a sorted graph, its bodies and the functions it calls."""
    for value in graph.values():
        value.sensitivity = 0
    for endpoint in graph.endpoints:
        endpoint.value.sensitivity = graph.sensitivity
    for node in reversed(graph.nodes):
        if inner := node.bodies or ([callee] if (callee := model.callee(node)) else []):
            flags = mark_inner(node, list(inner), model)
            for value in filter(None, node.inputs):
                value.sensitivity |= flags
        else:
            for value, flags in _demands(node):
                value.sensitivity |= flags


def spread(value: Value, flags: int) -> None:
    """Mark a value that has gained sensitive readers, and what it is computed from."""
    pending = [(value, flags)]
    while pending:
        value, flags = pending.pop()
        if flags & ~value.sensitivity:
            value.sensitivity |= flags
            if value.producer:
                pending += _demands(value.producer)


def flags_of_outputs(node: Node) -> int:
    flags = 0
    for value in node.outputs:
        flags |= value.sensitivity
    return flags


def mark_inner(node: Node, graphs: list[Graph], model: Model) -> int:
    """Mark a node's bodies or the function it calls, and return what they demand of its inputs."""
    flags = flags_of_outputs(node)
    for graph in graphs:
        wanted = flags if node.bodies else flags | graph.sensitivity
        while True:  # what a loop's body reads, its previous trip wrote
            graph.sensitivity = wanted
            mark_graph(graph, model)
            for value in graph.inputs if node.bodies else ():
                wanted |= value.sensitivity
            if wanted == graph.sensitivity:
                break
    for graph in graphs:
        for value in (*graph.inputs, *graph.captures):
            flags |= value.sensitivity
    return flags


def _demands(node: Node) -> Iterator[tuple[Value, int]]:
    op, flags = node.op, flags_of_outputs(node)
    if op in ("Shape", "Size"):
        return
    if op in _QUANTIZERS:
        flags = QUANTIZED
    elif flags & ZERO_SIGN and (op in _FORGET_ZERO_SIGN or _adds_nonzero(node) or node.output.dtype in dtypes.INTEGERS):
        flags &= ~ZERO_SIGN
    for index, value in enumerate(node.inputs):
        demand = flags | ZERO_SIGN if _tells_zeros_apart(node, index) else flags
        if demand and value:
            yield value, demand


def _adds_nonzero(node: Node) -> bool:
    return node.op in ("Add", "Sub") and any(map(scalar, node.inputs))


def _tells_zeros_apart(node: Node, index: int) -> bool:
    op = node.op
    if op == "Pow":
        return index == 0 and (scalar(node.inputs[1]) or -1) < 0
    if op == "Cast":
        return node.output.dtype == dtypes.STRING
    return (op == "Div" and index == 1) or op in ("Reciprocal", "BitCast") or node.operator.schema is None
