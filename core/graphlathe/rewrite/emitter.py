"""Making nodes and constants, in the spelling that the model's opset wants."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs

from graphlathe.analysis.evaluate import evaluate
from graphlathe.ir import Array, Graph, Node, Operator, Tensor, Value, dtypes, find_operator
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.entry import Entry

Operand = Value | Array | float | Sequence[int]
"""Arrays become constants. So do numbers, in the type of the other operands, and lists, as int64."""


MERGE_CONSTANTS = Entry("merge_equal_constants", "cleanup", "Constants of equal type, shape and bytes are one", "rule")


class Emitter(Editor, ABC):
    def __init__(self, graph: Graph, context: Context) -> None:
        super().__init__(graph, context)
        self.new_constants: list[Value] = []
        self.products_fit: bool | None = None

    @abstractmethod
    def insert(self, node: Node) -> Sequence[Value]:
        """Add a node, and return what stands for its outputs."""

    @property
    def opset(self) -> int:
        return self.graph.opset

    @property
    def fold_limit(self) -> int:
        return self.context.fold_limit

    def operator(self, op: str) -> Operator:
        """An op of another domain is spelled as in com.microsoft::Gelu."""
        domain, _, op_type = op.rpartition("::")
        return find_operator(domain, op_type, self.graph.opsets.get(domain, 1 if domain else None))

    def _allows(self, op: str) -> bool:
        """Whether the model's opset has the op, and the user no objection.

        onnxruntime has its own version of some newer ops, and looking that up would import it.
        """
        domain, separator, op_type = op.rpartition("::")
        exists = bool(separator) or defs.has(op_type, self.graph.opsets.get(domain, 0))
        return exists and op_type not in self.context.target.avoided

    def can(self, op: str, dtype: int) -> bool:
        """Whether the op is allowed, and the target has a kernel for it in this type."""
        return self._allows(op) and self.context.target.has_kernel(self.operator(op), dtype)

    def may_fuse(self, op: str, dtype: int) -> bool:
        return self._allows(op) and self.context.target.may_fuse(self.operator(op), dtype)

    def const(self, content: Tensor | Array | Sequence[int] | float, dtype: int = dtypes.INT64) -> Value:
        """A constant. `dtype` applies to Python numbers and lists."""
        if not isinstance(content, Tensor):
            array = (
                content if isinstance(content, np.ndarray | np.generic) else np.array(content, dtypes.to_numpy(dtype))
            )
            content = Tensor.of(np.asarray(array), self.context.scratch)
        is_mergeable = self.context.allows(MERGE_CONSTANTS) and content.unrounded is None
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

    def multi(self, op: str, outputs: int | list[bool], *operands: Operand, **parameters: Any) -> Sequence[Value]:
        """`outputs` is their number, or says of each whether it is present."""
        operator = self.operator(op)
        self.graph.opsets.setdefault(operator.domain, 1)
        return self.insert(
            self._make(operator, operands, parameters, [True] * outputs if isinstance(outputs, int) else outputs)
        )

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
