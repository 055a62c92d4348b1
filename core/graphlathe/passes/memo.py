"""Optimizing equal bodies once.

While a body is optimized, its names are swapped for tokens that follow from its structure. The result therefore fits
any equal body, whose own names, notes and types are then put in for the tokens. That happens on a miss too, so the
output is the same with the memo off.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from onnx import GraphProto, ValueInfoProto

from graphlathe.ir import Dim, Graph, Tensor, Value
from graphlathe.ir.clone import clone_graph
from graphlathe.ir.dim import Atom, substitute, unknown
from graphlathe.ir.numbering import Numbering
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.entry import Entry

MEMO = Entry("memoize_bodies", "control flow", "A body equal to one that was optimized before takes that result")
_MOST_ENTRIES = 256


class _Entry(NamedTuple):
    optimized: Graph
    fired: Counter[str]


class Memo:
    """For one model and one set of options, which the key therefore leaves out, with the functions that it calls."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._stand_ins: dict[Hashable, Dim] = {}

    def key(self, body: Graph, context: Context) -> Hashable:
        numbering, unknowns = Numbering(body), dict[Atom, int]()
        trusts = context.inference.trust_value_info

        def stand_in(atom: Atom) -> Dim:
            label = unknowns.setdefault(atom, len(unknowns)), atom.low, atom.high, str(atom.sums), trusts and atom.name
            return self._stand_ins.setdefault(label, unknown(low=atom.low, high=atom.high))

        def facts(value: Value) -> Hashable:
            dims = (*(value.shape or ()), *(value.items.flat if value.items is not None and not value.const else ()))
            container = value.container and value.container.SerializeToString()
            content = (value.const, value.shared) if value.users else None
            return (
                value.dtype,
                value.is_counted,
                value.rank,
                container,
                content,
                *(substitute(dim, stand_in) for dim in dims),
            )

        given = tuple(map(facts, (*body.inputs, *body.captures)))
        declared = [value.declared and value.declared.type.SerializeToString() for value in numbering.values if trusts]
        return (
            numbering.structure(body),
            given,
            *declared,
            body.sensitivity,
            body.has_own_dims,
            tuple(body.opsets.items()),
        )

    def optimize(self, body: Graph, key: Hashable, context: Context, pipeline: Callable[[Graph], None]) -> bool:
        """Optimize a body in place, and return whether the memo had it."""
        marks = _Marks(body)
        entry = self._entries.get(key) if context.allows(MEMO) else None
        if entry is None:
            before = Counter(context.fired)
            pipeline(body)
            Numbering(body).reorder()
            self._entries[key] = _Entry(clone_graph(body), context.fired - before)
            if len(self._entries) > _MOST_ENTRIES:
                self._entries.popitem(last=False)
        else:
            self._entries.move_to_end(key)
            context.fired.update(entry.fired)
        copy = clone_graph(self._entries[key].optimized)
        body.inputs, body.captures, body.initializers = copy.inputs, copy.captures, copy.initializers
        body.nodes, body.outputs, body.kept = copy.nodes, copy.outputs, copy.kept
        marks.restore(body)
        return entry is not None


class _Marks:
    """Takes from a body all that its key leaves out, and leaves tokens."""

    def __init__(self, body: Graph) -> None:
        numbering = Numbering(body)
        numbering.reorder()
        self.values = {f"#{index}": (v.name, v.declared, v.const) for index, v in enumerate(numbering.values)}
        self.nodes = {f"#{index}": (n.name, n.source, n.attrs) for index, n in enumerate(numbering.all_nodes())}
        endpoints = [endpoint for graph in numbering.nodes for endpoint in graph.endpoints]
        self.endpoints = {f"#end{index}": endpoint.info for index, endpoint in enumerate(endpoints)}
        inner = [graph for graph in numbering.nodes if graph is not body]
        self.graphs = {f"#{index}": graph.source for index, graph in enumerate(inner)}
        for token, value in zip(self.values, numbering.values, strict=True):
            value.name = token
        for token, node in zip(self.nodes, numbering.all_nodes(), strict=True):
            node.name = token
        for token, endpoint in zip(self.endpoints, endpoints, strict=True):
            endpoint.name, endpoint.info = token, ValueInfoProto(name=token, type=endpoint.info.type)
        for token, graph in zip(self.graphs, inner, strict=True):
            graph.source = GraphProto(name=token)

    def restore(self, body: Graph) -> None:
        for graph in body.with_bodies():
            if graph is not body:
                graph.source = self.graphs.get(graph.source.name, graph.source)
            for endpoint in graph.endpoints:
                endpoint.info = self.endpoints.get(endpoint.name, endpoint.info)
                endpoint.name = endpoint.info.name
            for value in graph.values():
                # What was made from a token, as by unrolling, has no name of its own.
                value.name, value.declared, tensor = self.values.get(value.name, ("", None, None))
                if tensor and value.stored is value.const and tensor == value.const:
                    value.hold(tensor)
            for node in graph.nodes:
                node.name, node.source, attrs = self.nodes.get(node.name, ("", None, {}))
                node.attrs = {
                    name: attrs[name] if _same_tensor(attrs.get(name), v) else v for name, v in node.attrs.items()
                }


def _same_tensor(a: object, b: object) -> bool:
    return isinstance(a, Tensor) and a == b
