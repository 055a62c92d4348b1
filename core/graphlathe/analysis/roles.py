"""What an input is for, judged by what the graph does with it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlathe.ir import Endpoint, Model, Node, Value, dtypes
from graphlathe.ops import facts
from graphlathe.ops.parameters import axis_of, scalar, windows_of
from graphlathe.ops.traits import BROADCASTING, COMPARISON, ELEMENTWISE, PERIODIC, RECURRENT, REDUCTION, SELECTS, STEP

_FEATURE_EXTRACTOR = "ai.onnx.ml::ArrayFeatureExtractor"
_SIZE_PARAMETERS = ("K", "limit", "repeats", "shape", "sizes")
_CATEGORY_ATTRIBUTES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats", "pool_strings")
_MOST_STEPS = 2000


@dataclass
class Role:
    table_size: int | None = None
    """It indexes a table of this many rows."""
    table_width: int | None = None
    is_mask: bool = False
    is_trip_count: bool = False
    is_length: bool = False
    is_size: bool = False
    is_scale: bool = False
    """It holds the factors of a Resize."""
    is_position: bool = False
    """It becomes an angle, as a token's position or a diffusion step does."""
    is_plain_number: bool = False
    """It holds integers that are only computed with, so any value will do."""
    cache_axis: int | None = None
    """New entries are appended to it along this axis."""
    landmarks: list[float] = field(default_factory=list)
    """The constants that it is compared with."""
    categories: dict[int | None, list[Any]] = field(default_factory=dict)
    """What the encoders that read it know, by column. None stands for every column."""


class _Use(NamedTuple):
    carried: Value
    node: Node
    slot: int
    columns: list[int | None] | None
    """For each place on the last axis, which of the input's columns lies there."""


def role_of(value: Value, model: Model) -> Role:
    is_grid = (value.rank or 0) >= 2
    role = Role(is_mask=is_grid and "mask" in value.name.lower())
    for use in _uses(value, model):
        _note_direct_use(role, value, use)
    role.is_mask &= role.table_size is None
    if value.dtype in dtypes.INTEGERS or not is_grid:
        for use in _uses(value, model, BROADCASTING - COMPARISON | STEP | {"MatMul"}):
            _note_computed_use(role, value, use)
    if value.dtype in dtypes.INTEGERS:
        role.is_plain_number = all(map(_only_computes, _uses(value, model, ELEMENTWISE | REDUCTION | {"MatMul"})))
    return role


def grown_into(value: Value, model: Model) -> tuple[str, int] | None:
    """For a cache: the output that hands it back with new entries, and the axis along which they are appended."""
    results: dict[Node, Value] = {}
    for node in (node for graph in model.graph.with_bodies() for node in graph.nodes if node.op == "If"):
        results.update(pair for body in node.bodies for pair in zip(body.outputs, node.outputs, strict=False))
    found: dict[Value, int | None] = {value: None}
    for current in (carried := [value]):
        for node in current.users:
            slot, axis, following = node.inputs.index(current), found[current], []
            if node in model.graph.outputs and axis is not None:
                return node.name, axis
            if node in results:
                following = [results[node]]
            elif node.bodies and slot >= len(node.operands):
                following = [body.captures[slot - len(node.operands)] for body in node.bodies]
            elif node.op == "Concat":
                following, axis = node.outputs, node.attr("axis") % len(value.dims) if axis is None else axis
            elif slot == 0 and node.op in ("Cast", "Identity", "Slice"):
                following = node.outputs
            elif slot in (caches := list(facts(node).caches)):  # keys and then values follow an attention's result
                following, axis = node.outputs[1 + sorted(caches).index(slot) :][:1], len(value.dims) - 2
            carried += [new for new in following if new not in found]
            found = dict.fromkeys(following, axis) | found
    return None


def _note_direct_use(role: Role, value: Value, use: _Use) -> None:
    carried, node, slot, columns = use
    other, is_grid = node.inputs[1 - slot] if len(node.inputs) == 2 else carried, (value.rank or 0) >= 2
    if rows := _table_size(node, slot):
        role.table_size = min(rows, role.table_size or rows)
        role.table_width = width if isinstance(width := node.output.dims[-1:] and node.output.dims[-1], int) else None
    elif known := _categories(node, carried):
        for column in [None] if columns is None else [column for column in columns if column is not None]:
            role.categories.setdefault(column, known)
    elif node.op in COMPARISON and other.const and other.dtype in dtypes.NATIVE and other.const.size:
        numbers = other.const.array()
        if numbers.size == 1:
            role.landmarks.append(numbers.item())
        elif node.op == "Equal" and value.dtype in dtypes.INTEGERS:  # a one-hot encoding
            role.table_size = role.table_size or max(1, int(numbers.max()) + 1)
    elif node.op == "Loop" and slot == 0:
        role.is_trip_count = True
    elif not is_grid and (node.op in COMPARISON or node.op in RECURRENT or node.op == "ReverseSequence"):
        role.is_length = True
    elif is_grid and value.dtype not in dtypes.FLOATS:
        role.is_mask |= carried.dtype == dtypes.BOOL or (node.op == "Sub" and slot == 1 and scalar(other) == 1)
    elif is_grid and carried.shape == value.shape:
        if node.op == "Concat" and slot == 0 and len(node.inputs) == 2:
            role.cache_axis = axis_of(node)
        elif slot in facts(node).caches and value.rank == 4:
            role.cache_axis = 2


