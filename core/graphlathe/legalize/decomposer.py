"""What decompositions build with, and the tables that hold them."""

from collections.abc import Callable, Sequence
from typing import Any

from graphlathe.ir import Node, Operator, Value, find_operator
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.emitter import Operand
from graphlathe.rewrite.rule import Mismatch, Replacement, require

_WRITTEN_IN = 23


class Decomposer(Builder):
    """Its ops are written as opset 23 has them. Each is converted in turn as it is inserted."""

    def operator(self, op: str) -> Operator:
        return super().operator(op) if "::" in op else find_operator("", op, _WRITTEN_IN)

    def as_of(self, opset: int, node: Node, *operands: Operand, op: str = "", **parameters: Any) -> Sequence[Value]:
        """Like `remake`, as another opset has the op. A parameter of None is left out."""
        operator = find_operator("", op or node.operator.op_type, opset)
        given = operands or node.inputs
        new = self._make(operator, given, node.attrs | parameters, list(map(bool, node.outputs)))
        new.name, new.source = node.name, node.source
        return self.insert(new)


Decomposition = Callable[[Node, Decomposer], Replacement]
"""Gives what stands for the node, or None if it has nothing to say. `require` gives the reason why it cannot be
done."""


class Decompositions(dict[str, list[tuple[int, Decomposition]]]):
    """By op. Calling it gives a decorator that adds one, with the opset at which that applies."""

    @classmethod
    def joined(cls, *tables: "Decompositions") -> "Decompositions":
        return cls({op: [entry for each in tables for entry in each.get(op, ())] for table in tables for op in table})

    def __call__(self, ops: str, opset: int = 0) -> Callable[[Decomposition], Decomposition]:
        def add(way: Decomposition) -> Decomposition:
            for op in ops.split():
                self.setdefault(op, []).append((opset, way))
            return way

        return add


def rank_of(value: Value) -> int:
    require(value.shape is not None, "the rank of its input is unknown")
    return len(value.dims)


def type_of(value: Value) -> int:
    return require(value.dtype, "the type of its input is unknown")


def size_of(x: Value, axis: int, build: Decomposer) -> Value:
    """As a list of one number."""
    return build.op("Gather", build.op("Shape", x), [axis % len(x.dims) if x.shape else axis])


def static_size(x: Value, axis: int) -> int:
    size = x.dims[axis] if rank_of(x) > axis else None
    if not isinstance(size, int):
        raise Mismatch(f"the size of axis {axis} of its input is not fixed")
    return size


def cast(x: Value, dtype: int, build: Decomposer) -> Value:
    return x if x.dtype == dtype else build.op("Cast", x, to=dtype)
