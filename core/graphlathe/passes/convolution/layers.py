"""Finding the Convs that have a cheaper form."""

from typing import NamedTuple

from graphlathe.analysis.sensitivity import forbids_rounding, mark_graph
from graphlathe.ir import Model, Node, Value, dtypes, order
from graphlathe.matching.resampling import doubled_image
from graphlathe.ops.parameters import axis_of
from graphlathe.passes.convolution import Form
from graphlathe.rewrite.builder import Builder

FIRST_OPSET = 11
"""It brought Range, and a Gemm without a bias."""


class Part(NamedTuple):
    """Some of the channels that a layer reads."""

    image: Value
    channels: range
    is_upsampled: bool = False
    """Whether it reads the image through a nearest upsampling by 2."""


class Layer(NamedTuple):
    node: Node
    parts: list[Part]
    pads: tuple[int, ...]

    @property
    def filters(self) -> int:
        return self.node.inputs[1].tensor.shape[0]

    @property
    def side(self) -> int:
        return self.node.inputs[1].tensor.shape[-1]

    def takes(self, form: Form) -> bool:
        return self.side == 3 if form.tile else any(part.is_upsampled for part in self.parts)

    def weight(self, part: Part, build: Builder) -> Value:
        """Like all that is done to the weights, this is left for the runtime to fold. The file then keeps its size."""
        whole, channels = self.node.inputs[1], part.channels
        return build.op("Slice", whole, [channels.start], [channels.stop], [1]) if len(self.parts) > 1 else whole


def layers_of(model: Model) -> dict[int, Layer]:
    """By their numbers, which count from 1 in the order of execution."""
    graph = model.graph
    if graph.opset < FIRST_OPSET:
        return {}
    order.sort(graph)
    mark_graph(graph, model)
    return dict(enumerate(filter(None, (_layer(node) for node in graph.nodes if node.op == "Conv")), 1))


def _layer(node: Node) -> Layer | None:
    x, weight = node.inputs[0], node.inputs[1].const
    if not (weight and weight.size and weight.dtype == dtypes.FLOAT and weight.shape[2:] in ((1, 1), (3, 3))):
        return None
    steps = {node.attr("group"), *(node.attr("strides") or ()), *(node.attr("dilations") or ())}
    reach, mode = weight.shape[-1] - 1, node.attr("auto_pad")
    pads = tuple(node.attr("pads") or [0] * 4) if mode == "NOTSET" else (0 if mode == "VALID" else reach // 2,) * 4
    if steps != {1} or max(pads) > reach or x.rank != 4 or forbids_rounding(node.output):
        return None
    parts = _parts(x, weight.shape[1])
    return Layer(node, parts, pads) if reach or any(part.is_upsampled for part in parts) else None


def _parts(x: Value, channels: int) -> list[Part]:
    """A Concat is only taken apart for the sake of an upsampled operand."""
    if image := doubled_image(x):
        return [Part(image, range(channels), is_upsampled=True)]
    parts, start, joined = [], 0, x.made_by("Concat")
    for value in joined.inputs if joined and axis_of(joined) == 1 else ():
        if value.rank != 4 or not isinstance(count := value.dims[1], int) or not count:
            break
        image = doubled_image(value)
        parts.append(Part(image or value, range(start, start := start + count), bool(image)))
    return parts if start == channels and any(part.is_upsampled for part in parts) else [Part(x, range(channels))]
