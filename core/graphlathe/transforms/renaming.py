"""Renaming inputs and outputs, and dropping the notes on all else."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from onnx import ValueInfoProto

from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Graph, Model, Tensor
from graphlathe.transforms.contract import Contract


def interface_names(graph: Graph) -> list[str]:
    return list(dict.fromkeys([*(value.name for value in graph.inputs), *(end.name for end in graph.outputs)]))


def check_new_names(graph: Graph, names: Mapping[str, str]) -> None:
    known = interface_names(graph) if names else []
    for old in names.keys() - known:
        raise unknown_name("input or output to rename", old, known)
    for new, count in Counter(names.get(name, name) for name in known).items():
        if new.encode(errors="replace").decode() != new:
            raise InvalidOption(f"rename: {new!r} is not UTF-8 text")
        if count > 1 or not new:
            raise InvalidOption(f"rename: {count} inputs and outputs would be named {new!r}")


def rename(graph: Graph, names: Mapping[str, str], contract: Contract) -> None:
    """An inner value that has one of the new names gets another when the model is written."""
    contract.names = dict(names)
    for kept in graph.kept:
        if kept.name in names.values() and kept.name not in names:
            raise InvalidOption(f"rename: {kept.name!r} is the name of a value that must be kept")
    for value in graph.inputs:
        value.name = names.get(value.name, value.name)
    for endpoint in graph.outputs:
        if endpoint.name in names:
            info = ValueInfoProto()
            info.CopyFrom(endpoint.info)
            info.name = endpoint.name = names[endpoint.name]
            endpoint.info = info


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


def strip(model: Model) -> None:
    for message in _annotated(model):
        for part in (message, *getattr(message, "attribute", ())):
            part.ClearField("doc_string")
        message.ClearField("metadata_props")
