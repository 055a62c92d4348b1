"""The default target. All that the ONNX specification allows is legal, and stays as it is.

What Graphlathe itself makes must do no harm, and every result is run in onnxruntime. So rules and conversions keep to
standard ops, in the forms that onnxruntime's CPU provider runs correctly. The other targets build on this one.
"""

import copy
import math
import os
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np

from graphlathe import runtime
from graphlathe.analysis.purity import may_be_training
from graphlathe.ir import Array, Graph, Node, Operator, Scratch, Value, dtypes
from graphlathe.ir.attributes import attribute_key
from graphlathe.ops.parameters import scalar
from graphlathe.report import Obstacle
from graphlathe.rewrite.rule import RuleSet
from graphlathe.rewrite.target import Emits, Target
from graphlathe.runtime import RunFailed
from graphlathe.targets.portable import kernels
from graphlathe.targets.portable.declarations import residual_operands

if TYPE_CHECKING:
    from graphlathe.targets.backend import Backend

Kind = tuple[Hashable, ...]
_UNREDUCED_IN_HALF = {"ScatterElements": ("add", "mul"), "ScatterND": ("add", "mul", "min", "max")}


def kind_of(node: Node) -> Kind:
    """All that a runtime's kernel may depend on but sizes. The op comes first, and alone stands for all its nodes."""
    operands = tuple((value.dtype, value.rank, value.const is not None) if value else None for value in node.operands)
    settings = node.operator.defaults | node.attrs
    plain = frozenset((name, attribute_key(value)) for name, value in settings.items() if not node.bodies)
    return node.operator.key, operands, plain


