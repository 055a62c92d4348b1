"""Each layer has a few encodings, from the fastest to the finest, and then float.

To rank them, each encoding's effect on the outputs is measured. The steps that remove the most error for the time that
they cost come first.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from graphlathe.compress.int8.emit import FOLLOWERS, Quantization, activated
from graphlathe.compress.int8.encodings import local_error, plain_encoding, product_encodings, rounded_against
from graphlathe.compress.int8.layers import (
    FIRST_OPSET,
    PER_CHANNEL_OPSET,
    Encoding,
    kind_of,
    layers_of,
    obstacle,
    weight_of,
)
from graphlathe.compress.probing import Perturbation
from graphlathe.compress.scheme import Levels, Scheme, Workbench, nothing_converted
from graphlathe.contract import Loss
from graphlathe.errors import CannotConvert
from graphlathe.ir import Node, dtypes
from graphlathe.matching.selection import chosen_nodes
from graphlathe.report import KeptNode, LayerError, Precision
from graphlathe.runtime import RunFailed

_CALIBRATION_ROWS = 256
_INTEGER_COST = 0.4
"""The time of an integer product, as a share of the float one's."""
_PASS_COST = 12
"""One more pass over an element of the activations takes as long as this many float multiplications."""


@dataclass
class _Layer:
    index: int
    node: Node
    encodings: list[Encoding] = field(default_factory=list)
    """From the fastest to the finest."""
    errors: list[float] = field(default_factory=list)
    reason: str | None = None
    """Why it stays in float whatever the budget."""
    rows: float = 1
    """How often a run uses its weight."""

    def cost(self, level: int) -> float:
        """The time at a level, in float multiplications. The level after the last encoding is float."""
        weight = weight_of(self.node)
        if level == len(self.encodings) or self.node.op == "Gather":  # a table is no faster, but smaller
            return self.rows * weight.size * (level == len(self.encodings))
        encoding, passes = self.encodings[level], 0.0
        if self.node.op != "Conv":
            inputs, outputs = encoding.weight.shape
            passes = inputs * (3 * encoding.by_row + (encoding.smoothing is not None) + (encoding.centre is not None))
            passes += outputs * encoding.by_row
        return self.rows * (weight.size * _INTEGER_COST + passes * _PASS_COST)


