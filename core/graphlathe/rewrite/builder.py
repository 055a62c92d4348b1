"""The one way to make nodes. Each goes through CSE, inference and constant folding as it is inserted."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from graphlathe.analysis.purity import holds_kept_values, is_pure
from graphlathe.ir import Graph, Node, Value
from graphlathe.ir.attributes import attribute_key
from graphlathe.ir.numbering import structure_of
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.ops.traits import COMMUTATIVE, QUANTIZATION_MARK
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.emitter import MERGE_CONSTANTS, Emitter
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.insertion import AFTER_INSERTION, FOLD, fold

CSE = Entry("merge_common_subexpressions", "cleanup", "f(x) and f(x) are one node, if f is pure", "rule")


class Builder(Emitter):
    def __init__(self, graph: Graph, context: Context) -> None:
        super().__init__(graph, context)
        self._equal_nodes: dict[Hashable, Node] = {}
        self.steps: list[str] = []
        """The insert-time steps taken since the driver last counted them."""
        self.also_replaced: dict[Value, Value] = {}
        """What a rule wants replaced besides its root's outputs. The driver does so, if it accepts the result."""
        self.new_nodes: list[Node] = []
        self._may_learn = graph is context.model.graph or graph.has_own_dims
        # A body has its own small constants, where every runtime's shape inference finds them.
        weights = [
            value for value in graph.captures if value.const and value.const.nbytes >= SMALL_BYTES and value.users
        ]
        for value in (*weights, *graph.initializers) if context.allows(MERGE_CONSTANTS) else ():
            if value.const and (first := self.constants.setdefault(value.const, value)) is not value and value.users:
                self.replace(value, first)
                context.count(MERGE_CONSTANTS.name)

    def begin_rule(self) -> None:
        """Forget what a rule that did not fire has noted."""
        self.steps, self.also_replaced, self.new_constants, self.new_nodes = [], {}, [], []
        self.erased = []

    def commit(self) -> None:
        """A rule calls this before it changes a body in place. A dry run stops here, as the conditions all hold."""

    def insert(self, node: Node) -> Sequence[Value]:
        self.add(node)
        simpler = self.canonicalize(node, knows_readers=False)
        if simpler is None:
            self.new_nodes.append(node)
            return node.outputs
        self.erase(node)
        return simpler

    def canonicalize(self, node: Node, *, knows_readers: bool) -> Sequence[Value] | None:
        """Run the insert-time steps on a node, and return what should stand for it, if anything."""
        context = self.context
        if equal := self._equal_node(node):
            self.steps.append(CSE.name)
            return equal.outputs
        if context.inference.node(node, surely_runs=knows_readers and self._may_learn):
            for value in node.outputs:
                self.queue(value.users)
        for entry, step in AFTER_INSERTION.get(node.op, ()):
            if context.allows(entry) and (simpler := step(node, self)):
                self.steps.append(entry.name)
                return [simpler]
        if context.allows(FOLD) and (folded := fold(node, self, knows_readers)):
            self.steps.append(FOLD.name)
            return folded
        return None

    def remember(self, nodes: Iterable[Node]) -> None:
        """Let new nodes merge with these, which have not been through this builder."""
        for node in nodes:
            self._equal_node(node)

    def _equal_node(self, node: Node) -> Node | None:
        """An earlier node that computes the same. Without one, this node is listed for later ones to find."""
        if node.key is None or node.bodies or not node.operator.schema:  # bodies and calls change in place
            node.key = None
            if node.op in _NEVER_MERGED or not self.context.allows(CSE):
                return None
            if not is_pure(node, self.context.model) or holds_kept_values(node):
                return None
            node.key = _key_of(node)
        equal = self._equal_nodes.setdefault(node.key, node)
        if equal is not node:
            if equal.key == node.key:  # or else it has changed or gone since
                return equal
            self._equal_nodes[node.key] = node
        return None


def _key_of(node: Node) -> Hashable:
    inputs = node.inputs
    while inputs and not inputs[-1]:
        inputs = inputs[:-1]
    defaults = node.operator.defaults
    attrs = defaults | node.attrs if defaults else node.attrs
    key_of = _attribute_key if node.bodies else attribute_key
    return (
        node.operator,
        frozenset(inputs) if node.op in COMMUTATIVE else tuple(inputs),
        frozenset([(name, key_of(value)) for name, value in attrs.items()]) if attrs else None,
        tuple(map(bool, node.outputs)),
    )


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, (Graph, list)):
        return tuple(map(structure_of, value if isinstance(value, list) else [value]))
    return attribute_key(value)


_NEVER_MERGED = QUANTIZATION_MARK | {"Constant", "Identity"}
"""Constants merge as values, and an Identity that is left exists for its name."""
