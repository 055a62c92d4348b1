"""Each layer has a few encodings, from the fastest to the finest, and then float.

To rank them, each encoding's effect on the outputs is measured. The steps that remove the most error for the time that
they cost come first.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from graphlathe.compress.calibration import Statistics
from graphlathe.compress.int8.emit import Quantization, smooths_for_free
from graphlathe.compress.int8.encodings import Encoder
from graphlathe.compress.int8.forms import forms_for
from graphlathe.compress.int8.fused import has_fused_kernel, is_whole
from graphlathe.compress.int8.layers import Encoding, Layer, layers_of
from graphlathe.compress.int8.static import FOLLOWERS, activated
from graphlathe.compress.int8.storage import is_foldable
from graphlathe.compress.int8.weights import REAL_TYPES, SMALLEST_WEIGHT, Use, uses_of
from graphlathe.compress.probing import Perturbation
from graphlathe.compress.scheme import Levels, Scheme, Workbench, nothing_converted
from graphlathe.contract import Loss
from graphlathe.errors import CannotConvert
from graphlathe.ir import Node, dtypes
from graphlathe.matching.selection import chosen_nodes
from graphlathe.report import KeptNode, LayerError, Precision
from graphlathe.rewrite.integers import Activations
from graphlathe.runtime import RunFailed

_CALIBRATION_ROWS = 256
_INTEGER_COST = 0.4
"""The time of an integer product, as a share of the float one's."""
_PASS_COST = 12
"""One more pass over an element of the activations takes as long as this many float multiplications."""
_WORST_ERROR = 1e3
_NO_RANGES = "a Conv needs the ranges of its values, which takes two samples and a place outside any body"


