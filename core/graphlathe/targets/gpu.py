"""Targets on a GPU. They are never run, so rules and conversions keep to their lists."""

import copy
from typing import Self

from graphlathe.ir import Node, Operator, dtypes, find_operator
from graphlathe.ops.microsoft.schemas import MICROSOFT
from graphlathe.targets.listed import Listed
from graphlathe.targets.portable import kernels

_BOOKKEEPING = (dtypes.INT32, dtypes.INT64, dtypes.BOOL)


class Gpu(Listed):
    final_opset = 0
    """That of the result, if known. A model may pass through another, whose versions of the ops do not matter."""

    def at_opset(self, opset: int) -> Self:
        aimed = copy.copy(self)
        aimed.final_opset = opset
        return aimed

    def lack_in_list(self, operator: Operator, dtype: int) -> str | None:
        final = find_operator("", operator.op_type, self.final_opset) if operator.key == operator.op_type else operator
        return self.op_list.lack_of(final if final.is_standard else operator, dtype)

    def unlisted(self, node: Node) -> str | None:
        dtype = node.input(kernels.data_input(node.operator)).dtype
        lack = None if node.op == "Constant" else self.lack_in_list(node.operator, dtype)
        return lack and f"{self.title} {self.version} {lack}"

    def has_kernel(self, operator: Operator, dtype: int) -> bool:
        return super().has_kernel(operator, dtype) and not self.lack_in_list(operator, dtype)

    def runs(self, operator: Operator, dtype: int) -> bool:
        return super().runs(operator, dtype) and not self.lack_in_list(operator, dtype)

    def may_fuse(self, operator: Operator, dtype: int) -> bool:
        return super().may_fuse(operator, dtype) and not self.lack_in_list(operator, dtype)


class GpuProvider(Gpu):
    """One of onnxruntime's. A node that it lacks goes to the CPU, with a copy each way."""

    domains = frozenset({"", MICROSOFT})
    has_packed_blocks = True

    def lack_in_list(self, operator: Operator, dtype: int) -> str | None:
        """onnxruntime spells an op out by its function only if no provider claims it, the CPU's included."""
        if kernels.is_spelled_out(operator) and not kernels.kernels_of(operator):
            return None
        return super().lack_in_list(operator, dtype)

    def unlisted(self, node: Node) -> str | None:
        """Shapes, indices and masks are small, and the CPU may compute them. onnxruntime removes plain copies."""
        if node.op in ("Dropout", "Identity") and not (node.input(2) or any(node.outputs[1:])):
            return None
        is_small = all(value.const or value.is_counted or value.dtype in _BOOKKEEPING for value in node.inputs if value)
        lack = None if node.inputs and is_small else super().unlisted(node)
        return lack and f"{lack}, so it would run on the CPU"
