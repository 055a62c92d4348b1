"""Attention for each row of the batch at that row's own length. Its cost grows with the square of the length."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from graphlathe.analysis.axes import names_sizes, routes_of
from graphlathe.analysis.purity import is_pure
from graphlathe.ir import Dim, Model, Node, Shape, Value, order
from graphlathe.ir.dim import unknown
from graphlathe.matching.views import can_reshape, reshaped
from graphlathe.ops.traits import SHAPE_ONLY, VIEW
from graphlathe.rewrite.bodies import Body, with_bodies
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, require
from graphlathe.transforms.unpad.attention import ATTENTIONS, PRODUCTS
from graphlathe.transforms.unpad.probes import softmax_axis
from graphlathe.transforms.unpad.reach import Reach
from graphlathe.transforms.unpad.regions import Packed, holds_rows, is_layer

Labels: TypeAlias = dict[int, Literal["row", "token"]]
"""The axes of a value that shrink: to one row, or to that row's tokens."""


class Layout(NamedTuple):
    """Each has the shape of the mask."""

    kept: Value
    """1 for the tokens that are computed."""
    back: Value
    """Where each token's result is among all packed ones."""
    back_in_row: Value
    """The same among those of its row."""


class Block:
    """The nodes that compute a value from packed ones, and that nothing else reads."""

    def __init__(
        self, result: Value, nodes: list[Node], mask: Value, packed: Mapping[Node, Packed], reach: Reach
    ) -> None:
        """Raises `Mismatch` unless they give the same for a row's real tokens when they see no others."""
        self.result, self.nodes, self._mask, self._reach = result, nodes, mask, reach
        self._lead: Labels = {1: "token"} if mask.dims[0] == 1 else {0: "row", 1: "token"}
        self._labels: dict[Value, Labels] = {}
        self._cuts: dict[Node, dict[int, Labels]] = {}
        """For the operands from outside, such as masks, biases and rotary tables."""
        self._weighs_keys = False
        self._label(packed)

    def _label(self, packed: Mapping[Node, Packed]) -> None:
        for node in self.nodes:
            for value in node.inputs:
                if value.producer in packed:
                    require(packed[value.maker].is_batch_first, "its batch is not the first axis")
                    self._labels[value] = self._lead
            result, wanted = self._of_attention(node) if node.op in ATTENTIONS else self._of_routes(node)
            self._labels |= dict.fromkeys(node.outputs, result)
            self._cuts[node] = {}
            for slot, value in enumerate(node.inputs):
                labels = {axis: kind for axis, kind in wanted.get(slot, {}).items() if value.dims[axis] != 1}
                if value and value in self._labels:
                    require(labels == self._labels[value], "its operands do not agree on their axes")
                    continue
                for axis, kind in labels.items():
                    require(value.dims[axis] == self._mask.dims[kind == "token"], "an operand may be broadcast")
                    require(kind == "token" or axis == 0, "an operand's batch is not its first axis")
                self._cuts[node][slot] = labels
            if node.op in VIEW:
                length = unknown()
                require(
                    can_reshape(*(self._shape(v, length) for v in (node.inputs[0], node.output))), "a view is fixed"
                )
        require(self._weighs_keys and self._labels[self.result] == self._lead, "it is no attention")

    def _shape(self, value: Value, length: Dim) -> Shape:
        sizes = {axis: 1 if kind == "row" else length for axis, kind in self._labels[value].items()}
        return tuple(sizes.get(axis, dim) for axis, dim in enumerate(value.dims))

    def _tokens_at(self, axis: int) -> Labels:
        return {axis if kind == "token" else 0: kind for kind in self._lead.values()}

    def _of_attention(self, node: Node) -> tuple[Labels, dict[int, Labels]]:
        """`Reach` has shown that it ignores padded keys, if those are stale."""
        slots, is_whole = ATTENTIONS[node.op], not any(value and value.users for value in node.outputs[1:])
        require(is_whole and all(node.inputs[n] in self._reach.stale for n in slots.keys), "its keys come from outside")
        require(not any(node.inputs[max(slots.bias, slots.padding or 0) + 1 :]), "it has more inputs")
        wanted = {slot: self._tokens_at(len(node.inputs[slot].dims) - 2) for slot in (0, *slots.keys)}
        rank = len(node.input(slots.bias).dims)
        scores = self._tokens_at(2) | self._tokens_at(3)
        wanted[slots.bias] = {axis + rank - 4: kind for axis, kind in scores.items() if axis + rank >= 4}
        if slots.padding:
            rank = len(node.input(slots.padding).dims)
            wanted[slots.padding] = {axis: "token" if axis else "row" for axis in range(rank)}
        self._weighs_keys = True
        return self._tokens_at(len(node.output.dims) - 2), wanted

    def _of_routes(self, node: Node) -> tuple[Labels, dict[int, Labels]]:
        routes = require(routes_of(node), "nothing is known of its axes")
        require(routes.later_outputs is None or len(node.outputs) == 1, "its outputs differ in their axes")
        result: Labels = {}
        mixed: dict[int, Labels] = {}
        for slot, value in enumerate(node.inputs):
            route = dict(enumerate(routes.operands[slot])) if slot < len(routes.operands) else {}
            for axis, kind in self._labels.get(value, {}).items() if value else ():
                if (to := route.get(axis)) is None:
                    require(kind == "token", "it mixes rows")
                    mixed.setdefault(slot, {})[axis] = kind
                else:
                    require(result.setdefault(to, kind) == kind, "it pairs rows with tokens")
        wanted = {
            slot: {axis: result[to] for axis, to in enumerate(route) if to in result} | mixed.get(slot, {})
            for slot, route in enumerate(routes.operands)
        }
        if mixed:
            result |= self._over_keys(node, mixed, result)
        require(node.op in VIEW or not names_sizes(node, result), "it names its sizes")
        return result, wanted

    def _over_keys(self, node: Node, mixed: dict[int, Labels], kept: Labels) -> Labels:
        """A Softmax or a weighted sum may do without the keys that get no weight."""
        last = len(node.output.dims) - 1
        is_softmax = node.op == "Softmax" and softmax_axis(node) == last
        is_sum = node.op in PRODUCTS and mixed.keys() == {0, 1} and node.inputs[0].rank == node.output.rank
        require((is_softmax or is_sum) and mixed[0].keys() == {last}, "it mixes tokens")
        require(all(axis == 0 for axis, kind in kept.items() if kind == "row"), "its batch is not the first axis")
        weights = node.output if is_softmax else node.inputs[0]
        require(self._reach.weighed(weights, self._reach.at(0, last)) is not None, "padded keys have weight")
        self._weighs_keys = True
        return mixed[0] if is_softmax else {}

    def write(self, build: Builder, twins: Mapping[Value, Value], layout: Layout) -> Value:
        """The result with its padded shape. A batch of 1 needs no Scan."""
        body, scanned = Body(build, "row"), dict[Value, Value]()
        is_single = "row" not in self._lead.values()
        inner = build if is_single else body.build

        def shared(value: Value) -> Value:
            if is_single or not value:
                return value
            return inner.const(value.const) if value.const and len(value.dims) < 2 else body.capture(value)

        def own_row(value: Value) -> Value:
            if is_single:
                return build.op("Squeeze", value, axes=[0])
            return scanned.get(value) or scanned.setdefault(value, body.row_of(value))

        places = inner.op("Squeeze", inner.op("NonZero", own_row(layout.kept)), axes=[0])
        short: dict[Value, Value] = {}

        def operand(node: Node, slot: int, value: Value) -> Value:
            if slot not in self._cuts[node]:
                tokens = None if value in short else inner.op("Gather", own_row(layout.back), places)
                return short[value] if tokens is None else inner.op("Gather", shared(twins[value]), tokens, axis=1)
            labels = self._cuts[node][slot]
            value = inner.op("Unsqueeze", own_row(value), axes=[0]) if "row" in labels.values() else shared(value)
            for axis in (axis for axis, kind in labels.items() if kind == "token"):
                value = inner.op("Gather", value, places, axis=axis)
            return value

        for node in self.nodes:
            if node.op in VIEW:
                view = reshaped(inner, operand(node, 0, node.inputs[0]), self._shape(node.output, places.dims[0]))
                short[node.output] = require(view, "a view cannot be written")
            else:
                operands = (operand(node, slot, value) for slot, value in enumerate(node.inputs))
                short.update(zip(node.outputs, inner.remake(node, *operands), strict=True))
        rows = inner.op("Squeeze", short[self.result], axes=[0])
        if is_single:
            return build.op("Gather", rows, layout.back_in_row, axis=0)
        graph = body.closed([inner.op("Gather", rows, own_row(layout.back_in_row), axis=0)])
        return with_bodies(build, "Scan", [*scanned, *body.captured], 1, body=graph, num_scan_inputs=len(scanned))[0]


