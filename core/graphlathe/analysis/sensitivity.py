"""Where a rounding difference would be blown up, so that rounding rules stay away."""

from collections.abc import Iterator

import numpy as np

from graphlathe.ir import Graph, Model, Node, Value, dtypes
from graphlathe.ops import facts
from graphlathe.ops.parameters import scalar
from graphlathe.ops.traits import (
    COMPARISON,
    FORGETS_ZERO_SIGN,
    KEEPS_ELEMENTS,
    QUANTIZER,
    RANDOM,
    SHAPE_ONLY,
    STEP,
    TAKES_WEIGHTS,
    THRESHOLD,
)

QUANTIZED = 1
"""The value reaches a quantizer, where some element is sure to cross a step."""
ZERO_SIGN = 2
"""The sign of a zero in the value can reach a divisor."""
STEPPED = 4
"""The value reaches a Floor or the like through elementwise ops and movement alone."""
DECIDING = 8
"""The value reaches a step or a comparison, through anything but trained weights."""

_MOST_PLAIN_NUMBERS = 16
_INT8_ACTIVATIONS = 4


def forbids_rounding(value: Value, *, is_budgeted: bool = False) -> bool:
    """Whether a change in the value's last bit may well become a whole step.

    A step of a quantizer does no harm to a result that is judged by budgets.
    """
    flags = value.sensitivity & ~(QUANTIZED * is_budgeted)
    return bool(flags & (QUANTIZED | STEPPED) or (flags & DECIDING and value.is_counted))


def is_step(node: Node) -> bool:
    if node.op in ("Cast", "CastLike"):
        return node.output.dtype in dtypes.INTEGERS
    return node.op in STEP


def makes_counts(node: Node) -> bool:
    """Whether the node's floats come from integers, and so land exactly on steps all the time."""
    if node.bodies:
        return any(endpoint.value.is_counted for body in node.bodies for endpoint in body.outputs)
    for value in node.inputs:
        if value.dtype in dtypes.FLOATS and not value.is_counted and value.const is None:
            return False
    return node.op not in RANDOM and node.operator.schema is not None and not _has_trained_weights(node)


def _has_trained_weights(node: Node) -> bool:
    """A filter or a table that people write down has few distinct numbers. After any other, none lands on a step."""
    if node.op in TAKES_WEIGHTS and not node.operator.is_standard:
        return True
    for value in node.inputs if node.op in TAKES_WEIGHTS else ():
        if (tensor := value.const) and tensor.dtype in dtypes.FLOATS and tensor.size > _MOST_PLAIN_NUMBERS:
            width = dtypes.bits(tensor.dtype) // 8
            count = min(tensor.size, 4 * _MOST_PLAIN_NUMBERS)
            numbers = np.frombuffer(tensor.excerpt((tensor.size - count) // 2 * width, count * width), f"f{width}")
            if len(set(numbers[numbers != numbers.round()].tolist())) > _MOST_PLAIN_NUMBERS:
                return True
    return False


def mark_graph(graph: Graph, model: Model, marked: set[Graph] | None = None) -> None:
    """Set `sensitivity` on every value of a sorted graph, its bodies and the functions it calls."""
    marked = set() if marked is None else marked
    for value in graph.values():
        value.sensitivity = 0
    for endpoint in graph.endpoints:
        endpoint.value.sensitivity = graph.sensitivity
    for node in reversed(graph.nodes):
        if inner := node.bodies or ([callee] if (callee := model.callee(node)) else []):
            flags = mark_inner(node, list(inner), model, marked)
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


def mark_inner(node: Node, graphs: list[Graph], model: Model, marked: set[Graph]) -> int:
    """Mark a node's bodies or the function it calls, and return what they demand of its inputs."""
    flags = flags_of_outputs(node)
    for graph in graphs:
        wanted = flags if node.bodies else flags | graph.sensitivity
        if not node.bodies and graph in marked and wanted == graph.sensitivity:
            continue  # an earlier call has marked the function so
        marked.add(graph)
        while True:  # what a loop's body reads, its previous trip wrote
            graph.sensitivity = wanted
            mark_graph(graph, model, marked)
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
    if op in SHAPE_ONLY:
        return
    if op in QUANTIZER or node.attrs.get("accuracy_level") == _INT8_ACTIVATIONS:
        flags = QUANTIZED
    elif flags & ZERO_SIGN and (op in FORGETS_ZERO_SIGN or _adds_nonzero(node) or node.output.dtype in dtypes.INTEGERS):
        flags &= ~ZERO_SIGN
    if op not in KEEPS_ELEMENTS or op in COMPARISON:
        flags &= ~STEPPED
    if flags & DECIDING and _has_trained_weights(node):
        flags &= ~DECIDING
    if is_step(node):
        flags |= STEPPED | DECIDING
    elif op in THRESHOLD or (op == "Cast" and node.output.dtype == dtypes.BOOL):
        flags |= DECIDING
    for index, value in enumerate(node.inputs):
        demand = flags | ZERO_SIGN if _tells_zeros_apart(node, index) else flags
        if index in facts(node).rounded_inputs:
            demand |= STEPPED | DECIDING
        if value.dtype in dtypes.INTEGERS or value.dtype == dtypes.BOOL:
            demand &= ~(STEPPED | DECIDING)  # these do not round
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
    return index in facts(node).divisors or node.operator.schema is None
