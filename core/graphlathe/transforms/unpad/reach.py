"""Following the skipped rows through a model, to show that no real token and no pooled result depends on them.

A value is *stale* at the padded tokens if it may differ there from the original's. Attention scores are stale in two
ways, for their queries and for their keys.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from graphlathe.analysis.axes import destination
from graphlathe.ir import Array, Dim, Graph, Node, Value
from graphlathe.ir.dim import divide_exactly, product
from graphlathe.ops.parameters import axis_of, cuts_of
from graphlathe.ops.traits import SHAPE_ONLY, VIEW
from graphlathe.transforms.unpad.attention import ATTENTIONS, PRODUCTS
from graphlathe.transforms.unpad.probes import Place, Probe, Tokens, softmax_axis
from graphlathe.transforms.unpad.regions import Packed

_ROTATIONS = ("RotaryEmbedding", "com.microsoft::RotaryEmbedding")
_END = 2**31 - 1


class Mixes(Exception):
    """A node lets padded tokens reach others."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.node = node


class Reach:
    def __init__(self, graph: Graph, mask: Value, packed: Mapping[Node, Packed], probes: Sequence[Probe]) -> None:
        """Raises `Mixes`."""
        self._batch, self._length = mask.dims
        self._probes = probes
        self.stale: dict[Value, set[Tokens]] = {}
        self.read_places: set[int] = set()
        """The positions that are read whether they are padding or not, as a classifier reads the first."""
        for node in graph.nodes:
            for index, value in enumerate(node.outputs):
                if not value.users or node.op in SHAPE_ONLY:
                    continue
                found = {
                    moved
                    for slot, operand in enumerate(node.inputs)
                    for tokens in self.stale.get(operand, ())
                    for moved in self._through(node, slot, tokens, index)
                }
                if node in packed:
                    found.add(self.at(0, 1) if packed[node].is_batch_first else self.at(1, 0))
                if found:
                    self.stale[value] = found

    def at(self, row: int, position: int) -> Tokens:
        return Tokens(None if self._batch == 1 else Place(row), Place(position))

    def _through(self, node: Node, slot: int, tokens: Tokens, output: int) -> Iterable[Tokens]:
        """Where an output is stale because an input is."""
        if node.op in ATTENTIONS and output == 0:
            return self._through_attention(node, slot, tokens)
        if node.op in ("Mul", "Where") and self._is_cleared(node, slot, tokens):
            return ()
        row, position = (
            place and self._followed(node, slot, place, count, output)
            for place, count in zip(tokens, (self._batch, self._length), strict=True)
        )
        if tokens.row and not row:
            raise Mixes(node)
        if position:
            return [Tokens(row, position)]
        if node.op in PRODUCTS and not node.attr("transA") and min(len(x.dims) for x in node.inputs) > 1:
            summed = len(node.inputs[slot].dims) - (2 if slot and not node.attr("transB") else 1)
            if tokens.position.axis == summed:
                return self._through_sum(node, row, tokens.position.run)
        if node.op == "Softmax" and softmax_axis(node) == tokens.position.axis:
            return self._with_weights(node, node.output, tokens)
        if slot == 0 and (places := self._fixed_places(node, tokens.position)):
            self.read_places.update(places)
            return ()
        raise Mixes(node)

    def _followed(self, node: Node, slot: int, place: Place, count: Dim, output: int) -> Place | None:
        if node.op in VIEW and slot == 0:  # it keeps the distance between two tokens' elements
            stride, after = place.run * product(node.inputs[0].dims[place.axis + 1 :]), node.output.dims
            runs = ((axis, divide_exactly(stride, product(after[axis + 1 :]))) for axis in range(len(after)))
            fitting = (Place(n, run) for n, run in runs if run and divide_exactly(after[n], run * count) is not None)
            return next(fitting, None)
        if node.op in _ROTATIONS and slot == 0 and place.axis + 1 < len(node.output.dims):
            return place  # it goes by a token's position, and mixes none
        axis = destination(node, slot, place.axis, output)
        return None if axis is None else Place(axis, place.run)

    def _is_cleared(self, node: Node, slot: int, tokens: Tokens) -> bool:
        """Whether the input is multiplied by 0, or not chosen, at all padded tokens."""
        shift = len(node.output.dims) - len(node.inputs[slot].dims)
        if node.output.shape is None or (node.op == "Where" and slot == 0):
            return False
        there = _shifted(tokens, shift)

        def is_unused(probe: Probe) -> Array:
            if node.op == "Mul":
                return probe.is_zero(node.inputs[1 - slot])
            condition = probe.exactly(node.inputs[0])
            return np.asarray(condition is not None and condition == (slot == 2))

        return self._holds(is_unused, node.output, there)

    def _through_sum(self, node: Node, row: Place | None, run: Dim) -> Iterable[Tokens]:
        """A product that sums over the tokens, with weights in one of its factors."""
        for slot, weights in enumerate(node.inputs):
            rank = len(weights.dims)
            summed = Place(rank - (2 if slot and not node.attr("transB") else 1), run)
            own_row = row and Place(row.axis + rank - len(node.output.dims), row.run)
            has_rows = not row or (own_row and 0 <= own_row.axis < rank - 2)
            if has_rows and self._holds(partial(Probe.is_zero, value=weights), weights, Tokens(own_row, summed)):
                return ()
        weights = node.inputs[0]
        if weights.rank != node.output.rank or (row and row.axis >= len(weights.dims) - 2):
            raise Mixes(node)
        return self._with_weights(node, weights, Tokens(row, Place(len(weights.dims) - 1, run)))

    def _with_weights(self, node: Node, weights: Value, keys: Tokens) -> Iterable[Tokens]:
        if (stale := self.weighed(weights, keys)) is None:
            raise Mixes(node)
        return stale

    def weighed(self, weights: Value, keys: Tokens) -> list[Tokens] | None:
        """None if padded keys have weight. For a padded query they may, whose result is then stale."""
        is_zero = partial(Probe.is_zero, value=weights)
        if self._holds(is_zero, weights, keys):
            return []
        queries = Tokens(keys.row, Place(len(weights.dims) - 2))
        is_self = weights.dims[-2:-1] == (self._length,) and queries.position.axis != keys.position.axis
        return [queries] if is_self and self._holds(is_zero, weights, keys, queries) else None

    def _through_attention(self, node: Node, slot: int, tokens: Tokens) -> Iterable[Tokens]:
        slots, rank = ATTENTIONS[node.op], len(node.inputs[slot].dims)
        queries = self.at(0, len(node.output.dims) - 2)
        is_bias = slot == slots.bias and rank == 4
        if slot not in slots.keys and (is_bias or slot == 0) and tokens == self.at(0, rank - 2):
            return [queries]
        keys = self.at(0, 3 if is_bias else rank - 2)
        if not (is_bias or slot in slots.keys) or rank not in (3, 4) or tokens != keys:
            raise Mixes(node)
        if (
            node.operand("past_key")
            or node.operand("past")
            or node.inputs[slot].dims[keys.position.axis] != self._length
        ):
            raise Mixes(node)
        scores, is_hidden = Value(), partial(Probe.hidden_keys, node=node)
        scores.shape = (self._batch, 1, node.inputs[0].dims[-2], self._length)
        if self._holds(is_hidden, scores, self.at(0, 3)):
            return [queries] if slot == 0 else ()
        if scores.shape[2] == self._length and self._holds(is_hidden, scores, self.at(0, 3), self.at(0, 2)):
            return [queries]
        raise Mixes(node)

    def _holds(self, fact: Callable[[Probe], Array], value: Value, tokens: Tokens, *excused: Tokens) -> bool:
        """Whether a fact is true of a value at all padded tokens."""

        def holds(probe: Probe) -> bool:
            if not (found := fact(probe)).any():
                return False
            excuses = [~probe.is_padding(tokens, value), *(probe.is_padding(each, value) for each in excused)]
            return bool(reduce(np.logical_or, excuses, found).all())

        try:
            with np.errstate(all="ignore"):
                return all(map(holds, self._probes))
        except ValueError:  # the sizes that were made up do not fit together
            return False

    def _fixed_places(self, node: Node, position: Place) -> list[int]:
        if position.run != 1 or node.inputs[0].dims[position.axis] != self._length:
            return []
        if node.op == "Gather" and axis_of(node) == position.axis and (index := node.inputs[1].const):
            return [int(index.array().item())] if index.size == 1 else []
        cut = (cuts_of(node) or {}).get(position.axis) if node.op == "Slice" else None
        if cut and isinstance(cut.start, int) and isinstance(cut.end, int) and cut.step == 1:
            return [cut.start] if cut.end == cut.start + 1 or (cut.start == -1 and cut.end >= _END) else []
        return []


def _shifted(tokens: Tokens, by: int) -> Tokens:
    row, position = tokens
    return Tokens(row and Place(row.axis + by, row.run), Place(position.axis + by, position.run))