def _note_computed_use(role: Role, value: Value, use: _Use) -> None:
    carried, node, slot, _ = use
    if node.op in PERIODIC:  # one angle for each of several frequencies
        role.is_position |= value.dtype in dtypes.INTEGERS or carried.rank != value.rank
    elif node.op in ("Resize", "Upsample") and carried is node.operand("scales"):
        role.is_scale = True
    elif node.op == "ConstantOfShape" or any(slot == node.operator.input_index.get(n) for n in _SIZE_PARAMETERS):
        role.is_size = True


def _only_computes(use: _Use) -> bool:
    node = use.node
    is_data = node.op in ELEMENTWISE or node.op in ("Concat", "MatMul") or isinstance(node, Endpoint)
    return node.op != "Pow" and (is_data or (use.slot == 0 and node.op in SELECTS | REDUCTION))


def _table_size(node: Node, slot: int) -> int | None:
    if node.op in ("Gather", "GatherElements") and slot == 1:
        table, axis = node.inputs[0], axis_of(node) or 0
    elif node.op == "com.microsoft::GatherBlockQuantized" and slot == 1:
        table, axis = node.inputs[0], node.attr("gather_axis")
    elif node.op == "RotaryEmbedding" and slot == 3:
        table, axis = node.inputs[1], 0
    else:
        return None
    return rows if table.shape and isinstance(rows := table.shape[axis], int) else None


def _categories(node: Node, carried: Value) -> list[Any]:
    lists = (node.attrs.get(name) for name in _CATEGORY_ATTRIBUTES)
    is_text = carried.dtype == dtypes.STRING
    return next((list(k) for k in lists if isinstance(k, tuple) and k and isinstance(k[0], str) == is_text), [])


def _uses(value: Value, model: Model, through: Collection[str] = ("Concat",)) -> Iterator[_Use]:
    """The nodes that read an input's elements, however those were moved, cast or passed into bodies."""
    width = value.shape[-1] if value.shape and len(value.shape) == 2 else None
    columns: dict[Value, list[int | None] | None] = {value: None}
    if isinstance(width, int) and width <= _MOST_STEPS:
        columns[value] = list(range(width))
    carried = [value]
    for current in carried:
        for node in current.users if len(carried) < _MOST_STEPS else ():
            use = _Use(current, node, node.inputs.index(current), columns[current])
            following = []
            if (node.op in SELECTS and use.slot == 0) or node.op in through or node.op == "Concat":
                following = node.outputs
            elif node.bodies and use.slot >= len(node.operands):
                following = [body.captures[use.slot - len(node.operands)] for body in node.bodies]
            elif callee := model.callee(node):
                following = callee.inputs[use.slot : use.slot + 1]
            yield use
            for new in following:
                if new not in columns:
                    columns[new] = _moved_columns(use, new)
                    carried.append(new)


def _moved_columns(use: _Use, result: Value) -> list[int | None] | None:
    carried, node, slot, columns = use
    if columns is None or carried.rank != 2:
        return columns
    if node.op == _FEATURE_EXTRACTOR or (node.op == "Gather" and axis_of(node) == 1):
        indices = node.inputs[1].const
        return [columns[i] for i in indices.array().flat if -len(columns) <= i < len(columns)] if indices else None
    if node.op == "Slice" and (taken := (windows_of(node) or {}).get(1)):
        first, length, step = taken
        return columns[first::step][:length] if isinstance(first, int) and isinstance(length, int) else None
    if node.op in ("Concat", "Split") and axis_of(node) == 1:
        parts = node.inputs if node.op == "Concat" else node.outputs
        widths = [width for part in parts if part.shape and isinstance(width := part.shape[1], int)]
        if len(widths) != len(parts):
            return None
        if node.op == "Concat":
            return [*[None] * sum(widths[:slot]), *columns, *[None] * sum(widths[slot + 1 :])]
        return columns[sum(widths[: parts.index(result)]) :][: widths[parts.index(result)]]
    return columns
