"""The passes on what an UpdateState waits for, and the guard that keeps accesses in order under all others."""

from collections.abc import Callable

from graphlathe.effects import ops
from graphlathe.effects.verify import Effects, Precedence
from graphlathe.ir import Graph, Model, Node, Value, order
from graphlathe.ops.effects import KERNEL_DOMAIN
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.rule import RuleSet

rule = RuleSet()
SPREAD = Entry("spread_update_state", "effects", "UpdateState(t, MakeTuple(a, b)) = UpdateState(t, a, b), at any depth")
SHRINK = Entry("shrink_update_state", "effects", "UpdateState(t, a, b) = UpdateState(t, MakeTuple(a, b))")
EXTEND = Entry(
    "extend_output_for_update_state",
    "effects",
    "UpdateState waits for the kernel outputs that are computed from one and are written out anyway, in its place",
)
MERGE = Entry("merge_output_for_update_state", "effects", "UpdateState keeps one dependency for each producing call")


@rule(ops.GET_ITEM)
def fold_tuple_item(node: Node, build: Builder) -> Value | None:
    """TupleGetItem(MakeTuple(a, b), 0) = a"""
    return maker.inputs[node.attrs["index"]] if (maker := node.inputs[0].made_by(ops.MAKE_TUPLE)) else None


def _rewrite(entry: Entry, graph: Graph, context: Context, change: Callable[[Node, list[Value]], list[Value]]) -> None:
    for node in [node for node in graph.nodes if node.op == ops.UPDATE_STATE]:
        token, *dependencies = node.inputs
        if (changed := change(node, dependencies)) != dependencies:
            node.set_inputs([token, *changed])
            context.count(entry.name, node)
    ops.remove_unread_plumbing(graph)


def spread_update_state(graph: Graph, context: Context) -> None:
    def flattened(node: Node, dependencies: list[Value]) -> list[Value]:
        flat, pending = [], dependencies[::-1]
        while pending:
            if maker := (value := pending.pop()).made_by(ops.MAKE_TUPLE):
                pending += maker.inputs[::-1]
            else:
                flat.append(value)
        return flat

    _rewrite(SPREAD, graph, context, flattened)


def shrink_update_state(graph: Graph, context: Context) -> None:
    def wrapped(node: Node, dependencies: list[Value]) -> list[Value]:
        return (
            [ops.add_op(graph, ops.MAKE_TUPLE, dependencies, node.position)] if len(dependencies) > 1 else dependencies
        )

    _rewrite(SHRINK, graph, context, wrapped)


def kernel_of(value: Value, model: Model) -> Graph | None:
    call = value.producer
    return model.callee(call) if call and call.operator.domain == KERNEL_DOMAIN else None


def extend_output_for_update_state(graph: Graph, context: Context) -> None:
    def group(value: Value) -> list[Value]:
        kernel, call = kernel_of(value, context.model), value.producer
        if kernel is None or call is None:
            return []
        inner = {outer: endpoint.value for outer, endpoint in zip(call.outputs, kernel.outputs, strict=False) if outer}
        if inner[value].made_by(ops.ASSIGN):
            return []
        derived = {inner[value]}
        for node in order.dependencies_first(kernel.nodes):
            if not derived.isdisjoint(node.inputs):
                derived.update(node.outputs)
        return [
            outer
            for outer, result in inner.items()
            if result in derived and (result.made_by(ops.ASSIGN) or any(u.op != ops.UPDATE_STATE for u in outer.users))
        ]

    _rewrite(EXTEND, graph, context, lambda _, values: [new for value in values for new in group(value) or [value]])


def merge_output_for_update_state(graph: Graph, context: Context) -> None:
    def merged(node: Node, dependencies: list[Value]) -> list[Value]:
        chosen: dict[object, Value] = {}
        for value in dependencies:
            source = value.producer if kernel_of(value, context.model) else value
            # Of one call's outputs, best keep one that is written out anyway.
            if source not in chosen or (_only_waited_for(chosen[source]) and not _only_waited_for(value)):
                chosen[source] = value
        return list(chosen.values())

    _rewrite(MERGE, graph, context, merged)


def _only_waited_for(value: Value) -> bool:
    return all(user.op == ops.UPDATE_STATE for user in value.users)


class OrderGuard:
    """Two accesses may be ordered by nothing but ordinary data, as when an Assign writes what a Load read.

    Rules know nothing of that and may cut such a path, for instance by folding a Shape. The guard then adds an edge.
    """

    def __init__(self, found: Effects) -> None:
        self.graph = found.model.graph
        pairs = [(first.path[0], second.path[0]) for first, second in found.conflicts()]
        self.assigns = list({access.path[0]: None for access in found.accesses if access.writes})
        self.watched = {access.path[0] for access in found.accesses}
        spelled = Precedence(self.graph, self.watched, frozenset({ops.UPDATE_STATE, ops.DEPEND, ops.MAKE_TUPLE}))
        self.pairs = [
            (a, b) for a, b in pairs if a is not b and (not spelled.holds(a, b) or b.op not in (ops.LOAD, ops.ASSIGN))
        ]
        self.assigns = [
            node for node in self.assigns if not any(spelled.holds(node, end) for end in self.graph.outputs)
        ]

    def restore(self) -> None:
        graph = self.graph
        ops.remove_unread_plumbing(graph)
        if not (self.pairs or self.assigns):
            return
        before = Precedence(graph, self.watched)
        for first, second in self.pairs:
            if not before.holds(first, second):
                # Any input of a call will do to hold it back, since it runs as a unit.
                *others, last = second.inputs
                op = ops.UPDATE_STATE if second.op in (ops.LOAD, ops.ASSIGN) else ops.DEPEND
                second.set_inputs([*others, ops.add_op(graph, op, [last, _some_output(first)], second.position)])
        for node in self.assigns:
            if not any(before.holds(node, endpoint) for endpoint in graph.outputs):
                endpoint = graph.outputs[-1]
                endpoint.set_inputs(
                    [ops.add_op(graph, ops.DEPEND, [endpoint.value, _some_output(node)], node.position)]
                )


def _some_output(node: Node) -> Value:
    return next(filter(None, node.outputs))
