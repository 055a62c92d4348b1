"""Changing a graph in place, and remembering which nodes deserve another look."""

import heapq
import itertools
import math
from collections.abc import Collection, Iterable

from graphlathe.analysis.purity import holds_kept_values, is_understood
from graphlathe.analysis.sensitivity import spread
from graphlathe.ir import Graph, Node, Tensor, Value
from graphlathe.ir.order import producers
from graphlathe.rewrite.context import Context

_FEW_USERS = 4


class Editor:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self.position = 0
        """Where new nodes go: the position of the node being rewritten."""
        self.constants: dict[Tensor, Value] = {}
        self.erased: list[Node] = []
        self._worklist: list[tuple[int, int, Node]] = []
        self._queued: set[Node] = set()
        self._tickets = itertools.count()
        self._maybe_unused: list[Value] = []

    def queue(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._queued and node in self.graph.nodes:
                self._queued.add(node)
                heapq.heappush(self._worklist, (node.position, next(self._tickets), node))

    def next_node(self) -> Node | None:
        """The earliest node that is waiting."""
        while self._worklist:
            self.position, _, node = heapq.heappop(self._worklist)
            self._queued.remove(node)
            if node in self.graph.nodes:
                return node
        return None

    def add(self, node: Node) -> None:
        node.position = self.position
        self.graph.nodes[node] = None
        self.release(node.outputs)
        self.queue([node])

    def replace(self, old: Value, new: Value) -> None:
        """Let the readers of one value read an equal one, which takes over its name if it has none."""
        if old is new:
            return
        if not new.name:
            new.name, new.declared = old.name, old.declared
            if new.producer and old.producer and not new.producer.name and new.producer.source is None:
                new.producer.name, new.producer.source = old.producer.name, old.producer.source
        if new.producer and new.shape is None:
            new.dtype, new.shape = new.dtype or old.dtype, old.shape
        if old.sensitivity:
            spread(new, old.sensitivity)
        self.queue(old.users)
        old.replace_with(new)
        self.release([old])

    def set_inputs(self, node: Node, inputs: list[Value]) -> None:
        self.release(node.inputs)
        node.set_inputs(inputs)
        self.queue([node])

    def release(self, values: Iterable[Value]) -> None:
        """Note values that may have lost their last reader. They stay until `sweep`, so a rule can still use them."""
        self._maybe_unused += filter(None, values)

    def sweep(self, *, requeue: bool = False) -> int:
        """Remove what was released and is unread, and all that only it read. Returns how much that was."""
        graph, removed = self.graph, 0
        while self._maybe_unused:
            value = self._maybe_unused.pop()
            node = value.producer
            if value.users:
                if requeue and len(value.users) <= _FEW_USERS:  # a "sole reader" guard may hold now
                    self.queue(value.users)
            elif node is None:
                if value in graph.initializers and value not in graph.inputs:
                    del graph.initializers[value]
                    removed += 1
                    if value.const and self.constants.get(value.const) is value:
                        del self.constants[value.const]
            elif self._is_dead(node):
                self.erase(node)
                removed += 1
        return removed

    def _is_dead(self, node: Node) -> bool:
        is_unread = node in self.graph.nodes and not any(output.users for output in node.outputs)
        return is_unread and self.may_drop(node)

    def may_drop(self, node: Node) -> bool:
        """Whether nothing but its outputs speaks for the node."""
        return is_understood(node, self.context.model) and not holds_kept_values(node)

    def erase(self, node: Node) -> None:
        self.release(node.inputs)
        self.graph.remove([node])
        self.erased.append(node)


def dead_after(values: Iterable[Value], spared: Collection[Value] = (), enough: float = math.inf) -> set[Node]:
    """The nodes that would go if these values lost their readers, or `enough` of them."""
    unread = set(values)
    dead: set[Node] = set()
    candidates = producers(unread)
    while candidates and len(dead) < enough:
        node = candidates.pop()
        if node not in dead and all(
            value not in spared and (value in unread or dead.issuperset(value.users)) for value in node.outputs
        ):
            dead.add(node)
            candidates += producers(node.inputs)
    return dead
