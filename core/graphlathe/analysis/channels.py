"""Which axis of a model's input or output holds the channels."""

from collections.abc import Iterator

from graphlathe.ir import Node, Value
from graphlathe.ops.parameters import perm_of
from graphlathe.ops.traits import CONVOLUTION, ELEMENTWISE, GLOBAL_POOL, QUANTIZATION_MARK

_POOLS_AND_NORMALIZATIONS = ("AveragePool", "BatchNormalization", "InstanceNormalization", "MaxPool")
_CHANNELS_FIRST = (*_POOLS_AND_NORMALIZATIONS, "ConvInteger", "DepthToSpace", "QLinearConv", "SpaceToDepth")
_RESIZING = ("Concat", "Gather", "Pad", "Resize", "Slice", "Split", "Upsample")
_KEEP_AXES = (*_RESIZING, "Cast", "DynamicQuantizeLinear", "Identity", "LogSoftmax", "Softmax")
_MOST_VALUES = 64
_MOST_COLOURS = 4


def shown_channel_axis(value: Value) -> int | None:
    """As the nearest convolution or pool has it: one that reads an input, or one that makes an output."""
    if not value.rank or value.rank < 3:
        return None
    reached, axes = [value], {value: list(range(value.rank))}
    for current in reached:
        for node, neighbours in _steps(current, is_forward=value.producer is None):
            if _takes_channels_first(node):
                return axes[current][1]
            if (moved := _moved(node, axes[current], is_forward=value.producer is None)) is None:
                continue
            for new in neighbours if len(reached) < _MOST_VALUES else ():
                if new.rank == value.rank and new not in axes:
                    axes[new] = moved
                    reached.append(new)
    return None


def channel_axis(value: Value, count: int | None = None) -> int | None:
    """Where the graph does not show it, the only likely axis that has this many entries, or as few as colours."""
    if (shown := shown_channel_axis(value)) is not None or not value.shape:
        return shown
    rank, sizes = len(value.shape), (count,) if count else range(1, _MOST_COLOURS + 1)
    if rank == 4 and not count and (value.shape[1] == value.shape[2]) != (value.shape[2] == value.shape[3]):
        return 1 if value.shape[2] == value.shape[3] else 3  # the two axes of a square are no channels
    likely = {0, 1, 2} if rank == 3 else {min(1, rank - 1), rank - 1}
    fitting = likely if rank < 3 else {axis for axis in likely if value.shape[axis] in sizes}
    return fitting.pop() if len(fitting) == 1 else None


def _takes_channels_first(node: Node) -> bool:
    return node.op in CONVOLUTION or node.op in GLOBAL_POOL or node.op in _CHANNELS_FIRST


def _steps(value: Value, *, is_forward: bool) -> Iterator[tuple[Node, list[Value]]]:
    if is_forward:
        yield from ((node, node.outputs) for node in value.users if node.inputs[0] is value or node.op in ELEMENTWISE)
    elif value.producer:
        yield value.producer, value.producer.inputs


def _moved(node: Node, axes: list[int], *, is_forward: bool) -> list[int] | None:
    """For each axis on the node's other side, which of the first value's it is."""
    if node.op == "Transpose" and (perm := perm_of(node)):
        return [axes[perm[place] if is_forward else perm.index(place)] for place in range(len(perm))]
    keeps_axes = node.op in ELEMENTWISE or node.op in QUANTIZATION_MARK or node.op in _KEEP_AXES
    return axes if keeps_axes else None
