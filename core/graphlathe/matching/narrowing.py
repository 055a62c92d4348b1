"""Computing only one slice of a value, by cutting what it is computed from as early as possible."""

from graphlathe.analysis.axes import destination, names_sizes, sources
from graphlathe.analysis.purity import is_pure
from graphlathe.ir import Model, Node, Shape, Value, order
from graphlathe.matching.views import can_reshape, reshaped
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import require

_LARGEST_REGION = 256


class Narrowing:
    """The nodes that compute a value for one reader alone, and treat each slice along an axis by itself."""

    def __init__(self, reader: Node, axis: int, place: int, model: Model) -> None:
        """The reader needs only the slice at `place` of its first input."""
        self._reader, self._place, self._model = reader, place, model
        self.cuts: dict[Node, dict[int, int]] = {reader: {0: axis}}
        """For each node, which axis of which inputs is cut."""
        pending = [reader.inputs[0]]
        while pending and len(self.cuts) < _LARGEST_REGION:
            node = pending.pop().producer
            if node and node not in self.cuts and (cuts := self._cuts_of(node)):
                self.cuts[node] = cuts
                pending += (node.inputs[slot] for slot in cuts)

    def write(self, build: Builder) -> Value:
        """The slice, with a length of 1 on its axis."""
        narrow: dict[Value, Value] = {}

        def operands(node: Node) -> list[Value]:
            cuts = self.cuts[node]
            return [
                value
                if slot not in cuts
                else narrow.get(value) or build.op("Gather", value, [self._place], axis=cuts[slot])
                for slot, value in enumerate(node.inputs)
            ]

        outside = {value for node in self.cuts for value in node.inputs if value.producer not in self.cuts}
        for node in order.dependencies_first([self._reader], outside):
            if node is self._reader:
                break
            if node.op in VIEW:
                shape = _cut(node.output.dims, self._wanted_axis(node.output))
                narrow[node.output] = require(reshaped(build, operands(node)[0], shape), "a view cannot be cut")
            else:
                narrow.update(zip(node.outputs, build.remake(node, *operands(node)), strict=True))
        return operands(self._reader)[0]

    def _wanted_axis(self, value: Value) -> int | None:
        """The axis on which all readers cut the value, if there is one."""
        axes = {
            self.cuts.get(user, {}).get(slot)
            for user in value.users
            for slot, operand in enumerate(user.inputs)
            if operand is value
        }
        return axes.pop() if len(axes) == 1 else None

    def _cuts_of(self, node: Node) -> dict[int, int] | None:
        wanted = {index: self._wanted_axis(value) for index, value in enumerate(node.outputs) if value.users}
        first, axis = next(iter(wanted.items()))
        if axis is None or None in wanted.values() or node.bodies or not is_pure(node, self._model):
            return None
        cuts, length = sources(node, axis, first), node.outputs[first].dims[axis]
        for slot, source in cuts.items():
            # An operand of another length may turn out to be broadcast. Its one slice is then both first and last.
            if node.inputs[slot].dims[source] != length and self._place not in (0, -1):
                return None
            if any(destination(node, slot, source, index) != to for index, to in wanted.items()):
                return None
        if node.op in VIEW:
            return cuts if can_reshape(_cut(node.inputs[0].dims, cuts.get(0)), _cut(node.output.dims, axis)) else None
        return None if names_sizes(node, [axis]) else cuts


def _cut(shape: Shape, axis: int | None) -> Shape:
    return tuple(1 if index == axis else dim for index, dim in enumerate(shape))
