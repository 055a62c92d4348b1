"""Layers run on the real tokens only, once it is shown that the padded ones reach nothing that counts."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphlathe.contract import Adapter, Contract
from graphlathe.errors import CannotConvert, InvalidOption, unknown_name
from graphlathe.ir import Endpoint, Graph, Model, Node, Value, dtypes, order
from graphlathe.ir.dim import unknowns_in
from graphlathe.ops.traits import QUANTIZER
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.runtime import Feed
from graphlathe.transforms.transform import Source, Transform
from graphlathe.transforms.unpad import ROW_BY_ROW, UnpadOptions
from graphlathe.transforms.unpad.masks import in_turn, padded_rows
from graphlathe.transforms.unpad.packing import Packer
from graphlathe.transforms.unpad.probes import MaskValues, Probe
from graphlathe.transforms.unpad.reach import Mixes, Reach
from graphlathe.transforms.unpad.regions import Packed, packed_nodes
from graphlathe.transforms.unpad.row_by_row import attention_blocks

_PASS = "skip_padding"
_FIRST_OPSET = 9
"""The first with NonZero and Where."""
_PROBED_LENGTH = 11


class Axes(NamedTuple):
    """Where an output has the axes of the mask."""

    row: int | None
    position: int


class Step(Transform[UnpadOptions]):
    phase = "restructure"

    def __init__(self, options: UnpadOptions, source: Source) -> None:
        super().__init__(options, source)
        self.name, self._rows_made, self._has_seen_sample = options.unpad or "", 0, False

    def check(self, model: Model) -> None:
        self._mask(model.graph)

    def _mask(self, graph: Graph) -> Value:
        inputs = {value.name: value for value in graph.inputs}
        if self.name not in inputs:
            raise unknown_name("input for unpad", self.name, inputs)
        mask = inputs[self.name]
        if mask.rank != 2 or mask.dtype not in dtypes.NATIVE:
            raise InvalidOption(f"unpad: {self.name!r} is no mask, which holds numbers as [batch, tokens]")
        if mask.dims[1] in (0, 1) or mask.dims[0] == 0:
            raise CannotConvert(f"unpad: {self.name!r} has no room for padding")
        return mask

    def fit(self, feed: Feed) -> Feed:
        mask = feed.get(self.name)
        if mask is None or mask.ndim != 2 or not mask.size:
            return feed
        rows = in_turn(padded_rows(mask.shape[1]), len(mask), self._rows_made)
        if self._rows_made and len(rows) > 2:
            rows[-1] = False
        self._rows_made += len(rows)
        return feed | {self.name: rows.astype(mask.dtype)}

    def feeds_of(self, sample: Feed, label: str) -> list[Feed]:
        """A sample without padding would prove little, so if the first has none, a copy of it gets some."""
        mask = sample.get(self.name)
        if self._has_seen_sample or mask is None or mask.ndim != 2 or mask.shape[1] < 2:
            return [sample]
        self._has_seen_sample = True
        padded = mask * padded_rows(mask.shape[1])[0]
        return [sample, sample | {self.name: padded}] if mask.all() else [sample]

    def apply(self, manager: PassManager, contract: Contract) -> None:
        def skip_padding(graph: Graph, context: Context) -> None:
            contract.adapters.append(Unpadded(self.name, _skip_padding(self._mask(graph), Builder(graph, context))))
            contract.assumptions.append(
                f"unpad: {self.name!r} holds only 0 and 1, and the original's values at padded tokens are finite"
            )

        Pass(_PASS, skip_padding)(manager)


class Unpadded(Adapter):
    def __init__(self, mask: str, cleared: Mapping[str, Sequence[Axes]]) -> None:
        self.mask, self.cleared = mask, cleared
        if cleared:
            self.note = f"the padded tokens of {', '.join(map(repr, cleared))} were held against zeros"

    def expected(self, feed: Feed, values: Feed) -> Feed:
        values, is_padding = dict(values), feed[self.mask] == 0
        for name in self.cleared.keys() & values.keys():
            values[name] = array = np.array(values[name])
            for row, position in self.cleared[name]:
                if row is None:
                    np.moveaxis(array, position, 0)[is_padding[0]] = 0
                else:
                    np.moveaxis(array, (row, position), (0, 1))[is_padding] = 0
        return values


def _skip_padding(mask: Value, build: Builder) -> dict[str, list[Axes]]:
    """Returns the outputs that have zeros at padded tokens."""
    graph, context, model = build.graph, build.context, build.context.model
    if graph.opset < _FIRST_OPSET:
        raise CannotConvert(f"unpad needs opset {_FIRST_OPSET}, and the model has {graph.opset}; set a newer `opset`")
    order.sort(graph)
    values = MaskValues(model, mask)
    packed = packed_nodes(model, mask, values.of_mask)
    if not packed:
        raise CannotConvert(
            f"unpad: no layer is known to work on one row for each token of {mask.name!r}. The mask of a "
            "decoder also covers its cache. If only the names of the inputs' dims differ, set them with input_shapes"
        )
    reach, on_the_right_only = _reach(values, packed, build)
    ends = {end: _axes_to_clear(end, reach, mask) for end in graph.endpoints if end.value in reach.stale}
    is_wanted = context.allows(ROW_BY_ROW) and context.target.uses_cpu_provider and "Scan" not in context.target.avoided
    blocks = attention_blocks(model, mask, packed, reach) if is_wanted else []
    packer = Packer(build, mask, reach.read_places, on_the_right_only=on_the_right_only)
    packer.rewrite(packed, blocks)
    build.position = len(graph.nodes)
    for end, places in ends.items():
        for axes in places:
            build.set_inputs(end, [packer.cleared(end.value, *axes)])
    build.sweep()
    order.sort(graph)
    context.count(_PASS, times=len(packed))
    for block in blocks:
        context.count(ROW_BY_ROW.name, block.nodes[-1])
    return {end.name: places for end, places in ends.items() if end in graph.outputs}


def _reach(values: MaskValues, packed: Mapping[Node, Packed], build: Builder) -> tuple[Reach, bool]:
    """Also says whether the model only hides padding on the right, as one does that counts the real tokens."""
    batch, length = values.mask.dims
    if batch == length and any(unknowns_in(batch)):
        raise CannotConvert(f"unpad: both dims of {values.mask.name!r} have one name; set others with input_shapes")
    for on_the_right_only in (False, True):
        rows = padded_rows(length if isinstance(length, int) else _PROBED_LENGTH, on_the_right_only=on_the_right_only)
        count = batch if isinstance(batch, int) else len(rows)
        masks = (in_turn(rows, count, start) for start in range(0, len(rows), count))
        probes = [Probe(values, mask, packed, build) for mask in masks if not mask.all()]
        try:
            return Reach(build.graph, values.mask, packed, probes), on_the_right_only
        except Mixes as error:
            node = error.node
    advice = "; start from the float model, and add precision=int8" if node.op in QUANTIZER else ""
    raise CannotConvert(
        f"unpad: the tokens at which {values.mask.name!r} is 0 may reach an output through {node}{advice}"
    )


def _axes_to_clear(end: Endpoint, reach: Reach, mask: Value) -> list[Axes]:
    found = reach.stale[end.value]
    for place, size in itertools.chain.from_iterable(zip(tokens, mask.dims, strict=True) for tokens in found):
        if place and end.value.dims[place.axis] != size:
            raise CannotConvert(
                f"unpad: in the output {end.name!r}, {end.value.maker} leaves the tokens no axis of their own"
            )
    return sorted((Axes(row and row.axis, position.axis) for row, position in found), key=lambda axes: axes.position)
