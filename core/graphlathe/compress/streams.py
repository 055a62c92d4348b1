"""Running a model a piece at a time on many feeds, so that its layers can be replaced on the way.

This runs in onnxruntime's process, since the values would take longer through a pipe than they take to compute.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from graphlathe.ir import dtypes
from graphlathe.runtime import Feed, Settings, child

Stream = Feed
"""The values of one run that a node has yet to read."""


class Walk:
    """The way through a model. All streams take it together."""

    def __init__(
        self, model: ModelProto, settings: Settings, taken: Mapping[str, Collection[str]], ends: Collection[str]
    ) -> None:
        """The caller computes the values in `taken`, each from those that it maps to. `ends` must be reached too."""
        self._model, self._settings = model, settings
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._makers = {name: index for index, node in enumerate(model.graph.node) for name in node.output if name}
        self._reads = [set(_names_read(node)) for node in model.graph.node]
        for name in taken:
            del self._makers[name]
        self._readers = Counter([*itertools.chain(*taken.values()), *ends])
        for index in self._nodes_for(self._readers):
            self._readers.update(self._reads[index])

    def _nodes_for(self, names: Iterable[str]) -> list[int]:
        """Those that have not run yet."""
        found, pending = set[int](), list(names)
        while pending:
            if (index := self._makers.get(pending.pop())) is not None and index not in found:
                found.add(index)
                pending += self._reads[index]
        return sorted(found)

    def piece_for(self, names: Collection[str]) -> "Piece":
        """The nodes that are still needed for these values. Every stream must then go through them."""
        indices = self._nodes_for(names)
        nodes = [self._model.graph.node[index] for index in indices]
        reads = [name for index in indices for name in self._reads[index]]
        made = [name for node in nodes for name in node.output if name]
        self._readers.subtract(reads)
        for name in made:
            del self._makers[name]
        graph = GraphProto(name="piece", node=nodes, sparse_initializer=self._model.graph.sparse_initializer)
        graph.initializer.extend(self._weights[name] for name in set(reads) & self._weights.keys())
        graph.output.extend(ValueInfoProto(name=name) for name in made if self._readers[name])
        model = ModelProto(ir_version=max(4, self._model.ir_version), graph=graph, functions=self._model.functions)
        model.opset_import.extend(self._model.opset_import)
        return Piece(model, self._settings, set(reads) - set(made), {name for name in reads if not self._readers[name]})

    def release(self, names: Collection[str], streams: Iterable[Stream]) -> None:
        """The caller has computed a value from these."""
        self._readers.subtract(names)
        for stream, name in itertools.product(streams, [name for name in names if not self._readers[name]]):
            stream.pop(name, None)


class Piece:
    def __init__(self, model: ModelProto, settings: Settings, reads: set[str], spent: set[str]) -> None:
        self._model, self._settings, self._reads, self._spent = model, settings, reads, spent
        self._session: Any = None

    def run(self, stream: Stream) -> None:
        graph, feed = self._model.graph, {name: stream[name] for name in self._reads & stream.keys()}
        if graph.node:
            if self._session is None:  # only now are the types of its inputs known
                graph.input.extend(_declared(name, value) for name, value in feed.items())
                self._session = child.load(self._model.SerializeToString(), self._settings)
            stream.update(zip((output.name for output in graph.output), self._session.run(None, feed), strict=True))
        for name in self._spent:
            stream.pop(name, None)


def _declared(name: str, value: Any) -> ValueInfoProto:
    if isinstance(value, list):
        dtype = dtypes.from_numpy(value[0].dtype) if value else dtypes.FLOAT
        return helper.make_tensor_sequence_value_info(name, dtype, None)
    return helper.make_tensor_value_info(name, dtypes.from_numpy(value.dtype), None)


def _names_read(node: NodeProto) -> Iterator[str]:
    """With all that its bodies read, of which their own values do no harm."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (output.name for output in body.output)
        yield from (name for inner in body.node for name in _names_read(inner))


def with_branch_taken(model: ModelProto, output: str, condition: bool) -> None:
    """Puts a branch in the place of the If that makes `output`."""
    graph = model.graph
    nodes: Sequence[NodeProto] = list(graph.node)
    place = next(index for index, node in enumerate(nodes) if output in node.output)
    [branch] = (a.g for a in nodes[place].attribute if a.name == ("then_branch" if condition else "else_branch"))
    # A branch may use the names of its node's outputs for itself.
    results = zip(branch.output, nodes[place].output, strict=True)
    copies = [
        helper.make_node("Identity", [inner.name], [outer]) for inner, outer in results if outer not in ("", inner.name)
    ]
    flat = GraphProto(node=[*nodes[:place], *branch.node, *copies, *nodes[place + 1 :]])
    graph.initializer.extend(branch.initializer)
    del graph.node[:]
    graph.node.extend(flat.node)
