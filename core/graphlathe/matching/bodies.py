"""The values that cross the border of a body."""

from collections.abc import Iterable
from typing import NamedTuple

from graphlathe.ir import Endpoint, Graph, Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.editor import Editor


def origin(value: Value) -> Value:
    while copy := value.made_by("Identity"):
        value = copy.inputs[0]
    return value


def outer_value(node: Node, body: Graph, value: Value) -> Value:
    """The outer value that a body's value is, if any."""
    value = origin(value)
    return node.captured[body.captures.index(value)] if value in body.captures else ABSENT


def drop_outputs(body: Graph, endpoints: Iterable[Endpoint], build: Builder) -> None:
    """Drop some outputs of a body, and what only they needed."""
    build.commit()
    editor = Editor(body, build.context)
    for endpoint in list(endpoints):
        editor.release(endpoint.inputs)
        endpoint.set_inputs(())
        body.outputs.remove(endpoint)
    editor.sweep()


class Carried(NamedTuple):
    """One value that a Loop or Scan hands from trip to trip."""

    first: Value
    before: Value
    after: Endpoint
    last: Value


def carried_values(node: Node) -> list[Carried]:
    [body], is_loop = node.bodies, node.op == "Loop"
    first = node.operands[2:] if is_loop else node.operands[: len(node.operands) - node.attr("num_scan_inputs")]
    columns = first, body.inputs[2 * is_loop :], body.outputs[is_loop:], node.outputs
    return [Carried(*row) for row in zip(*columns, strict=False)]
