"""Cutting out the region between some values."""

from collections.abc import Sequence

from onnx import ValueInfoProto

from graphlathe.analysis.infer import forget
from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Endpoint, Graph, Value, order
from graphlathe.ir.declarations import store_type


def boundary_info(value: Value, declared: ValueInfoProto | None = None) -> ValueInfoProto:
    """The declaration of a value that becomes an input or an output. Runtimes need its dtype and rank."""
    info, declared = ValueInfoProto(), declared or value.declared
    if declared is not None:
        info.CopyFrom(declared)
    info.name = value.name
    if value.container or (value.dtype and value.shape is not None):
        store_type(info.type, value)
    tensor = info.type.tensor_type
    if info.type.WhichOneof("value") in (None, "tensor_type") and not (tensor.elem_type and tensor.HasField("shape")):
        lacking = "rank" if value.dtype or tensor.elem_type else "dtype"
        raise InvalidOption(f"cannot cut at {value.name!r}: its {lacking} is neither inferred nor declared")
    return info


def cut(graph: Graph, inputs: Sequence[str | None], outputs: Sequence[str | None]) -> list[bool]:
    """Cut an inferred graph, and return the input mask. An empty list keeps that side; None marks an absent entry."""
    named = {value.name: value for value in graph.values()} | {e.name: e.value for e in graph.outputs}
    for side, names in (("inputs", inputs), ("outputs", outputs)):
        seen: set[str] = set()
        for name in filter(None, names):
            if name not in named:
                _refuse_inner_value(graph, name)
                raise unknown_name("value", name, named)
            if name in seen:
                raise InvalidOption(f"{side}: {name!r} is listed twice")
            seen.add(name)
    if outputs:
        _set_outputs(graph, {name: named[name] for name in outputs if name})
    borders = {named[name] for name in inputs if name}
    results = [endpoint.value for endpoint in graph.outputs]
    region = order.dependencies_first(order.producers(value for value in results if value not in borders), borders)
    read = {*results, *(value for node in region for value in node.inputs)}
    for value in graph.inputs if inputs else ():
        if value in read and value not in borders and value.stored is None:
            raise InvalidOption(f"the outputs also depend on the input {value.name!r}, which `inputs` does not list")
    graph.remove([node for node in graph.nodes if node not in region])
    mask = [name is not None and name != "" and named[name] in read for name in inputs] or [True] * len(graph.inputs)
    if inputs:
        listed = [_as_input(named[name], graph) for name, is_used in zip(inputs, mask, strict=True) if name and is_used]
        graph.inputs = listed + [value for value in graph.inputs if value in read and value not in borders]
    present = set(graph.inputs)
    graph.initializers = {value: None for value in graph.initializers if value.users or value in present}
    for value in graph.inputs:
        forget(value)
    return mask


def _refuse_inner_value(graph: Graph, name: str) -> None:
    for node in graph.nodes:
        if any(value.name == name for body in node.bodies for inner in body.with_bodies() for value in inner.values()):
            where = "a branch" if node.op == "If" else "the body"
            raise InvalidOption(f"cannot cut at {name!r}: it is inside {where} of {node}; cut at that node's outputs")


def _set_outputs(graph: Graph, values: dict[str, Value]) -> None:
    if not values:
        raise InvalidOption("outputs: all entries are absent")
    declared = {endpoint.name: endpoint.info for endpoint in graph.outputs}
    for endpoint in graph.outputs:
        endpoint.set_inputs(())
    declared |= {value.name: value.declared for value in graph.inputs if value.declared}
    graph.outputs = [Endpoint(value, declared.get(name) or boundary_info(value)) for name, value in values.items()]


def _as_input(value: Value, graph: Graph) -> Value:
    if value in graph.inputs:
        return value
    fresh = Value(value.name)
    fresh.declared = boundary_info(value)
    value.replace_with(fresh)
    value.name, value.declared = "", None  # its producer may stay for another of its outputs
    return fresh
