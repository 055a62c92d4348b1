"""Dropping doc strings and metadata. The model, the graph, the inputs and the outputs keep theirs."""

from collections.abc import Iterator
from typing import Any

from graphlathe.contract import Contract
from graphlathe.ir import Model, Tensor
from graphlathe.passes.manager import PassManager
from graphlathe.transforms.strip import StripOptions
from graphlathe.transforms.transform import Transform


class Step(Transform[StripOptions]):
    phase = "labels"
    keeps_training_info = True

    def apply(self, manager: PassManager, contract: Contract) -> None:
        for message in _annotated(manager.context.model):
            for part in (message, *getattr(message, "attribute", ())):
                part.ClearField("doc_string")
            message.ClearField("metadata_props")


def _annotated(model: Model) -> Iterator[Any]:
    """The messages of nodes and of inner values."""
    ends = {*model.graph.inputs}
    for graph in model.graphs():
        for node in graph.nodes:
            tensors = (value.source for value in node.attrs.values() if isinstance(value, Tensor))
            yield from filter(None, (node.source, *tensors))
        for value in graph.values():
            stored = value.stored.source if isinstance(value.stored, Tensor) else None
            yield from filter(None, () if value in ends else (value.declared, stored))
        yield from (endpoint.info for endpoint in graph.outputs if graph is not model.graph)


def notes_size(model: Model) -> int:
    """The bytes that `strip` would drop, near enough."""
    return sum(len(m.doc_string) + sum(entry.ByteSize() for entry in m.metadata_props) for m in _annotated(model))
