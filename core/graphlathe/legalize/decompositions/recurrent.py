"""LSTM, GRU and RNN: first as plainer forms of the same op, and else step by step."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from onnx import GraphProto, ValueInfoProto

from graphlathe.ir import Endpoint, Graph, Node, Value, dtypes, find_operator, order
from graphlathe.ir.declarations import store_type
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, cast, size_of, static_size, type_of
from graphlathe.legalize.decompositions.cells import Direction, direction_count, hidden_size, state_names, zero_state
from graphlathe.legalize.decompositions.indexing import count_to, is_below, rows_or_zeros
from graphlathe.legalize.decompositions.loops import MOST_UNROLLED_NODES, stacked
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_OPS = "GRU LSTM RNN"
_NODES_IN_A_STEP = 20
_SATURATING = 1e4
"""Added to a gate, this opens or shuts it wholly. It fits float16."""
_END = 2**63 - 1


class _Timeline:
    """The steps of each sample, in the order in which one direction takes them. Values are [steps, batch, width]."""

    def __init__(self, direction: Direction, build: Decomposer) -> None:
        self.x, self.is_reversed, self.build = direction.node.inputs[0], direction.is_reversed, build
        self.lengths = (given := direction.node.operand("sequence_lens")) and cast(given, dtypes.INT64, build)

    @cached_property
    def _steps(self) -> Value:
        return self.build.op("Unsqueeze", count_to(size_of(self.x, 0, self.build), self.build), [1])

    @cached_property
    def is_real(self) -> Value:
        """1 for a step within its sample's length, and 0 for padding."""
        return is_below(self._steps, self.lengths, self.build)

    @cached_property
    def has_steps(self) -> Value:
        return is_below(self.build.const(0), self.lengths, self.build)

    def _at(self, steps: Value, x: Value, width: int, is_wanted: Value) -> Value:
        build, batch = self.build, size_of(self.x, 1, self.build)
        indices = build.op("Add", build.op("Mul", steps, batch), count_to(batch, build))
        return rows_or_zeros(x, width, indices, is_wanted, build)

    def ordered(self, x: Value, width: int) -> Value:
        """From the order of time to that of the direction, or back. Padding stays at the end, and becomes 0."""
        op = self.build.op
        if not self.lengths:
            return op("Slice", x, [-1], [-_END], [0], [-1]) if self.is_reversed else x
        steps = op("Sub", op("Sub", self.lengths, 1), self._steps) if self.is_reversed else self._steps
        return self._at(steps, x, width, self.is_real)

    def last(self, x: Value, width: int) -> Value:
        """As in onnxruntime, a sample without steps ends in zeros, whatever its first state."""
        if not self.lengths:
            return self.build.op("Gather", x, np.array(-1))
        return self._at(self.build.op("Sub", self.lengths, 1), x, width, self.has_steps)


_Run = Callable[[Direction, _Timeline, Value, Decomposer], tuple[Value, Value]]
"""Takes an ordered input forward. Gives the hidden state of each step, and the last cell state if that is wanted."""


def _wants_cell(node: Node) -> bool:
    """A node that a decomposition has just made has no readers yet."""
    return any(node.outputs[2:]) and (bool(node.outputs[2].users) or not any(value.users for value in node.outputs))


def _by_direction(node: Node, run: _Run, build: Decomposer) -> Replacement:
    require(not node.attr("layout"), "its batch comes first")
    width, found = hidden_size(node), []
    for direction in (Direction(node, index) for index in range(direction_count(node))):
        timeline = _Timeline(direction, build)
        hidden, cell = run(direction, timeline, timeline.ordered(node.inputs[0], static_size(node.inputs[1], 2)), build)
        found.append((timeline.ordered(hidden, width), timeline.last(hidden, width), cell))
    columns = zip(node.outputs, zip(*found, strict=True), (1, 0, 0), strict=False)
    return [stacked(column, axis, build) if old and all(column) else ABSENT for old, column, axis in columns]


@decomposition(_OPS)
def time_first(node: Node, build: Decomposer) -> Replacement:
    if not node.attr("layout"):
        return None

    def swapped(x: Value) -> Value:
        return x and build.op("Transpose", x, perm=[1, 0, 2])

    states = {name: swapped(node.operand(name)) for name in state_names(node)}
    y, *last = build.remake(node, swapped(node.inputs[0]), layout=None, **states)
    return [y and build.op("Transpose", y, perm=[2, 0, 1, 3]), *map(swapped, last)]


@decomposition(_OPS)
def without_lengths(node: Node, build: Decomposer) -> Replacement:
    """Each direction runs forward through its padding too, and what it computes there is dropped."""
    return _by_direction(node, _in_one_op, build) if node.operand("sequence_lens") else None


