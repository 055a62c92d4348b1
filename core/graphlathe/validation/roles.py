"""What an input is for, judged by what the graph does with it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphlathe.analysis.op_kinds import COMPARISONS, RESHAPES
from graphlathe.analysis.parameters import axis_of, scalar
from graphlathe.ir import Model, Node, Value, dtypes

_CARRIERS = RESHAPES | {"Cast", "Expand", "Gather", "GatherND", "Identity", "Slice", "Split", "Tile", "Transpose"}
_MOST_STEPS = 2000


@dataclass
class Role:
    table_size: int | None = None
    """It indexes a table of this many rows."""
    is_mask: bool = False
    is_trip_count: bool = False
    is_length: bool = False
    landmarks: list[float] = field(default_factory=list)
    """The constants that it is compared with."""


def role_of(value: Value, model: Model) -> Role:
    is_grid = (value.rank or 0) >= 2
    role = Role(is_mask=is_grid and "mask" in value.name.lower())
    for carried, node, index in _readers(value, model):
        other = node.inputs[1 - index] if len(node.inputs) == 2 else carried
        if node.op in ("Gather", "GatherElements") and index == 1:
            if other.shape and isinstance(rows := other.shape[axis_of(node) or 0], int):
                role.table_size = min(rows, role.table_size or rows)
        elif node.op in COMPARISONS and other.const and other.dtype in dtypes.NATIVE and other.const.size:
            numbers = other.const.array()
            if numbers.size == 1:
                role.landmarks.append(numbers.item())
            elif node.op == "Equal" and value.dtype in dtypes.INTEGERS:  # a one-hot encoding
                role.table_size = role.table_size or max(1, int(numbers.max()) + 1)
        elif node.op == "Loop" and index == 0:
            role.is_trip_count = True
        elif not is_grid and (node.op in COMPARISONS or node.op in ("GRU", "LSTM", "RNN", "ReverseSequence")):
            role.is_length = True
        elif is_grid and value.dtype not in dtypes.FLOATS:
            role.is_mask |= carried.dtype == dtypes.BOOL or (node.op == "Sub" and index == 1 and scalar(other) == 1)
    role.is_mask &= role.table_size is None
    return role


def _readers(value: Value, model: Model) -> Iterator[tuple[Value, Node, int]]:
    """The nodes that read an input's elements, however those were moved, cast or passed into bodies."""
    carried, seen = [value], {value}
    for current in carried:
        for node in current.users if len(carried) < _MOST_STEPS else ():
            index = node.inputs.index(current)
            following = []
            if (node.op in _CARRIERS and index == 0) or node.op == "Concat":
                following = node.outputs
            elif node.bodies and index >= len(node.operands):
                following = [body.captures[index - len(node.operands)] for body in node.bodies]
            elif callee := model.callee(node):
                following = callee.inputs[index : index + 1]
            yield current, node, index
            carried += [new for new in following if new not in seen]
            seen.update(following)
