"""Keeping tidy what bodies take from outside."""

from collections import Counter

from graphlathe.ir import Graph, Node, Tensor, Value, find_operator
from graphlathe.ir.census import copied_endpoints, is_cheap_to_repeat
from graphlathe.ir.numbering import Numbering
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.splicing import add_capture, copy_constant

SHARE_WEIGHTS = Entry(
    "share_body_weights", "control flow", "A weight that several bodies hold is stored once, outside them"
)
PRUNE_CAPTURES = Entry("prune_captures", "control flow", "What no body reads any more is not kept for it")


def _weights(graph: Graph) -> list[Value]:
    held = (*graph.initializers, *(node.output for node in graph.nodes if node.op == "Constant"))
    return [value for value in held if value.const and value.const.nbytes >= SMALL_BYTES and value.users]


def share_weights(graph: Graph, context: Context) -> None:
    holders = Counter(
        tensor for inner in graph.with_bodies() for tensor in {v.const for v in _weights(inner) if v.const}
    )
    holders.update({value.const for value in graph.captures if value.const})
    if shared := {tensor for tensor, count in holders.items() if count > 1}:
        _lift(graph, shared, context)


def _lift(graph: Graph, shared: set[Tensor], context: Context) -> None:
    build = Builder(graph, context)
    for node in [node for node in graph.nodes if node.bodies and node.operator.schema]:
        operands, captured = node.operands, node.captured
        for body in node.bodies:
            _lift(body, shared, context)
            editor = Editor(body, context)
            for value in _weights(body):
                if value.const in shared:
                    position = add_capture(node.bodies, captured, copy_constant(value, build))
                    editor.replace(value, body.captures[position])
                    context.count(SHARE_WEIGHTS.name)
            editor.sweep()
        node.set_inputs([*operands, *captured])
    build.sweep()


def prune_captures(node: Node, editor: Editor) -> None:
    """Drop the captures that are unread, or repeated, or absent since a call left an input out."""
    operands, captured = node.operands, node.captured
    places: dict[Value, int] = {}
    for position, outer in enumerate(captured):
        if any(body.captures[position].users for body in node.bodies):
            first = places.setdefault(outer, position) if outer else None
            for body in node.bodies if first != position else ():
                body.captures[position].replace_with(outer if first is None else body.captures[first])
    if len(places) < len(captured):
        for body in node.bodies:
            body.captures = [body.captures[position] for position in places.values()]
        editor.set_inputs(node, [*operands, *places])
        editor.context.count(PRUNE_CAPTURES.name)


def copy_results(body: Graph) -> None:
    """Make the copies that a file needs for a body's results, so that the body is laid out as it would be read back."""
    copies: dict[str, Value] = {}
    for endpoint in copied_endpoints(body):
        value = endpoint.value
        if not is_cheap_to_repeat(value):
            node = Node(find_operator("", "Identity", body.opset), [value], {})
            node.outputs = [copies.setdefault(endpoint.name, Value(endpoint.name, node))]
            body.nodes[node] = None
        elif value.const and value in body.captures:
            body.initializers[copies.setdefault(endpoint.name, Value(endpoint.name).hold(value.const))] = None
    for endpoint in body.endpoints:
        endpoint.set_inputs([copies.get(endpoint.name, endpoint.value)])
    Numbering(body).reorder()


def note_sharing(node: Node) -> None:
    """Tell each body which captures others read too: it may not count on freeing those."""
    for position, outer in enumerate(node.captured):
        readers = sum(outer.users.values()) - 1 + sum(bool(body.captures[position].users) for body in node.bodies)
        for body in node.bodies:
            body.captures[position].shared = outer.shared or readers > 1


def tidy_bodies(context: Context) -> None:
    """After weights were replaced inside bodies: drop the old ones, store equal new ones once, and infer anew."""
    model = context.model
    graphs = list(model.graph.with_bodies())
    for graph in reversed(graphs):
        editor = Editor(graph, context)
        for node in [node for node in graph.nodes if node.bodies]:
            prune_captures(node, editor)
        editor.release(value for value in graph.values() if not value.users)
        editor.sweep()
    if len(graphs) > 1:
        share_weights(model.graph, context)
    context.inference.graph(model.graph)
