"""Values, nodes, graphs and models.

Two things differ from ONNX, and they keep rewrites free of special cases:

- A graph's outputs are *endpoints*: readers like any other, which hold the name and declared type. Replacing a value
  therefore never disturbs the interface.
- Bodies are closed. What a body reads from outside is a trailing input of its node, seen inside as a *capture*.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TypeProto, ValueInfoProto

from graphlathe.ir.dim import Atom, Dim, Shape
from graphlathe.ir.operators import Operator, find_operator
from graphlathe.ir.storage import Array
from graphlathe.ir.tensor import Tensor

_MANY_INPUTS = 256


class Value:
    __slots__ = (
        "const",
        "container",
        "declared",
        "dtype",
        "is_counted",
        "items",
        "name",
        "producer",
        "sensitivity",
        "shape",
        "shared",
        "stored",
        "users",
    )

    def __init__(self, name: str = "", producer: Node | None = None) -> None:
        self.name, self.producer = name, producer
        self.users: dict[Node, int] = {}
        """Each reader, and how many of its inputs this is."""
        self.declared: ValueInfoProto | None = None
        """What the file says of it. Only a graph input's declaration is believed."""
        self.stored: Tensor | SparseTensorProto | None = None
        """Its initializer, which may be a mere default."""
        self.const: Tensor | None = None
        """Its content, if that is the same on every run. A value that is not folded yet can have one too."""
        self.dtype = 0
        self.shape: Shape | None = None
        self.items: Array | None = None
        """The elements of a small integer or bool tensor, as dims."""
        self.container: TypeProto | None = None
        """The type of a value that is not a tensor."""
        self.shared = False
        """For a capture: whether anything outside this body reads it too."""
        self.is_counted = False
        """Whether it is a float that is computed from integers, shapes and a few constants alone."""
        self.sensitivity = 0
        """Flags from `analysis.sensitivity`."""

    def hold(self, tensor: Tensor) -> Value:
        self.stored = self.const = tensor
        self.dtype, self.shape = tensor.dtype, tensor.shape
        return self

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def dims(self) -> Shape:
        """The shape, or no dims if it is unknown."""
        return self.shape or ()

    @property
    def maker(self) -> Node:
        """The producer of a value that is known to have one."""
        assert self.producer is not None
        return self.producer

    @property
    def tensor(self) -> Tensor:
        """The content of a value that is known to be constant."""
        assert self.const is not None
        return self.const

    def made_by(self, *ops: str) -> Node | None:
        producer = self.producer
        return producer if producer is not None and producer.op in ops else None

    def made_for_one_by(self, *ops: str) -> Node | None:
        """Like `made_by`, if the value has a single reader, so that rewriting that reader frees the producer."""
        return self.made_by(*ops) if len(self.users) == 1 else None

    def only_user(self, *ops: str) -> Node | None:
        return user if len(self.users) == 1 and (user := next(iter(self.users))).op in ops else None

    def replace_with(self, other: Value) -> None:
        is_alike = self.dtype == other.dtype and self.shape == other.shape and self.container is other.container
        is_alike = is_alike and self.const is other.const and (self.const is not None or self.items is other.items)
        for user, count in self.users.items():
            user.swap_input(self, other)
            user.inferred = user.inferred if is_alike else None
            if other is not ABSENT:
                other.users[user] = other.users.get(user, 0) + count
        self.users = {}

    def __repr__(self) -> str:
        return f"%{self.name}"


class _Absent(Value):
    def __bool__(self) -> bool:
        return False


ABSENT: Value = _Absent()
"""An omitted optional input or output. It is the only false value, and never has users."""


class Inferred(NamedTuple):
    bounds_version: float
    """How many bounds on sizes had been learnt by then, or infinity if no later one can tell more."""
    types: Sequence[Any]