class Int8(Scheme):
    phase = "quantize"
    is_fallback = False

    def __init__(self, bench: Workbench) -> None:
        self.bench, self.model, self.calibration = bench, bench.context.model, bench.calibration
        asked = bench.options.activations
        self.forms = forms_for(bench, "float" if self.is_fallback else asked)
        self.calibration.refuse_nan("int8")
        self.headroom, self.uses = self.calibration.headroom, uses_of(self.model)
        self.layers = layers_of(self.uses)
        self._rows: dict[Use, float] = {}
        """How often a run uses the weight there."""
        self._is_named, self._graphs = chosen_nodes(bench.options.keep_precision), set(self.model.graph.with_bodies())
        for layer in self.layers:
            layer.activations = self._activations(layer)
            layer.reason = self._obstacle(layer)
        with np.errstate(all="ignore"):  # what overflows here shows as an error, and its layer stays in float
            self._calibrate()
        if not self.free:
            raise nothing_converted("int8", self._summary({}).kept, self.model, "layer with a weight")
        if not self.converts_anything({}):
            raise CannotConvert(
                f"no layer of this model can have activations={asked}, such as {self.free[0].uses[0].node}; "
                "leave that option out"
            )

    @property
    def free(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.reason is None]

    def _is_watched(self, use: Use) -> bool:
        return self.calibration.has_samples and use.graph is self.model.graph

    def _activations(self, layer: Layer) -> Activations:
        if layer.kind == "product":
            return self.forms.products
        if layer.kind == "conv":
            is_static = all(use.node.op in self.forms.static_convs and self._is_watched(use) for use in layer.uses)
            return "static" if is_static else "float"
        target = self.bench.context.target
        is_fused = layer.is_aligned and all(has_fused_kernel(use.node, target) for use in layer.uses)
        return "dynamic" if is_fused and self.forms.products == "dynamic" else "float"

    def _obstacle(self, layer: Layer) -> str | None:
        """Why the layer stays as it is whatever the budget. A copy in int8 beside it would only add to the file."""
        if reason := next(filter(None, map(self._own_obstacle, layer.uses)), None):
            return reason
        if layer.kind != "quantizer" and any(use.kind == "quantizer" for use in layer.uses):
            return "its weight is read both with and without a QuantizeLinear"
        if self.is_fallback and self.forms.support.has_doubtful_products and layer.kind == "product":
            return "the target's runtime is slower with this weight in int8; activations=float stores it so anyway"
        gains_anyway = layer.kind == "quantizer" or (layer.kind == "conv" and layer.activations == "static")
        scales = layer.tensor.shape[layer.uses[0].source_axis]
        is_small = layer.tensor.size < max(SMALLEST_WEIGHT, 2 * scales) and not gains_anyway
        if is_small and layer.kind == "conv" and layer.uses[0].node.op in self.forms.static_convs:
            return _NO_RANGES
        return "its weight is too small to gain from int8" if is_small else None

    def _own_obstacle(self, use: Use) -> str | None:
        if use.tensor.dtype not in REAL_TYPES:
            return "its weight is quantized already"
        if self._is_named(use.node):
            return "keep_precision names it"
        if not use.source.const:
            return "its weight is also an input"
        if use.graph not in self._graphs or self.model.callee(use.node):
            return "its layer is inside a function"
        if use.kind == "quantizer":
            return None if is_foldable(use.node) else "it is quantized in blocks, to another type or by computed scales"
        return f"int8 has no form for this input of {use.node.operator.op_type}" if use.axis is None else None

    def _calibrate(self) -> None:
        layers = self.free
        watched = [u for each in layers if each.activations != "float" for u in each.computing if self._is_watched(u)]
        convs = [use.node for use in watched if use.kind == "conv"]
        nodes = self.model.graph.nodes if convs else ()
        followers = [node for node in nodes if node.op in FOLLOWERS and node.output.dtype in dtypes.FLOATS]
        ranged = {node.inputs[0].name for node in convs} | {activated(node).name for node in (*convs, *followers)}
        sampled = {use.data.name for use in watched if use.kind == "product"}
        statistics = self.calibration.collect(ranged, sampled, _CALIBRATION_ROWS)
        self.encoder = Encoder(self.bench.context, self.forms, statistics.ranges, statistics.envelopes)
        for number, layer in enumerate(layers, 1):
            self.bench.progress(f"quantize layer {number} of {len(layers)}")
            layer.encodings = self._encodings_of(layer, statistics)
            layer.reason = None if layer.encodings else "its weight or its values are not finite"

    def _encodings_of(self, layer: Layer, statistics: Statistics) -> list[Encoding]:
        if not np.isfinite(layer.tensor.array().astype(np.float32, copy=False)).all():
            return []
        if layer.kind == "quantizer":  # its own scales hold
            return [Encoding(layer.tensor, np.ones(1, np.float32), 0, "static")]
        if layer.kind == "conv" and layer.activations == "static":
            names = {value.name for use in layer.uses for value in (use.data, activated(use.node))}
            return [self.encoder.plain(layer)] if names <= statistics.ranges.keys() else []
        uses = layer.computing if layer.kind == "product" and layer.activations != "float" else []
        seen = [statistics.rows.get(use.data.name, []) if self._is_watched(use) else [] for use in uses]
        if not (seen and all(seen)):
            return [self.encoder.plain(layer)]
        first, later = [feeds[0] for feeds in seen], [rows for feeds in seen for rows in feeds[1:]]
        if not np.isfinite(rows := np.concatenate(first + later).astype(np.float32)).all():
            return []
        encodings = self.encoder.for_product(layer, rows)
        if not later or layer.is_looked_up:  # a table is best rounded to the nearest
            return encodings
        # The first sample is left out, or probing with it would not see what the weights cost.
        return self.encoder.rounded_against(rows[sum(map(len, first)) :], layer, encodings)

    def _probe(self) -> None:
        """Measure what each encoding does to the outputs when it alone is in int8."""
        lossy = [layer for layer in self.free if layer.kind != "quantizer"]
        visible = [layer for layer in lossy if all(use.graph is self.model.graph for use in layer.uses)]
        uses, feed = [use for layer in visible for use in layer.uses], self.calibration.feeds[0]
        types = {use.result.name: use.result.dtype for use in uses}
        data = {use: use.data.name for use in uses if use.kind != "other" and not use.data.const}
        values = dict(self.calibration.values({*types, *data.values()}, [feed]))
        model = Perturbation(self.calibration, list(types), feed, types)
        for number, layer in enumerate(visible, 1):
            self.bench.progress(f"probe layer {number} of {len(visible)}")
            seen = {use: (values[data[use]] if use in data else None, values[use.result.name]) for use in layer.uses}
            self._rows |= {use: y.size / len(layer.encodings[0].scales) for use, (_, y) in seen.items()}
            for encoding in layer.encodings:
                errors = {u.result.name: self.encoder.local_error(layer, u, encoding, *xy) for u, xy in seen.items()}
                try:
                    layer.errors.append(min(_WORST_ERROR, model.effect(errors)))
                except RunFailed:  # the error has flipped a decision
                    layer.errors.append(_WORST_ERROR)
        typical = float(np.median([layer.errors[-1] for layer in visible] or [1]))
        for layer in self.free:
            layer.errors = layer.errors or [typical if layer in lossy else 0.0] * len(layer.encodings)

    def _cost(self, layer: Layer, level: int) -> float:
        """The time at a level, in float multiplications. The level after the last encoding is float."""
        size, is_float = layer.tensor.size, level == len(layer.encodings)
        if layer.activations == "float":  # it is no faster, but smaller
            return size * is_float
        rows = sum(self._rows.get(use, 1) for use in layer.computing)
        if is_float or layer.kind != "product":
            return rows * size * (1 if is_float else _INTEGER_COST)
        encoding = layer.encodings[level]
        outputs = len(encoding.scales)
        steps = (encoding.smoothing is not None) + (encoding.centre is not None)
        steps *= not smooths_for_free(layer.computing[0].data)
        passes = size / outputs * (3 * encoding.by_row + steps) + outputs * encoding.by_row
        return rows * (size * _INTEGER_COST + passes * _PASS_COST)

    def refinements(self) -> list[tuple[int, int]]:
        """Layers and their next levels, those that remove the most squared error for their time first."""
        with np.errstate(all="ignore"):
            self._probe()
        steps = []
        for index, layer in enumerate(self.layers):
            level, errors, worth = 0, [*layer.errors, 0.0], math.inf
            costs = [self._cost(layer, n) for n in range(len(errors))]
            while level < len(layer.encodings):
                gains = {
                    later: (errors[level] ** 2 - errors[later] ** 2) / max(costs[later] - costs[level], 1)
                    for later in range(level + 1, len(errors))
                }
                level = max(gains, key=lambda later: (gains[later], later))
                worth = min(worth, gains[level])
                steps.append((-worth, index, level))
        return [(index, level) for _, index, level in sorted(steps)]

    def _chosen(self, levels: Levels) -> dict[Layer, Encoding]:
        places = ((layer, levels.get(index, 0)) for index, layer in enumerate(self.layers))
        return {layer: layer.encodings[level] for layer, level in places if level < len(layer.encodings)}

    def converts_anything(self, levels: Levels) -> bool:
        """If `activations` is given, only a layer that has them counts."""
        found, asked = _activations_by_node(self._chosen(levels)).values(), self.bench.options.activations
        return asked in found if asked in ("dynamic", "static") else bool(found)

    def recipe(self, levels: Levels) -> Quantization:
        chosen, places = self._chosen(levels), {use: index for index, use in enumerate(self.uses)}
        pairs = [(use, encoding) for layer, encoding in chosen.items() for use in layer.uses]
        static = [(use, e) for use, e in pairs if e.activations == "static" and use.kind in ("conv", "product")]
        return Quantization(
            self.forms,
            {places[use]: encoding for use, encoding in pairs},
            {places[use]: self.encoder.span(use, encoding) for use, encoding in static},
            self.encoder.ranges,
            Loss(self._summary(chosen), needs_budgets=True, held_out=[self.calibration.held_out]),
            self.calibration.note("int8"),
            list(self._hints(chosen)),
        )

    def _hints(self, chosen: Mapping[Layer, Encoding]) -> Iterator[str]:
        if self.bench.options.activations == "float" or self.is_fallback:
            return
        nodes = [node for node, kind in _activations_by_node(chosen).items() if kind == "float" and node.op != "Gather"]
        if counts := Counter(node.operator.op_type for node in nodes):
            listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
            lacks_ranges = not self.calibration.has_samples and counts.keys() & set(self.forms.static_convs)
            advice = "; with two samples or more, Convs compute in int8 too" if lacks_ranges else ""
            yield f"only the weights are in int8 for {listed}, which saves size but no time{advice}"

    def refusal(self, least_share: float, first_reason: str | None) -> str:
        options = self.bench.options
        budget = "the budgets" if options.metric else f"max_error={options.max_error:g}"
        least = f"the least error was {least_share:.3g} times that" if least_share < math.inf else first_reason
        return f"no layer can be in int8 within {budget}; {least}"

    def _summary(self, chosen: Mapping[Layer, Encoding]) -> Precision:
        kept: dict[Node, str] = {}
        measured = []
        for layer in self.layers:
            encoding = chosen.get(layer)
            if layer.errors:
                error = layer.errors[next((n for n, each in enumerate(layer.encodings) if each is encoding), -1)]
                form = str(encoding or "float")
                measured += [LayerError(node=use.node.label, error=error, form=form) for use in layer.uses]
            if encoding is None:
                kept |= {use.node: self._why_kept(layer, use) for use in layer.uses}
        converted = _activations_by_node(chosen)
        return Precision(
            error=None,
            converted=len(converted),
            activations=dict(Counter(converted.values())),
            kept=[KeptNode(node=node.label, reason=reason) for node, reason in kept.items()],
            layers=measured,
        )

    def _why_kept(self, layer: Layer, use: Use) -> str:
        if layer.reason is None:
            return f"it alone would cost an error of {layer.errors[-1]:.2g}"
        cause = next((other for other in layer.uses if self._own_obstacle(other)), None)
        shared = f"it shares its weight with {cause.node.label!r}, which stays in float" if cause else layer.reason
        return self._own_obstacle(use) or shared


class WeightsOnly(Int8):
    """For a runtime that has turned out to fail at integer ops, or to be slow at them."""

    is_fallback = True


def _activations_by_node(chosen: Mapping[Layer, Encoding]) -> dict[Node, Activations]:
    by_slot: dict[Node, dict[int, Encoding]] = {}
    found: dict[Node, Activations] = {}
    for layer, encoding in chosen.items():
        for use in layer.uses:
            by_slot.setdefault(use.node, {})[use.slot] = encoding
            is_own = use.kind in ("conv", "product", "quantizer") and encoding.activations != "float"
            found[use.node] = encoding.activations if is_own else found.get(use.node, "float")
    return {node: "dynamic" if is_whole(node, by_slot[node]) else kind for node, kind in found.items()}


SCHEME = Int8
