"""What rewriting asks about the runtime that the result is for. The defaults describe the ONNX specification."""

import copy
from collections.abc import Iterable
from typing import Any, Protocol, Self

from graphlathe.ir import Graph, Node, Operator, Value
from graphlathe.rewrite.integers import Int8Support


class Emits(Protocol):
    """The part of a builder that a target needs."""

    @property
    def fold_limit(self) -> int: ...

    def const(self, content: Any, dtype: int = ...) -> Value: ...

    def op(self, op: str, *operands: Any, **parameters: Any) -> Value: ...


class Target:
    domains: frozenset[str] = frozenset({""})
    """The domains whose ops rules may produce."""
    avoided: frozenset[str] = frozenset()
    """The op types that the result must not contain, in any form."""
    suits_plain_runtimes = False
    """Whether rules must keep to the forms that OpenCV 4 and MNN take."""
    largest_weight_pair = 254
    """The most that two neighbouring int8 weights of a product may add up to."""
    int8 = Int8Support()
    uses_cpu_provider = True
    """Whether results are meant for onnxruntime's CPU kernels, where running a small body costs little."""
    has_packed_blocks = False
    """Whether it runs onnxruntime's MatMulNBits and GatherBlockQuantized, in 4 and in 8 bits."""
    needs_plain_blocks = False
    """Whether it takes blocks only in 4 bits and without zero points."""

    def __init__(self, name: str) -> None:
        self.name = name

    def avoiding(self, op_types: Iterable[str]) -> Self:
        """The same target without some ops."""
        narrower = copy.copy(self)
        narrower.avoided = frozenset(op_types)
        return narrower

    @property
    def is_restricted(self) -> bool:
        """Whether anything can be illegal."""
        return bool(self.avoided)

    @property
    def takes_packed_blocks(self) -> bool:
        return self.has_packed_blocks and self.avoided.isdisjoint(("GatherBlockQuantized", "MatMulNBits"))

    def illegal(self, node: Node) -> str | None:
        """Why the result must not contain the node."""
        return "no decomposition of it into other ops fits here" if node.operator.op_type in self.avoided else None

    def lack_of(self, operator: Operator, node: Node) -> str | None:
        """Why the node would not run as this version of its op, though the specification allows it."""
        return None

    def has_kernel(self, operator: Operator, dtype: int) -> bool:
        """Whether the runtime runs the op on data of this type."""
        return operator.schema is not None and bool(dtype)

    def runs(self, operator: Operator, dtype: int) -> bool:
        """The same, if need be by spelling the op out."""
        return self.has_kernel(operator, dtype)

    def may_fuse(self, operator: Operator, dtype: int) -> bool:
        """Whether a rule should make this op of the ones that spell it out."""
        return self.has_kernel(operator, dtype)

    def keeps_sign_of_zero(self, node: Node) -> bool:
        return True

    def depends_on_unread_outputs(self, node: Node) -> bool:
        """Whether its first output would change if the others were left out."""
        return False

    def overwrites_operands(self, node: Node) -> bool:
        return False

    def half_precision_hazard(self, node: Node) -> str | None:
        """Why the node must not compute in float16."""
        return None

    def to_declare_apart(self, graph: Graph) -> set[Value]:
        """The values whose dims should be declared under other names, so that the runtime does not fuse them."""
        return set()

    def attention_mask(self, build: Emits, mask: Value, query: Value, key: Value) -> Value:
        """An additive mask in the form that Attention takes."""
        return mask

    def rotary_table(self, build: Emits, table: Value, x: Value) -> Value:
        """A table of sines or cosines in the form that RotaryEmbedding takes."""
        return table
