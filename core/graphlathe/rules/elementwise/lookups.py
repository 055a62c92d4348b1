"""Work on a few possible values, done ahead of time as a table."""

import numpy as np

from graphlathe.ir import Node, Tensor, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import orders
from graphlathe.matching.views import reshaped
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.parameters import axis_of
from graphlathe.ops.traits import ELEMENTWISE
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.insertion import freed_bytes
from graphlathe.rewrite.rule import Mismatch, RuleSet

rule = RuleSet()
_LARGEST_TABLE = 1 << 20
_MOST_STEPS = 64


@rule("MatMul", exact=False)
def one_hot_as_gather(node: Node, build: Builder) -> Value | None:
    """Cast(Equal(i, [0, 1, …])) @ w = Gather(w and a row of zeros, Clip(i))"""
    hot, weight = node.inputs
    cast = hot.made_for_one_by("Cast")
    equal = cast and cast.inputs[0].made_for_one_by("Equal")
    if not (equal and weight.const and weight.rank == 2 and hot.shape and may_rewrite(build, weight, [node])):
        return None
    rows = weight.const.shape[0]
    for ids, classes in orders(equal):
        is_range = classes.const and classes.const.shape[-1:] == (rows,) and classes.const.size == rows
        if not (is_range and classes.const and np.array_equal(classes.const.array().ravel(), np.arange(rows))):
            continue
        is_index = ids.dtype in (dtypes.INT32, dtypes.INT64) and ids.shape == (*hot.shape[:-1], 1)
        table = weight.const.array()
        if is_index and build.can("Clip", ids.dtype) and np.isfinite(table).all():
            indices = reshaped(build, ids, hot.shape[:-1])
            # Both -1 and `rows` find the last row, which is what any index out of range gives.
            padded = np.concatenate([table, np.zeros_like(table[:1])])
            return indices and build.op("Gather", padded, build.op("Clip", indices, min=-1, max=rows))
    raise Mismatch("it is no one-hot code of the classes 0, 1, …, or the weight is not finite")


@rule("Gather")
def compute_table_ahead(node: Node, build: Builder) -> list[Value] | None:
    """f(Gather(table, i)) = Gather(f(table), i), for any run of elementwise ops on a small table"""
    table, indices = node.inputs
    tensor = table.const
    if not (tensor and tensor.size <= _LARGEST_TABLE and axis_of(node) == 0 and indices.shape is not None):
        return None
    steps = _closed_run(node, len(tensor.shape) - 1)
    if not steps:
        raise Mismatch("no elementwise op treats all of its rows alike")
    result = steps[-1].output
    room = max(freed_bytes([table], [node]), build.fold_limit)
    if result.dtype not in dtypes.NATIVE or dtypes.byte_size(result.dtype, tensor.size) > room:
        raise Mismatch("the new table would take more room")
    tables = {node.output: tensor}
    for step in steps:
        operands = [tables.get(value) or _trimmed(value, len(tensor.shape) - 1) for value in step.inputs]
        if (computed := build.compute(step, operands)) is None:
            return None
        tables[step.output] = computed
    build.also_replaced[result] = build.like(node, build.const(tables[result]))
    return [ABSENT]  # the Gather goes with its readers


def _trimmed(value: Value, row_rank: int) -> Tensor | None:
    """A constant as it applies to one row, or None if it differs from row to row."""
    tensor = value.const
    if tensor is None:
        return None
    extra = max(0, len(tensor.shape) - row_rank)
    return tensor.reshaped(tensor.shape[extra:]) if all(dim == 1 for dim in tensor.shape[:extra]) else None


def _closed_run(gather: Node, row_rank: int) -> list[Node]:
    """The longest run of elementwise nodes on the Gather and constants, of which only the last is read outside."""
    values, steps, best = {gather.output: None}, list[Node](), 0

    def is_ready(node: Node) -> bool:
        fed = all(value in values or not value or _trimmed(value, row_rank) for value in node.inputs)
        return node.op in ELEMENTWISE and node.output not in values and fed and node.output.shape == gather.output.shape

    while len(steps) < _MOST_STEPS and (step := next(filter(is_ready, (u for v in values for u in v.users)), None)):
        steps.append(step)
        if all(user in steps for value in values for user in value.users):
            best = len(steps)
        values[step.output] = None
    return steps[:best]
