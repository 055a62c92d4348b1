"""One direction of an LSTM, a GRU or an RNN, and what it computes in one step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, size_of, static_size, type_of
from graphlathe.rewrite.rule import require

_DEFAULT_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_PARAMETERS: dict[str, dict[str, float]] = {
    **{op: {} for op in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
}
"""The activations that are ops too, with their defaults."""


class Activation(NamedTuple):
    op: str
    parameters: dict[str, float]


def _activations(node: Node, count: int) -> Iterator[Activation]:
    """Each takes from the lists of alphas and betas only what it needs."""
    lists = {name: iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    ops = {op.lower(): op for op in _PARAMETERS}
    for name in node.attrs.get("activations") or _DEFAULT_ACTIVATIONS[node.op] * count:
        op = require(ops.get(name.lower()), f"no standard op computes {name}")
        yield Activation(op, {key: next(lists[key], default) for key, default in _PARAMETERS[op].items()})


def direction_count(node: Node) -> int:
    return 2 if node.attr("direction") == "bidirectional" else 1


def hidden_size(node: Node) -> int:
    return node.attr("hidden_size") or static_size(node.inputs[2], 2)


def state_names(node: Node) -> tuple[str, ...]:
    return ("initial_h", "initial_c") if node.op == "LSTM" else ("initial_h",)


def zero_state(node: Node, directions: int, build: Decomposer) -> Value:
    x, sizes = node.inputs[0], (directions, 1, hidden_size(node))
    zeros = np.zeros(sizes, dtypes.to_numpy(type_of(x)))
    if x.shape and isinstance(batch := x.shape[1], int):
        return build.const(zeros.repeat(batch, 1))
    return build.op("Expand", zeros, build.op("Concat", [directions], size_of(x, 1, build), [sizes[2]], axis=0))


@dataclass(frozen=True)
class Direction:
    node: Node
    index: int

    @property
    def is_reversed(self) -> bool:
        return self.index == 1 or self.node.attr("direction") == "reverse"

    @property
    def activations(self) -> list[Activation]:
        each = len(_DEFAULT_ACTIVATIONS[self.node.op])
        found = list(_activations(self.node, direction_count(self.node)))[self.index * each :][:each]
        require(len(found) == each, "it has too few activations")
        return found

    def operand(self, name: str, build: Decomposer) -> Value:
        """Its share of a weight or a state, still with an axis for the direction."""
        value = self.node.operand(name)
        if not value or direction_count(self.node) == 1:
            return value
        if value.const:
            return build.const(value.const.array()[self.index : self.index + 1])
        return build.op("Slice", value, [self.index], [self.index + 1], [0])

    def matrix(self, name: str, build: Decomposer) -> Value:
        """A weight as the right operand of a MatMul."""
        weight = self.operand(name, build)
        if weight.const:
            return build.const(weight.const.array()[0].T)
        return build.op("Transpose", build.op("Squeeze", weight, [0]), perm=[1, 0])

    def first_state(self, build: Decomposer) -> list[Value]:
        states = (self.operand(name, build) or zero_state(self.node, 1, build) for name in state_names(self.node))
        return [build.op("Squeeze", state, [0]) for state in states]

    def projected(self, x: Value, build: Decomposer) -> Value:
        """What the input adds to the gates, for all steps at once."""
        result = build.op("MatMul", x, self.matrix("W", build))
        return build.op("Add", result, self._bias(0, build)) if self.node.operand("B") else result

    def step_weights(self, build: Decomposer) -> list[Value]:
        """The recurrent weight, its bias and the peepholes. The last two may be absent."""
        return [self.matrix("R", build), self.node.operand("B") and self._bias(1, build), self.operand("P", build)]

    def _bias(self, half: int, build: Decomposer) -> Value:
        return _columns(self.operand("B", build), half, half + 1, _GATES[self.node.op] * hidden_size(self.node), build)

    def step(
        self, projected: Value, state: Sequence[Value], weights: Sequence[Value], build: Decomposer
    ) -> list[Value]:
        """The next state."""
        cell = _Cell(self, build)
        return {"LSTM": cell.lstm, "GRU": cell.gru, "RNN": cell.rnn}[self.node.op](projected, state, weights)


def _columns(x: Value, start: int, end: int, width: int, build: Decomposer) -> Value:
    """Some blocks of a matrix's columns."""
    if not x:
        return ABSENT
    if x.const:
        return build.const(x.const.array()[:, start * width : end * width])
    return build.op("Slice", x, [start * width], [end * width], [1])


class _Cell:
    def __init__(self, direction: Direction, build: Decomposer) -> None:
        self.node, self.activations, self.build = direction.node, direction.activations, build

    def gates(self, x: Value, start: int, count: int = 1) -> Value:
        return _columns(x, start, start + count, hidden_size(self.node), self.build)

    def activated(self, which: int, x: Value, *, clips: bool = True) -> Value:
        if clips and (limit := self.node.attr("clip")):
            x = self.build.op("Clip", x, -limit, limit)
        op, parameters = self.activations[which]
        return self.build.op(op, x, **parameters)

    def linear(self, h: Value, weight: Value, bias: Value) -> Value:
        product = self.build.op("MatMul", h, weight)
        return self.build.op("Add", product, bias) if bias else product

    def rnn(self, x: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        return [self.activated(0, self.build.op("Add", x, self.linear(state[0], *weights[:2])))]

    def gru(self, x: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        op, [h] = self.build.op, state
        recurrent = self.linear(h, *(self.gates(value, 0, 2) for value in weights[:2]))
        both = self.activated(0, op("Add", self.gates(x, 0, 2), recurrent))
        update, reset = self.gates(both, 0), self.gates(both, 1)
        weight, bias = (self.gates(value, 2) for value in weights[:2])
        if self.node.attr("linear_before_reset"):
            recalled = op("Mul", reset, self.linear(h, weight, bias))
        else:
            recalled = self.linear(op("Mul", reset, h), weight, bias)
        candidate = self.activated(1, op("Add", self.gates(x, 2), recalled))
        return [op("Add", candidate, op("Mul", update, op("Sub", h, candidate)))]

    def lstm(self, x: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        """The gates are in the order input, output, forget, cell."""
        op, (h, c), peepholes = self.build.op, state, weights[2]
        total = op("Add", x, self.linear(h, *weights[:2]))

        def gate(index: int, cell: Value) -> Value:
            own = self.gates(total, index)
            return self.activated(
                0, op("Add", own, op("Mul", cell, self.gates(peepholes, index))) if peepholes else own
            )

        admit = gate(0, c)
        keep = op("Sub", 1.0, admit) if self.node.attr("input_forget") else gate(2, c)
        c = op("Add", op("Mul", keep, c), op("Mul", admit, self.activated(1, self.gates(total, 3))))
        return [op("Mul", gate(1, c), self.activated(2, c, clips=False)), c]