def attention_blocks(model: Model, mask: Value, packed: Mapping[Node, Packed], reach: Reach) -> list[Block]:
    """Those that do not fit stay as they are, and work on the padded batch."""
    between: set[Node] = set()
    for node in model.graph.nodes:
        is_fed = any(value.producer in packed or value.producer in between for value in node.inputs)
        if is_fed and node not in packed and node.op not in SHAPE_ONLY:
            between.add(node)
    outside = {value for node in between for value in node.inputs if value.producer not in between}
    blocks: list[Block] = []
    for last in reversed(model.graph.nodes):
        result = last.output if last in between else None
        if not (result and holds_rows(result, mask.dims) and reach.stale.get(result) == {reach.at(0, 1)}):
            continue
        nodes = order.dependencies_first([last], outside)
        inner = (value for node in nodes for value in node.outputs if value is not result)
        if all(nodes.keys() >= value.users.keys() for value in inner) and all(
            _may_move(node, model, between) for node in nodes
        ):
            try:
                blocks.append(Block(result, list(nodes), mask, packed, reach))
            except Mismatch:
                continue
            between -= nodes.keys()
    return blocks


def _may_move(node: Node, model: Model, between: set[Node]) -> bool:
    """A layer with weights stays in the main graph, where it can be quantized."""
    has_weights = is_layer(node) and any(value.const and value.rank == 2 for value in node.inputs)
    return node in between and is_pure(node, model) and not node.bodies and not has_weights
