"""A batch that the inputs declare as dynamic, though the exporter has baked one size into a Reshape."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from graphlathe.ir import Model, Node
from graphlathe.ir.declarations import dim_name
from graphlathe.ir.dim import Poly, divide_exactly, product, unknowns_in
from graphlathe.ops.parameters import vector
from graphlathe.transforms.shapes.probing import first_failure

_ANY_LENGTH = 64


class Baked(NamedTuple):
    size: int
    axes: dict[str, int]
    """The axis that has the batch, for each input that does."""
    nodes: list[Node]


def baked_batches(model: Model) -> list[Baked]:
    """For an inferred model. A batch is the first dim of an input."""
    inputs = [value for value in model.graph.inputs if value.stored is None]
    batches = {value.dims[0]: None for value in inputs if len(value.dims) > 1}
    reshapes, found = defaultdict[Hashable, dict[Node, None]](dict), []
    for node in (node for node in model.graph.nodes if node.op == "Reshape" and node.output.shape):
        for unknown in unknowns_in(product(node.inputs[0].dims)):
            reshapes[unknown][node] = None
    for batch in (dim for dim in batches if isinstance(dim, Poly)):
        sure, likely = defaultdict[int, list[Node]](list), defaultdict[int, list[Node]](list)
        for node in {node: None for unknown in unknowns_in(batch) for node in reshapes[unknown]}:
            before, after = product(node.inputs[0].dims), product(node.output.dims)
            first = (vector(node.inputs[1]) or [0])[0]
            if isinstance(size := divide_exactly(after * batch, before), int) and size > 0:
                sure[size].append(node)
            elif node.inputs[0].dims[0] == batch and isinstance(first, int) and first > 0:
                likely[first].append(node)  # a -1 takes up the other rows, which only a later node may mind
        sizes = sure or [size for size in likely if _works_only_at(model, batch, size)]
        for size in list(sizes)[:1]:
            axes = {value.name: value.dims.index(batch) for value in inputs if batch in value.dims}
            found.append(Baked(size, axes, sure[size] + likely[size]))
    return found


def _works_only_at(model: Model, batch: Poly, size: int) -> bool:
    if not (name := dim_name(batch)):
        return False
    others = {dim_name(dim): _ANY_LENGTH for value in model.graph.inputs for dim in value.dims if isinstance(dim, Poly)}
    at_size, at_double = (first_failure(model, others | {name: count}) for count in (size, 2 * size))
    return at_size is None and at_double is not None
