"""Moving nodes and values across the border of a body."""

from collections.abc import Sequence
from typing import Any

from graphlathe.analysis.sensitivity import mark_inner, spread
from graphlathe.ir import Graph, Node, Value, order
from graphlathe.ir.clone import clone_node
from graphlathe.ir.graph import ABSENT, Endpoint
from graphlathe.rewrite.builder import Builder


def copy_constant(value: Value, build: Builder, prefix: str = "") -> Value:
    """A body's constant, or its sparse initializer, in the builder's graph."""
    if value.const:
        copy = build.const(value.const)
    else:
        copy = Value()
        copy.stored, copy.dtype, copy.shape = value.stored, value.dtype, value.shape
        build.graph.initializers[copy] = None
        build.release([copy])
    copy.name = copy.name or (value.name and prefix + value.name)
    return copy


def copy_node(node: Node, values: dict[Value, Value], build: Builder, prefix: str = "") -> None:
    """Insert a copy of a body's node into the builder's graph, and map its outputs to what comes of it."""
    for value in node.inputs:
        if value not in values:
            values[value] = copy_constant(value, build, prefix)
    copy = clone_node(node, values, build.graph.opsets)
    copy.name = copy.name and prefix + copy.name
    for value in filter(None, copy.outputs):
        value.name = value.name and prefix + value.name
    for old, named, new in zip(node.outputs, copy.outputs, build.insert(copy), strict=True):
        values[old] = new
        if new and not new.name:
            new.name = named.name
        if new:
            spread(new, old.sensitivity)
    if copy.bodies:
        mark_inner(copy, list(copy.bodies), build.context.model, set())


def inline(
    body: Graph, inputs: Sequence[Value], captured: Sequence[Value], build: Builder, prefix: str = ""
) -> list[Value]:
    """Copy a body into the builder's graph, and return its results. Names get a prefix, which keeps them apart."""
    build.commit()
    values = {ABSENT: ABSENT} | dict.fromkeys(body.inputs, ABSENT) | dict(zip(body.inputs, inputs, strict=False))
    values |= zip(body.captures, captured, strict=True)
    order.sort(body)
    for node in body.nodes:
        copy_node(node, values, build, prefix)
    results = [values[e.value] if e.value in values else copy_constant(e.value, build, prefix) for e in body.endpoints]
    for endpoint, value in zip(body.kept, results[len(body.outputs) :], strict=True):
        build.graph.kept.append(Endpoint(value, endpoint.info))
    for endpoint, value in zip(body.outputs, results, strict=False):
        if value.name == prefix + endpoint.value.name and value not in (*inputs, *captured):
            value.name = ""  # it goes by the name that it has outside
    return results[: len(body.outputs)]


def add_capture(bodies: Sequence[Graph], captured: list[Value], outer: Value) -> int:
    """The position at which the bodies capture an outer value. `captured` grows if they did not yet."""
    if outer not in captured:
        captured.append(outer)
        for body in bodies:
            body.captures.append(capture := Value(outer.name))
            capture.dtype, capture.shape, capture.const = outer.dtype, outer.shape, outer.const
    return captured.index(outer)


def rebuild(
    node: Node,
    operands: Sequence[Value],
    captured: Sequence[Value],
    outputs: Sequence[Value],
    build: Builder,
    **attrs: Any,
) -> dict[Value, Value]:
    """The node again around its changed bodies, with some of its outputs. Returns what stands for each of those."""
    new = Node(node.operator, [*operands, *captured], node.attrs | attrs)
    new.name, new.source, new.bodies = node.name, node.source, node.bodies
    new.outputs = [Value("", new) if value else ABSENT for value in outputs]
    return dict(zip(outputs, build.insert(new), strict=True))
