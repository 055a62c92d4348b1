"""The nodes that gather the tokens to compute into one row, and spread their results out again."""

from collections.abc import Collection, Mapping

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.matching.views import reshaped, transposed
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import require
from graphlathe.transforms.unpad.regions import Packed
from graphlathe.transforms.unpad.row_by_row import Block, Layout


class Packer:
    """Packed values are [1, tokens, …], so that every axis of a node stays where it was."""

    def __init__(self, build: Builder, mask: Value, read_places: Collection[int], *, on_the_right_only: bool) -> None:
        self._build = build
        self.is_real = build.op("Cast", mask, to=dtypes.BOOL)
        real = self._numbers(self.is_real)
        whole = self._whole_rows(real, read_places, on_the_right_only=on_the_right_only)
        self._kept = kept = self._numbers(build.op("Or", self.is_real, whole))
        self._chosen = build.op("NonZero", self._as_taken_by("NonZero", build.op("Reshape", kept, [-1])))
        # A skipped token gets the result of a neighbour in its own row, so that no row's NaN reaches another.
        counts, lengths = self._running_sum(kept, 1), build.op("ReduceSum", kept, axes=[1])
        self._back_in_row = build.op("Sub", counts, self._numbers(build.op("Cast", counts, to=dtypes.BOOL)))
        self._back = build.op("Add", self._back_in_row, build.op("Sub", self._running_sum(lengths, 0), lengths))

    def _whole_rows(self, real: Value, read_places: Collection[int], *, on_the_right_only: bool) -> Value:
        """The rows in which padding may count, and which are therefore computed in full.

        Without a real token, attention averages the padded ones.
        """
        build = self._build
        count = build.op("ReduceSum", real, axes=[1])
        needed = [build.op("Slice", real, starts=[n], ends=[n + 1 or 2**62], axes=[1]) for n in sorted(read_places)]
        whole = build.op("Equal", build.op("ReduceSum", needed.pop(), axes=[1]) if needed else count, 0)
        for place in needed:
            whole = build.op("Or", whole, build.op("Equal", build.op("ReduceSum", place, axes=[1]), 0))
        if on_the_right_only:
            gaps = self._running_sum(build.op("Sub", 1, real), 1)
            is_in_order = build.op("Equal", build.op("ReduceSum", build.op("Mul", gaps, real), axes=[1]), 0)
            whole = build.op("Or", whole, build.op("Not", is_in_order))
        return whole

    def _numbers(self, flags: Value) -> Value:
        return self._build.op("Cast", flags, to=dtypes.INT32)

    def _as_taken_by(self, op: str, counts: Value) -> Value:
        """TensorRT has some ops only for floats, which count exactly up to 16 million."""
        return counts if self._build.can(op, counts.dtype) else self._build.op("Cast", counts, to=dtypes.FLOAT)

    def _running_sum(self, matrix: Value, axis: int) -> Value:
        build = self._build
        if build.can("CumSum", dtypes.FLOAT):
            total = build.op("CumSum", self._as_taken_by("CumSum", matrix), build.const(axis, dtypes.INT32))
            return total if total.dtype == matrix.dtype else self._numbers(total)
        # Before opset 11 there is no Range either. The sum is then a product with a triangle of ones.
        length = build.op("Gather", build.op("Shape", matrix), [axis])
        places = build.op("NonZero", build.op("Expand", np.ones(1, np.float32), length))
        places = build.op("Cast", places, to=dtypes.FLOAT)
        is_later = build.op("Less" if axis == 0 else "Greater", build.op("Transpose", places), places)
        triangle = self._numbers(build.op("Not", is_later))
        total = build.op("MatMul", *((triangle, matrix) if axis == 0 else (matrix, triangle)))
        return build.op("Reshape", total, build.op("Shape", matrix))

    def pack(self, x: Value, *, is_batch_first: bool) -> Value:
        build = self._build
        x = x if is_batch_first else transposed(build, x, [1, 0, *range(2, len(x.dims))])
        return build.op("Gather", build.op("Reshape", x, [-1, *x.dims[2:]]), self._chosen, axis=0)  # type: ignore[list-item]

    def unpack(self, packed: Value, *, is_batch_first: bool) -> Value:
        build = self._build
        back = self._back if is_batch_first else transposed(build, self._back, [1, 0])
        return build.op("Gather", build.op("Squeeze", packed, axes=[0]), back, axis=0)

    def rewrite(self, nodes: Mapping[Node, Packed], blocks: Collection[Block]) -> None:
        build, twins = self._build, dict[Value, Value]()
        for node in [node for node in build.graph.nodes if node in nodes]:
            (slots, is_batch_first), build.position = nodes[node], node.position
            operands = [
                value if slot not in slots else twins.get(value) or self.pack(value, is_batch_first=is_batch_first)
                for slot, value in enumerate(node.inputs)
            ]
            if node.op in VIEW:
                shape = (*operands[0].dims[:2], *node.output.dims[2:])
                twins[node.output] = require(reshaped(build, operands[0], shape), "a view cannot be written")
            else:
                twins.update(zip(node.outputs, build.remake(node, *operands), strict=True))
        layout = Layout(self._kept, self._back, self._back_in_row)
        for block in blocks:
            build.position = block.result.maker.position
            build.replace(block.result, block.write(build, twins, layout))
        gone = {*nodes, *(node for block in blocks for node in block.nodes)}
        for value, twin in twins.items():
            if not gone.issuperset(value.users):
                build.position = value.maker.position
                build.replace(value, self.unpack(twin, is_batch_first=nodes[value.maker].is_batch_first))

    def cleared(self, x: Value, row: int | None, position: int) -> Value:
        """With zeros at the padded tokens, which lie along these axes."""
        build, axes = self._build, [position] if row is None else [row, position]
        is_real = build.op("Squeeze", self.is_real, axes=[0]) if row is None else self.is_real
        is_real = is_real if axes == sorted(axes) else transposed(build, is_real, [1, 0])
        if others := [axis for axis in range(len(x.dims)) if axis not in axes]:
            is_real = build.op("Unsqueeze", is_real, axes=others)
        if x.dtype == dtypes.BOOL:
            return build.op("And", is_real, x)
        return build.op("Where", is_real, x, np.zeros((), dtypes.to_numpy(x.dtype)))