class Int8(Scheme):
    phase = "quantize"

    def __init__(self, bench: Workbench) -> None:
        self.bench, self.model, self.calibration = bench, bench.context.model, bench.calibration
        if min(bench.opset, self.model.graph.opset) < FIRST_OPSET:
            raise CannotConvert(f"precision=int8 needs opset {FIRST_OPSET} or later; add opset={PER_CHANNEL_OPSET}")
        self.calibration.refuse_nan("int8")
        self.headroom, self.is_calibrated = self.calibration.headroom, self.calibration.has_samples
        self.layers = [
            _Layer(index, node, reason=self._obstacle(node)) for index, node in enumerate(layers_of(self.model))
        ]
        self.free = [layer for layer in self.layers if layer.reason is None]
        self._calibrate()
        if not self.converts_anything({}):
            raise nothing_converted("int8", self._summary({}).kept, self.model, "layer with a float32 weight")

    def _obstacle(self, node: Node) -> str | None:
        if chosen_nodes(self.bench.options.keep_precision)(node):
            return "keep_precision names it"
        if node.op == "Conv" and not (self.is_calibrated and node in self.model.graph.nodes):
            return "a Conv needs the ranges of its values, which takes two samples and a place outside any body"
        return obstacle(node)

    def _calibrate(self) -> None:
        graph, context = self.model.graph, self.bench.context
        visible = [layer.node for layer in self.free if self.is_calibrated and layer.node in graph.nodes]
        sampled = {node.inputs[0].name for node in visible if kind_of(node) == "product"}
        convs = [node for node in visible if node.op == "Conv"]
        followers = [
            node for node in graph.nodes if convs and node.op in FOLLOWERS and node.output.dtype == dtypes.FLOAT
        ]
        ranged = {node.inputs[0].name for node in convs} | {activated(node).name for node in (*convs, *followers)}
        statistics = self.calibration.collect(ranged, sampled, _CALIBRATION_ROWS)
        self.ranges, rows = statistics.ranges, statistics.rows
        for number, layer in enumerate(self.free, 1):
            self.bench.progress(f"quantize layer {number} of {len(self.free)}")
            node, seen = layer.node, rows.get(layer.node.inputs[0].name) if layer.node in visible else None
            is_ranged = node.op != "Conv" or {node.inputs[0].name, activated(node).name} <= self.ranges.keys()
            if not (
                is_ranged
                and np.isfinite(weight_of(node).array()).all()
                and all(np.isfinite(x).all() for x in seen or ())
            ):
                layer.reason = "its weight or its values are not finite"
            elif seen and kind_of(node) == "product":
                encodings = product_encodings(node, np.concatenate(seen), context)
                # The first sample is left out, or probing with it would not see what the weights cost.
                layer.encodings = (
                    rounded_against(np.concatenate(seen[1:]), node, encodings, context) if seen[1:] else encodings
                )
            else:
                encoding = plain_encoding(
                    node, context, has_one_scale=node.op == "Conv" and self.bench.opset < PER_CHANNEL_OPSET
                )
                layer.encodings = [replace(encoding, by_row=kind_of(node) == "product")]
        self.free = [layer for layer in self.free if layer.reason is None]

    def _probe(self) -> None:
        """Measure what each encoding does to the outputs when it alone is in int8."""
        visible = [layer for layer in self.free if layer.node in self.model.graph.nodes]
        nodes, feed = [layer.node for layer in visible], self.calibration.feeds[0]
        names = {value.name for node in nodes for value in (node.inputs[node.op == "Gather"], node.output)}
        values = dict(self.calibration.values(names, [feed]))
        model = Perturbation(self.calibration, [node.output.name for node in nodes], feed)
        for number, layer in enumerate(visible, 1):
            self.bench.progress(f"probe layer {number} of {len(visible)}")
            node = layer.node
            x, y = values[node.inputs[node.op == "Gather"].name], values[node.output.name]
            layer.rows = 1 if node.op == "Gather" else y.size / len(layer.encodings[0].scales)
            try:
                errors = (local_error(node, encoding, x, y, self.ranges) for encoding in layer.encodings)
                layer.errors = [min(model.effect({node.output.name: error}), 1e3) for error in errors]
            except RunFailed:  # the error has flipped a decision
                layer.errors = [1e3] * len(layer.encodings)
        typical = float(np.median([layer.errors[-1] for layer in visible] or [1]))
        for layer in self.free:
            layer.errors = layer.errors or [typical] * len(layer.encodings)

    def refinements(self) -> list[tuple[int, int]]:
        """Layers and their next levels, those that remove the most squared error for their time first."""
        self._probe()
        steps = []
        for layer in self.free:
            level, errors, worth = 0, [*layer.errors, 0.0], math.inf
            while level < len(layer.encodings):
                gains = {
                    later: (errors[level] ** 2 - errors[later] ** 2) / max(layer.cost(later) - layer.cost(level), 1)
                    for later in range(level + 1, len(errors))
                }
                level = max(gains, key=lambda later: (gains[later], later))
                worth = min(worth, gains[level])
                steps.append((-worth, layer.index, level))
        return [(index, level) for _, index, level in sorted(steps)]

    def _encodings(self, levels: Levels) -> dict[int, Encoding]:
        encodings = {
            layer.index: layer.encodings[n]
            for layer in self.free
            if (n := levels.get(layer.index, 0)) < len(layer.encodings)
        }
        still_read = {weight_of(layer.node) for layer in self.layers if layer.index not in encodings}
        for layer in self.free:
            if layer.node.op == "Gather" and weight_of(layer.node) in still_read:
                encodings.pop(layer.index, None)
        return encodings

    def converts_anything(self, levels: Levels) -> bool:
        return bool(self._encodings(levels))

    def recipe(self, levels: Levels) -> Quantization:
        encodings = self._encodings(levels)
        loss = Loss(self._summary(encodings), needs_budgets=True, held_out=self.calibration.held_out)
        return Quantization(
            encodings, self.ranges, loss, self.calibration.note("int8"), self.bench.opset >= PER_CHANNEL_OPSET
        )

    def refusal(self, least_share: float, first_reason: str | None) -> str:
        options = self.bench.options
        budget = "the budgets" if options.metric else f"max_error={options.max_error:g}"
        least = f"the least error was {least_share:.3g} times that" if least_share < math.inf else first_reason
        return f"no layer can be in int8 within {budget}; {least}"

    def _summary(self, encodings: dict[int, Encoding]) -> Precision:
        kept, layers = [], []
        for layer in self.layers:
            encoding = encodings.get(layer.index)
            if layer.errors:
                effect = layer.errors[next((n for n, each in enumerate(layer.encodings) if each is encoding), -1)]
                layers.append(LayerError(node=layer.node.label, error=effect, form=str(encoding or "float")))
            if encoding is None:
                cost = (
                    f"it alone would cost an error of {layer.errors[-1]:.2g}"
                    if layer.errors
                    else "a float layer shares its weight"
                )
                kept.append(KeptNode(node=layer.node.label, reason=layer.reason or cost))
        return Precision(error=None, converted=len(encodings), kept=kept, layers=layers)


SCHEME = Int8
