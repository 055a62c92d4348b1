"""Between a standard model that hands its state back, and a stateful one."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf import json_format
from onnx import ValueInfoProto, helper

from graphlathe.effects import ops
from graphlathe.effects.verify import verify
from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Endpoint, Graph, Model, Node, Tensor, Value, dtypes, find_operator, order
from graphlathe.ir.clone import clone_node, instantiate
from graphlathe.ir.graph import ABSENT
from graphlathe.ops.effects import DOMAIN, KERNEL_DOMAIN, holds_effects
from graphlathe.passes.dead_code import remove_unused_functions

_LIFTED = "ai.graphlathe.lifted"
"""In a state's metadata: the output that it stands for, and that output's position."""


def _unused_name(wish: str, graph: Graph) -> str:
    taken = {value.name for value in graph.values()} | {endpoint.name for endpoint in graph.endpoints}
    while wish in taken:
        wish += "_"
    return wish


def lift(model: Model, pairs: Mapping[str, str]) -> None:
    """Turn each input `past` into a state, and the output `present` into an Assign to it."""
    graph = model.graph
    inputs, outputs = {v.name: v for v in graph.inputs}, {endpoint.name: endpoint for endpoint in graph.outputs}
    if ops.is_stateful(model):
        raise InvalidOption("state: the model is stateful already")
    for past, present in pairs.items():
        if past not in inputs or present not in outputs:
            raise (
                unknown_name("input", past, inputs) if past not in inputs else unknown_name("output", present, outputs)
            )
    if len(set(pairs.values())) < len(pairs):
        raise InvalidOption("state: two states cannot share one output")
    token = Value(_unused_name("token", graph))
    token.declared = helper.make_tensor_value_info(token.name, dtypes.BOOL, [])
    graph.inputs.append(token)
    loads = []
    for past in pairs:
        loads.append(ops.add_op(graph, ops.LOAD, [], -1))
        inputs[past].replace_with(loads[-1])
        assert loads[-1].producer is not None
        loads[-1].producer.set_inputs([inputs[past], token])
    end = len(graph.nodes)
    loaded, assigns = ops.add_op(graph, ops.UPDATE_STATE, [token, *loads], end), []
    for past, present in pairs.items():
        endpoint, declared = outputs[present], inputs[past].declared
        assigns.append(ops.add_op(graph, ops.ASSIGN, [inputs[past], endpoint.value, loaded], end))
        note = {"position": graph.outputs.index(endpoint), "output": json_format.MessageToDict(endpoint.info)}
        assert declared is not None
        declared.metadata_props.add(key=_LIFTED, value=json.dumps(note))
        endpoint.set_inputs(())
    last = helper.make_tensor_value_info(_unused_name("token_next", graph), dtypes.BOOL, [])
    graph.outputs = [endpoint for endpoint in graph.outputs if endpoint.inputs]
    graph.outputs.append(Endpoint(ops.add_op(graph, ops.UPDATE_STATE, [loaded, *assigns], end), last))
    order.sort(graph)


def lower(model: Model, watched: Collection[str] = ()) -> dict[str, str]:
    """Make a standard model. Returns each written state's name with that of the output that holds its next value.

    The `watched` values keep their names, also where a Load or an inlined call gave them.
    """
    graph, effects = model.graph, verify(model)
    written, lowering = effects.written, _Lowering(model, {*effects.states, *effects.tokens})
    order.sort(graph)
    values: dict[Value, Any] = {value: value for value in (*graph.inputs, *graph.initializers)}
    lowering.run(graph, values, "")
    for old in (value for node in graph.nodes for value in node.outputs):
        if old.name in watched and isinstance(new := values[old], Value) and new.name != old.name:
            lowering.identity(new, old.name)
    for state in written:  # a value that is an output takes that output's name
        if lowering.current[state].name in watched:
            lowering.current[state] = lowering.identity(lowering.current[state], "").output
    graph.remove(list(graph.nodes))
    graph.nodes = dict.fromkeys(lowering.nodes)
    for position, node in enumerate(graph.nodes):
        node.position = position
    for endpoints in (graph.outputs, graph.kept):
        for endpoint in list(endpoints):
            is_plumbing = endpoint.value in effects.tokens or isinstance(values[endpoint.value], list)
            endpoint.set_inputs([] if is_plumbing else [values[endpoint.value]])
        endpoints[:] = [endpoint for endpoint in endpoints if endpoint.inputs]
    graph.inputs = [value for value in graph.inputs if value not in effects.tokens]
    handed_back = [(*_next_output(state, model), state) for state in written]
    for position, info, state in sorted(handed_back, key=lambda entry: entry[0]):
        graph.outputs.insert(position, Endpoint(lowering.current[state], info))
    for copy in lowering.copies:
        copy.output.replace_with(copy.inputs[0])
    graph.remove(lowering.copies)
    remove_unused_functions(model, [name for (_, name, _), f in model.functions.items() if not holds_effects(f, model)])
    for domain in (DOMAIN, KERNEL_DOMAIN):
        if all(key[0] != domain for key in model.functions):
            graph.opsets.pop(domain, None)
    return {state.name: info.name for _, info, state in handed_back}


def _next_output(state: Value, model: Model) -> tuple[int, ValueInfoProto]:
    graph = model.graph
    if state not in graph.inputs:  # an initializer becomes a default, so that the state can be fed back
        assert isinstance(state.stored, Tensor)
        state.declared = helper.make_tensor_value_info(state.name, state.stored.dtype, state.stored.shape)
        state.const, model.ir_version = None, max(model.ir_version, 4)
        graph.inputs.append(state)
    assert state.declared is not None
    for index, entry in enumerate(state.declared.metadata_props):
        if entry.key == _LIFTED:
            try:
                note = json.loads(entry.value)
                restored = int(note["position"]), json_format.ParseDict(note["output"], ValueInfoProto())
            except (ValueError, KeyError, TypeError, json_format.ParseError):
                continue
            del state.declared.metadata_props[index]
            return restored
    info = ValueInfoProto(name=_unused_name(f"{state.name}_next", graph), type=state.declared.type)
    for dim in info.type.tensor_type.shape.dim:
        dim.ClearField("dim_param")  # a cache may grow
    return 2**31, info


class _Lowering:
    """Walks a race-free graph in one of its orders, which all give the same, and keeps each state's current value."""

    def __init__(self, model: Model, handles: set[Value]) -> None:
        """`handles` are the states and the first tokens."""
        self.model, self.handles = model, handles
        self.nodes: list[Node] = []
        self.copies: list[Node] = []
        self.current: dict[Value, Value] = {}

    def run(self, graph: Graph, values: dict[Value, Any], prefix: str) -> None:
        values[ABSENT] = ABSENT
        for node in graph.nodes:
            given = [values.get(value, ABSENT) for value in node.inputs]
            callee = self.model.callee(node)
            if node.operator.domain == DOMAIN:
                values[node.output] = self.effect(node, given)
            elif callee and (holds_effects(callee, self.model) or not self.handles.isdisjoint(given)):
                values.update(zip(node.outputs, self.call(node, callee, given, prefix), strict=False))
            elif node.op == "Identity" and given[0] in self.handles:
                values[node.output] = given[0]
            else:
                values.update(zip(node.inputs, given, strict=True))
                self.nodes.append(copy := clone_node(node, values, graph.opsets))
                copy.name = copy.name and prefix + copy.name
                for value in filter(None, copy.outputs):
                    value.name = value.name and prefix + value.name

    def call(self, node: Node, callee: Graph, given: list[Any], prefix: str) -> list[Any]:
        order.sort(callee)
        body = instantiate(callee, node)
        if body is None:
            raise InvalidOption(f"effects=lower cannot inline {node}, which is passed a graph")
        values = dict(zip(body.inputs, given, strict=False)) | {value: value for value in body.initializers}
        self.model.graph.initializers |= body.initializers
        self.run(body, values, f"{prefix}{node.name or node.output.name}/")
        return [values[endpoint.value] for endpoint in body.outputs]

    def first_value(self, state: Value) -> Value:
        """A value apart from the state itself, which must go on meaning the place and not its content."""
        self.copies.append(node := self.identity(state, ""))
        return self.current.setdefault(state, node.output)

    def identity(self, value: Value, name: str) -> Node:
        node = Node(find_operator("", "Identity", self.model.graph.opsets.setdefault("", 18)), [value], {})
        node.outputs = [Value(name, node)]
        self.nodes.append(node)
        return node

    def effect(self, node: Node, given: list[Any]) -> Any:
        if node.op == ops.ASSIGN:
            self.current[given[0]] = given[1]
        if node.op in (ops.LOAD, ops.ASSIGN):
            return self.current.get(given[0]) or self.first_value(given[0])
        if node.op == ops.GET_ITEM:
            return given[0][node.attrs["index"]]
        return given if node.op == ops.MAKE_TUPLE else given[0]