class Portable(Target):
    title = "ONNX"
    opsets = range(1, 1000)
    """A model of another opset is converted to the nearest of these."""
    enables: frozenset[str] = frozenset()
    """The opt-in rules and passes that the runtime gains from."""
    skips: frozenset[str] = frozenset()
    """The default ones whose results it runs badly or not at all."""
    needs_static_shapes, has_threads = False, True
    suits_plain_runtimes = True
    is_the_reference = False
    """Whether it is the runtime that validates."""
    is_run = False
    """Whether this job runs its results in the runtime itself."""
    distrusted: Mapping[Kind, Obstacle] = {}
    """The kinds of node on which the runtime has failed in this job."""
    fusions = RuleSet()
    """The rules that make the runtime's own ops, once the generic ones are done."""
    largest_weight_pair = 127
    """On x86 without VNNI, onnxruntime adds two neighbouring products of uint8 and int8 in 16 bits, and saturates
    there. 255 · 128 still fits, so neighbours are kept to that sum after rounding. That costs far less than a bit."""

    @property
    def version(self) -> str:
        """That of which its knowledge of the ops speaks."""
        return runtime.version()

    def host(self) -> list[str] | None:
        """The command that starts the runtime's host process, if there is one."""
        return None

    def backend(self, scratch: Scratch) -> "Backend | None":
        """Raises `RunFailed` if the runtime could be run, but is not installed."""
        if (command := self.host()) is None:
            return None
        from graphlathe.targets.backend import Backend

        return Backend(self.name, self.title, command, scratch.new_file())

    def why_not_run(self, error: RunFailed) -> str:
        return f"it was not run in {self.title} ({error}); for that, {self.how_to_install()}"

    def how_to_install(self) -> str:
        """A runtime's extra has the target's name."""
        from graphlathe.extras import how_to_install

        variable, install = f"GRAPHLATHE_{self.name.upper()}_PYTHON", how_to_install(self.name)
        return (
            f"set {variable} to a Python that has it, or unset that and {install}"
            if variable in os.environ
            else install
        )

    def for_job(self, *, is_run: bool, distrusted: Mapping[Kind, Obstacle] | None = None) -> Self:
        own = copy.copy(self)
        own.is_run, own.distrusted = is_run, distrusted or {}
        return own

    def at_opset(self, opset: int) -> Self:
        """The same target, for a result of this opset."""
        return self

    def illegal(self, node: Node) -> str | None:
        if self.distrusted and (found := self.distrusted.get(kind_of(node)) or self.distrusted.get(kind_of(node)[:1])):
            return super().illegal(node) or found.reason
        return super().illegal(node)

    def lack_of(self, operator: Operator, node: Node) -> str | None:
        return kernels.lack_of(operator, node)

    def loads_opset(self, opset: int, ir_version: int) -> bool:
        """Whether the runtime that validates does."""
        return kernels.loads_opset(opset, ir_version)

    def has_kernel(self, operator: Operator, dtype: int) -> bool:
        is_allowed = operator.is_standard or (bool(operator.domain) and operator.domain in self.domains)
        return is_allowed and kernels.has_kernel(operator, dtype)

    def runs(self, operator: Operator, dtype: int) -> bool:
        return kernels.has_kernel(operator, dtype) or kernels.is_spelled_out(operator)

    def may_fuse(self, operator: Operator, dtype: int) -> bool:
        if operator.key in ("HardSwish", "Mish"):  # it spells these out again, and loses nothing by that
            return dtype in dtypes.FLOATS
        return self.has_kernel(operator, dtype)

    def keeps_sign_of_zero(self, node: Node) -> bool:
        """Its Where turns -0 into 0 on one side only."""
        return node.op != "Where" or node.output.dtype not in (*dtypes.FLOATS, dtypes.BFLOAT16)

    def depends_on_unread_outputs(self, node: Node) -> bool:
        """Without Indices, MaxPool takes a kernel that treats NaN and -∞ differently."""
        return node.op == "MaxPool" and node.output.dtype not in dtypes.INTEGERS

    def overwrites_operands(self, node: Node) -> bool:
        """In training mode, BatchNormalization writes into its mean and variance, for all who share them."""
        return node.op == "BatchNormalization" and may_be_training(node)

    def half_precision_hazard(self, node: Node) -> str | None:
        products = node.output.users if node.op == "Transpose" else [node]
        if any(map(_is_transposed_product, products)):
            return "onnxruntime's optimizer crashes on a float16 Transpose before a MatMul with a weight"
        if node.op in _UNREDUCED_IN_HALF and node.attr("reduction") in _UNREDUCED_IN_HALF[node.op]:
            return "onnxruntime cannot combine float16 values as it scatters them"
        return None

    def to_declare_apart(self, graph: Graph) -> set[Value]:
        return residual_operands(graph)

    def attention_mask(self, build: Emits, mask: Value, query: Value, key: Value) -> Value:
        """It takes the type's lowest value for -∞, where the spelled-out block averages a row that has nothing else.
        Half of that behaves, and does not overflow on CUDA. It also wants the last two axes in full."""
        kind = dtypes.to_numpy(query.dtype)
        choice = mask.made_by("Where")
        numbers = [scalar(value) for value in choice.inputs[1:]] if choice else [None]
        if query.dtype == dtypes.FLOAT16 and not set(numbers) <= {0, -math.inf}:
            # A row that is wholly masked must keep its scores' digits, and Softmax does not mind a shift.
            peak = build.op("ReduceMax", mask, axes=[-1]) if mask.rank else mask
            mask = build.op("Sub", mask, build.op("Max", peak, np.asarray(np.finfo(kind).min)))
        elif mask.const and mask.const.size < build.fold_limit:
            mask = build.const(_above_lowest(mask.const.array()))
        elif choice and None not in numbers:
            mask = build.op(
                "Where", choice.inputs[0], *(_above_lowest(v.const.array()) for v in choice.inputs[1:] if v.const)
            )
        else:
            lowest = np.asarray(np.finfo(kind).min)
            mask = build.op("Where", build.op("Equal", mask, lowest), _above_lowest(lowest), mask)
        if (mask.shape or ())[-2:] == tuple(value.dims[-2] for value in (query, key)):
            return mask
        lengths = [build.op("Shape", value, start=-2, end=-1) for value in (query, key)]
        return build.op("Expand", mask, build.op("Concat", *lengths, axis=0))

    def rotary_table(self, build: Emits, table: Value, x: Value) -> Value:
        """It does not broadcast the batch."""
        if (table.shape or ())[:1] == (x.shape or ())[:1]:
            return table
        return build.op("Expand", table, build.op("Concat", build.op("Shape", x, end=1), [1, 1], axis=0))


def _above_lowest(numbers: Array) -> Array:
    """CUDA's memory-efficient attention multiplies a mask by log₂e, and a row of -∞ then gives NaN."""
    return np.where(np.isfinite(numbers), np.maximum(numbers, np.finfo(numbers.dtype).min / 2), numbers)


def _is_transposed_product(node: Node) -> bool:
    operands = node.inputs if node.op == "MatMul" else ()
    return any(value.const for value in operands) and any(value.made_by("Transpose") for value in operands)


TARGET = Portable("portable")
