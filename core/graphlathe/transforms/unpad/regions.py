"""Which nodes run on packed tokens: the dense layers, and what follows them for as long as it works token by token."""

from collections.abc import Container
from typing import NamedTuple

from graphlathe.analysis.axes import in_output, names_sizes, routes_of
from graphlathe.analysis.purity import is_pure
from graphlathe.ir import Model, Node, Shape, Value
from graphlathe.ops.traits import MOVEMENT, QUANTIZATION_MARK, TAKES_WEIGHTS, VIEW
from graphlathe.transforms.unpad.attention import ATTENTIONS

_INTEGER_PRODUCTS = ("MatMulInteger", "QLinearMatMul", "com.microsoft::MatMulIntegerToFloat")


class Packed(NamedTuple):
    slots: list[int]
    """The inputs that have a row for each token. All tokens share the others."""
    is_batch_first: bool


def packed_nodes(model: Model, mask: Value, of_mask: Container[Value]) -> dict[Node, Packed]:
    """A node that reads something `of_mask` stays as it is, since it may be what clears the padded rows."""
    packed: dict[Node, Packed] = {}

    def add(node: Node) -> None:
        is_free = is_pure(node, model) and not any(value in of_mask for value in node.inputs)
        if is_free and (found := _token_wise(node, mask)):
            packed[node] = found
            # Runtimes only find a quantized layer if nothing stands between it and its marks.
            for mark in (node.inputs[slot].made_by(*QUANTIZATION_MARK) for slot in found.slots):
                if mark and mark not in packed:
                    add(mark)

    for node in model.graph.nodes:
        if is_layer(node) or any(value.producer in packed for value in node.inputs):
            add(node)
    return packed


def is_layer(node: Node) -> bool:
    return (node.op in TAKES_WEIGHTS and node.op not in MOVEMENT) or node.op in _INTEGER_PRODUCTS


def holds_rows(value: Value, lead: Shape) -> bool:
    """Whether it has these two dims, and then a fixed shape for each token."""
    return value.dims[:2] == lead and all(isinstance(dim, int) and dim > 0 for dim in value.dims[2:])


def _token_wise(node: Node, mask: Value) -> Packed | None:
    lead = node.output.dims[:2]
    if lead not in (mask.dims, mask.dims[::-1]) or node.op in ATTENTIONS or node.bodies:
        return None

    read = [index for index, value in enumerate(node.outputs) if value.users]
    if not all(holds_rows(node.outputs[index], lead) for index in read):
        return None
    if node.op in VIEW:
        return Packed([0], lead == mask.dims) if holds_rows(node.inputs[0], lead) else None
    routes = routes_of(node)
    if not routes or names_sizes(node, (0, 1)) or any(in_output(routes, n, a) != a for n in read for a in (0, 1)):
        return None
    slots = []
    for slot, (value, route) in enumerate(zip(node.inputs, routes.operands, strict=False)):
        if holds_rows(value, lead) and tuple(route[:2]) == (0, 1):
            slots.append(slot)
        elif any(dim != 1 for dim, to in zip(value.dims, route, strict=False) if to in (0, 1)):
            return None
    return Packed(slots, lead == mask.dims) if slots else None
