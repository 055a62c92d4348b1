"""The one way to make nodes. Each is deduplicated, inferred and simplified as it is inserted."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from graphlathe.analysis.evaluate import evaluate
from graphlathe.analysis.op_kinds import COMMUTATIVE
from graphlathe.analysis.purity import QUANTIZATION_MARKS, holds_kept_values, is_pure
from graphlathe.analysis.runtime import has_kernel
from graphlathe.ir import Array, Graph, Node, Operator, Tensor, Value, dtypes, find_operator
from graphlathe.ir.attributes import attribute_key
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.numbering import structure_of
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.insertion import AFTER_INSERTION, MERGE_CONSTANTS, MERGE_TWINS, fold
from graphlathe.rewrite.insertion import FOLD as FOLD_CONSTANTS

Operand = Value | Array | float | Sequence[int]
"""Arrays become constants. So do numbers, in the type of the other operands, and lists, as int64."""


class Builder(Editor):
    def __init__(self, graph: Graph, context: Context) -> None:
        super().__init__(graph, context)
        self._twins: dict[Hashable, Node] = {}
        self.steps: list[str] = []
        """The insert-time steps taken since the driver last counted them."""
        self.further: dict[Value, Value] = {}
        """What a rule wants replaced besides its root's outputs. The driver does so, if it accepts the result."""
        self.new_constants: list[Value] = []
        # A body has its own small constants, where every runtime's shape inference finds them.
        weights = [
            value for value in graph.captures if value.const and value.const.nbytes >= SMALL_BYTES and value.users
        ]
        for value in (*weights, *graph.initializers) if MERGE_CONSTANTS in context.enabled else ():
            if value.const and (first := self.constants.setdefault(value.const, value)) is not value and value.users:
                self.replace(value, first)
                context.fired[MERGE_CONSTANTS] += 1

    def begin_rule(self) -> None:
        """Forget what a rule that did not fire has noted."""
        self.steps, self.further, self.new_constants = [], {}, []

    @property
    def opset(self) -> int:
        return self.graph.opset

    def can(self, op: str, dtype: int) -> bool:
        """Whether the model's opset has the op, and onnxruntime a kernel for it in this type."""
        return has_kernel(find_operator("", op, self.graph.opsets.get("")), dtype)

    def const(self, content: Tensor | Array | Sequence[int] | float, dtype: int = dtypes.INT64) -> Value:
        """A constant. `dtype` applies to Python numbers and lists."""
        if not isinstance(content, Tensor):
            array = (
                content if isinstance(content, np.ndarray | np.generic) else np.array(content, dtypes.to_numpy(dtype))
            )
            content = Tensor.of(np.asarray(array), self.context.scratch)
        is_mergeable = MERGE_CONSTANTS in self.context.enabled and content.unrounded is None
        value = self.constants.get(content) if is_mergeable else None
        if value is None:
            value = Value().hold(content)
            self.graph.initializers[value] = None
            self.new_constants.append(value)
            self.release([value])
            if is_mergeable:
                self.constants[content] = value
        return value

    def op(self, op: str, *operands: Operand, **parameters: Any) -> Value:
        """A node's one output. A keyword becomes an attribute or an input, whichever the opset wants."""
        return self.multi(op, 1, *operands, **parameters)[0]

    def multi(self, op: str, outputs: int, *operands: Operand, **parameters: Any) -> Sequence[Value]:
        operator = find_operator("", op, self.opset)
        return self.insert(self._make(operator, operands, parameters, [True] * outputs))

    def like(self, node: Node, *operands: Operand, **parameters: Any) -> Value:
        """The node again, under its name, with its first inputs and some parameters changed."""
        return self.remake(node, *operands, **parameters)[0]

    def remake(self, node: Node, *operands: Operand, **parameters: Any) -> Sequence[Value]:
        operands = (*operands, *node.inputs[len(operands) :])
        new = self._make(node.operator, operands, node.attrs | parameters, list(map(bool, node.outputs)))
        new.name, new.source = node.name, node.source
        return self.insert(new)

    def compute(self, node: Node, tensors: Sequence[Tensor | None]) -> Tensor | None:
        """What a node would give for other, constant inputs. The graph stays as it is."""
        trial = Node(node.operator, [Value().hold(tensor) if tensor else ABSENT for tensor in tensors], node.attrs)
        trial.outputs = [Value("", trial)]
        self.context.inference.node(trial)
        results = evaluate(trial, self.context.scratch) if trial.op == node.op else None
        return results[0] if results else None

    def _make(
        self, operator: Operator, operands: Sequence[Operand], parameters: dict[str, Any], outputs: list[bool]
    ) -> Node:
        given: dict[int, Operand] = dict(enumerate(operands))
        attrs = {}
        for name, value in parameters.items():
            if name in operator.input_index and name not in operator.attribute_types:
                given[operator.input_index[name]] = ABSENT if value is None else value
            elif value is not None:
                attrs[name] = tuple(value) if isinstance(value, list | range) else value
        typed = [value for value in given.values() if isinstance(value, Value) and value]
        dtype = typed[-1 if operator.key == "Where" else 0].dtype if typed else dtypes.INT64

        def as_value(operand: Operand) -> Value:
            if isinstance(operand, Value):
                return operand
            return self.const(operand, dtype if isinstance(operand, int | float) else dtypes.INT64)

        inputs = [as_value(given.get(index, ABSENT)) for index in range(max(given, default=-1) + 1)]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = Node(operator, inputs, attrs)
        node.outputs = [Value("", node) if present else ABSENT for present in outputs]
        return node

    def insert(self, node: Node) -> Sequence[Value]:
        self.add(node)
        simpler = self.settle(node, knows_readers=False)
        if simpler is None:
            return node.outputs
        self.erase(node)
        return simpler

    def settle(self, node: Node, *, knows_readers: bool) -> Sequence[Value] | None:
        """Run the insert-time steps on a node, and return what should stand for it, if anything."""
        context = self.context
        if twin := self._twin(node):
            self.steps.append(MERGE_TWINS)
            return twin.outputs
        if context.inference.node(node, surely_runs=knows_readers and self.graph is context.model.graph):
            for value in node.outputs:
                self.queue(value.users)
        for name, step in AFTER_INSERTION.get(node.op, ()):
            if name in context.enabled and (simpler := step(node, self)):
                self.steps.append(name)
                return [simpler]
        if FOLD_CONSTANTS in context.enabled and (folded := fold(node, self, knows_readers)):
            self.steps.append(FOLD_CONSTANTS)
            return folded
        return None

    def remember(self, nodes: Iterable[Node]) -> None:
        """Let new nodes merge with these, which have not been through this builder."""
        for node in nodes:
            self._twin(node)

    def _twin(self, node: Node) -> Node | None:
        """An earlier node that computes the same. Without one, this node is listed for later ones to find."""
        if node.key is None or node.bodies or not node.operator.schema:  # bodies and calls change in place
            node.key = None
            if node.op in _NEVER_MERGED or MERGE_TWINS not in self.context.enabled:
                return None
            if not is_pure(node, self.context.model) or holds_kept_values(node):
                return None
            node.key = _key_of(node)
        twin = self._twins.setdefault(node.key, node)
        if twin is not node:
            if twin.key == node.key:  # or else it has changed or gone since
                return twin
            self._twins[node.key] = node
        return None


def _key_of(node: Node) -> Hashable:
    inputs = node.inputs
    while inputs and not inputs[-1]:
        inputs = inputs[:-1]
    defaults = node.operator.defaults
    attrs = defaults | node.attrs if defaults else node.attrs
    key_of = _attribute_key if node.bodies else attribute_key
    return (
        node.operator,
        frozenset(inputs) if node.op in COMMUTATIVE else tuple(inputs),
        frozenset([(name, key_of(value)) for name, value in attrs.items()]) if attrs else None,
        tuple(map(bool, node.outputs)),
    )


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, (Graph, list)):
        return tuple(map(structure_of, value if isinstance(value, list) else [value]))
    return attribute_key(value)


_NEVER_MERGED = QUANTIZATION_MARKS | {"Constant", "Identity"}
"""Constants merge as values, and an Identity that is left exists for its name."""