class Node:
    __slots__ = (
        "_slots",
        "attrs",
        "bodies",
        "inferred",
        "inputs",
        "key",
        "name",
        "op",
        "operator",
        "outputs",
        "position",
        "source",
    )

    def __init__(self, operator: Operator, inputs: Sequence[Value], attrs: dict[str, Any]) -> None:
        self.operator, self.op, self.attrs = operator, operator.key, attrs
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.bodies: Sequence[Graph] = ()
        """The graphs among `attrs`. They all have one capture for each trailing input."""
        self.name = ""
        self.source: NodeProto | None = None
        """The message it was read from, for the fields that only ride along."""
        self.position = 0
        """Where it would like to stand when the graph is sorted."""
        self.key: Hashable = None
        """What an equal node would also have, once the builder has looked at it."""
        self.inferred: Inferred | None = None
        """None once something about its inputs changes."""
        self.set_inputs(inputs)

    def set_inputs(self, inputs: Sequence[Value]) -> None:
        for value in self.inputs:
            value.users.pop(self, None)
        self.inputs, self.key, self.inferred = list(inputs), None, None
        self._slots: dict[Value, list[int]] | None = None
        for value in inputs:
            if value is not ABSENT:
                value.users[self] = value.users.get(self, 0) + 1

    def swap_input(self, old: Value, new: Value) -> None:
        """Leaves the use lists to the caller."""
        self.key = None
        if len(self.inputs) < _MANY_INPUTS:
            self.inputs = [new if value is old else value for value in self.inputs]
            return
        if self._slots is None:  # or else replacing each input of a very wide node takes quadratic time
            self._slots, self.inputs = defaultdict(list), list(self.inputs)
            for slot, value in enumerate(self.inputs):
                self._slots[value].append(slot)
        slots = self._slots.pop(old)
        self._slots[new] += slots
        for slot in slots:
            self.inputs[slot] = new

    @property
    def is_broken(self) -> bool:
        """Whether inference found that it would fail if it ran. Its `op` then matches no rule."""
        return self.op != self.operator.key

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """The inputs that ONNX lists."""
        return self.inputs[: len(self.inputs) - len(self.bodies[0].captures)] if self.bodies else self.inputs

    @property
    def captured(self) -> list[Value]:
        return self.inputs[len(self.operands) :]

    def input(self, index: int) -> Value:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def attr(self, name: str) -> Any:
        """The attribute, its default, or None."""
        return self.attrs[name] if name in self.attrs else self.operator.defaults.get(name)

    def operand(self, name: str) -> Value:
        """The input that the schema calls `name`."""
        index = self.operator.input_index.get(name)
        return ABSENT if index is None else self.input(index)

    def has(self, name: str) -> bool:
        """Whether a parameter is given, as an attribute or an input: opsets differ in which it is."""
        return name in self.attrs or bool(self.operand(name))

    def ints(self, name: str) -> list[int] | None:
        """A parameter that is given and constant, as an attribute or an input."""
        if name in self.attrs:
            return list(self.attrs[name])
        tensor = self.operand(name).const
        return None if tensor is None else list(tensor.array().reshape(-1).tolist())

    @property
    def label(self) -> str:
        """Its name, or else that of an output. A node that a rule has made may have neither."""
        return self.name or next((value.name for value in self.outputs if value.name), "")

    def __repr__(self) -> str:
        return f"{self.operator.op_type} node" + (f" {self.label!r}" if self.label else "")


class Endpoint(Node):
    """A named way out of a graph: one of its outputs, or a value that must be kept."""

    __slots__ = ("info",)

    def __init__(self, value: Value, info: ValueInfoProto) -> None:
        super().__init__(find_operator("", "endpoint", None), [value], {})
        self.info, self.name = info, info.name

    @property
    def value(self) -> Value:
        return self.inputs[0]


@dataclass(eq=False)
class Graph:
    opsets: dict[str, int]
    source: GraphProto | FunctionProto
    """The message it was read from, for the fields that only ride along."""
    inputs: list[Value] = field(default_factory=list)
    captures: list[Value] = field(default_factory=list)
    initializers: dict[Value, None] = field(default_factory=dict)
    nodes: dict[Node, None] = field(default_factory=dict)
    """An ordered set. Rewrites append to it; `order.sort` restores the order of execution."""
    outputs: list[Endpoint] = field(default_factory=list)
    kept: list[Endpoint] = field(default_factory=list)
    sensitivity: int = 0
    """For a body or function: what those who read its outputs are sensitive to."""
    has_own_dims: bool = False
    """For a branch: whether its unknown dims are its own, so that what it learns about them stays inside."""
    learnt: dict[Atom, Dim] = field(default_factory=dict)
    """For a branch in the main graph: its last stand-in for each outer unknown, with the bounds that it learnt."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """For a function: the attributes that a call may leave out."""

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    @property
    def endpoints(self) -> list[Endpoint]:
        return self.outputs + self.kept

    def values(self) -> Iterator[Value]:
        yield from dict.fromkeys([*self.inputs, *self.captures, *self.initializers])
        yield from (value for node in self.nodes for value in node.outputs if value is not ABSENT)

    def with_bodies(self) -> Iterator[Graph]:
        """This graph, and the bodies in it at any depth."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.with_bodies()

    def remove(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            node.set_inputs(())
            del self.nodes[node]


@dataclass(eq=False)
class Model:
    source: ModelProto
    """The message it was read from, for the fields that only ride along."""
    graph: Graph
    functions: dict[tuple[str, str, str], Graph]
    """By domain, name and overload."""
    ir_version: int

    def graphs(self) -> Iterator[Graph]:
        for graph in (self.graph, *self.functions.values()):
            yield from graph.with_bodies()

    def callee(self, node: Node) -> Graph | None:
        return None if node.operator.schema else self.functions.get(node.operator.function_id)