def _in_one_op(direction: Direction, timeline: _Timeline, x: Value, build: Decomposer) -> tuple[Value, Value]:
    node, activations = direction.node, direction.activations
    w, *operands = (direction.operand(name, build) for name in ("W", "R", "B"))
    if wants_cell := _wants_cell(node):
        x, w = _with_cell_held(direction, timeline, x, w, build)
    parameters = node.attrs | {"direction": None}
    parameters |= {name: direction.operand(name, build) for name in (*state_names(node), "P") if node.operand(name)}
    if "activations" in node.attrs:
        parameters["activations"] = [activation.op for activation in activations]
        for name in ("alpha", "beta"):
            numbers = [each.parameters[name] for each in activations if name in each.parameters]
            parameters[f"activation_{name}"] = numbers or None
    y, *last = build.multi(node.op, 3 if wants_cell else 1, x, w, *operands, **parameters)
    hidden = build.op("Squeeze", y, [1])
    if not wants_cell:
        return hidden, ABSENT
    samples = count_to(size_of(x, 1, build), build)
    return hidden, rows_or_zeros(last[1], hidden_size(node), samples, timeline.has_steps, build)


def _with_cell_held(
    direction: Direction, timeline: _Timeline, x: Value, w: Value, build: Decomposer
) -> tuple[Value, Value]:
    """An LSTM gives only its last cell state. One more feature, which is 1 in the padding, shuts the input gate there
    and opens the forget gate, so that the cell keeps what it held at the sample's end."""
    saturates = direction.activations[0].op in ("HardSigmoid", "Sigmoid") and not direction.node.attr("clip")
    require(saturates, "its gates cannot be shut")
    is_padding = build.op("Unsqueeze", cast(build.op("Sub", 1, timeline.is_real), type_of(x), build), [2])
    gates = np.array([-_SATURATING, 0, _SATURATING, 0], dtypes.to_numpy(x.dtype))
    column = gates.repeat(hidden_size(direction.node)).reshape(1, -1, 1)
    wider = build.const(np.dstack([w.const.array(), column])) if w.const else build.op("Concat", w, column, axis=2)
    return build.op("Concat", x, is_padding, axis=2), wider


@decomposition(_OPS)
def with_zero_state(node: Node, build: Decomposer) -> Replacement:
    missing = [name for name in state_names(node) if not node.operand(name)]
    if not missing or node.attr("layout"):
        return None
    return build.remake(node, **dict.fromkeys(missing, zero_state(node, direction_count(node), build)))


@decomposition(_OPS)
def unrolled(node: Node, build: Decomposer) -> Replacement:
    steps = static_size(node.inputs[0], 0) * direction_count(node)
    require(0 < steps * _NODES_IN_A_STEP <= MOST_UNROLLED_NODES, "it is empty, or too long to unroll")
    return _by_direction(node, _step_by_step, build)


def _step_by_step(direction: Direction, timeline: _Timeline, x: Value, build: Decomposer) -> tuple[Value, Value]:
    projected, weights = direction.projected(x, build), direction.step_weights(build)
    states = [direction.first_state(build)]
    for step in range(static_size(direction.node.inputs[0], 0)):
        states.append(direction.step(build.op("Gather", projected, np.array(step)), states[-1], weights, build))
    hidden, *cells = zip(*states[1:], strict=True)
    if not _wants_cell(direction.node):
        cell = ABSENT
    elif timeline.lengths:
        cell = timeline.last(stacked(cells[0], 0, build), hidden_size(direction.node))
    else:
        cell = cells[0][-1]
    return stacked(hidden, 0, build), cell


@decomposition(_OPS)
def scanned(node: Node, build: Decomposer) -> Replacement:
    require(build.opset >= 9, "that opset has only a Scan with a batch axis")
    return _by_direction(node, _in_a_scan, build)


def _in_a_scan(direction: Direction, timeline: _Timeline, x: Value, build: Decomposer) -> tuple[Value, Value]:
    projected, weights = direction.projected(x, build), direction.step_weights(build)
    first, wants_cell = direction.first_state(build), _wants_cell(direction.node)
    body = _body(direction, first, weights, 2 if wants_cell else 1, build)
    operands = [*first, projected, *filter(None, weights)]
    scan = Node(find_operator("", "Scan", build.opset), operands, {"body": body, "num_scan_inputs": 1})
    scan.bodies, scan.outputs = [body], [Value("", scan) for _ in body.outputs]
    hidden, *cells = build.insert(scan)[len(first) :]
    return hidden, timeline.last(cells[0], hidden_size(direction.node)) if wants_cell else ABSENT


def _body(
    direction: Direction, first: Sequence[Value], weights: Sequence[Value], scanned: int, build: Decomposer
) -> Graph:
    """One step, which captures the weights. The first `scanned` states are also its scan outputs."""
    dtype, body = type_of(first[0]), Graph(build.graph.opsets, GraphProto(name="step"))

    def declared(name: str) -> ValueInfoProto:
        info, kind = ValueInfoProto(name=name), Value()
        kind.dtype = dtype
        store_type(info.type, kind)
        return info

    for name in (*"hc"[: len(first)], "gates"):
        body.inputs.append(value := Value(name))
        value.dtype, value.declared = dtype, declared(name)
    inner = [weight and Value(weight.name) for weight in weights]
    body.captures = list(filter(None, inner))
    for capture, outer in zip(body.captures, filter(None, weights), strict=True):
        capture.dtype, capture.shape, capture.const = outer.dtype, outer.shape, outer.const
    within = Decomposer(body, build.context)
    state = direction.step(body.inputs[-1], body.inputs[:-1], inner, within)
    body.outputs = [Endpoint(value, declared(f"state {n}")) for n, value in enumerate([*state, *state[:scanned]])]
    within.sweep()
    order.sort(body)
    return body
