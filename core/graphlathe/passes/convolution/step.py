"""Giving layers their forms. What lies between two Winograd layers works on their tables, and needs no image."""

from collections.abc import Mapping, Sequence

from graphlathe.errors import CannotConvert
from graphlathe.ir import Graph, Node, Value, dtypes
from graphlathe.ops.parameters import axis_of
from graphlathe.ops.traits import ELEMENTWISE
from graphlathe.passes.convolution import FORMS, Form, numbered_forms
from graphlathe.passes.convolution.layers import FIRST_OPSET, Layer, layers_of
from graphlathe.passes.convolution.low_resolution import at_low_resolution
from graphlathe.passes.convolution.pixels import Pixels, Span, Tables
from graphlathe.passes.convolution.winograd import winograd
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context


def respell_convs(graph: Graph, context: Context, enable: Sequence[str], everywhere: set[str]) -> None:
    """A layer that `enable` does not number gets the first form that it takes, of those named in `everywhere`."""
    layers, numbered = layers_of(context.model), numbered_forms(enable)
    for number, form in numbered.items():
        if number not in layers:
            found = f"has {len(layers)}" if graph.opset >= FIRST_OPSET else f"needs opset {FIRST_OPSET} to have any"
            raise CannotConvert(f"enable names layer {number} of the Convs with a cheaper form, but the model {found}")
        if not layers[number].takes(form):
            raise CannotConvert(f"{form.name} does not fit layer {number}, which is the {layers[number].node}")
    chosen = {}
    for number, layer in layers.items():
        forms = [numbered[number]] if number in numbered else [form for form in FORMS if form.name in everywhere]
        if fitting := [form for form in forms if context.allows(form) and layer.takes(form)]:
            chosen[layer.node] = layer, fitting[0]
    give_forms(chosen, Builder(graph, context))


def give_forms(chosen: Mapping[Node, tuple[Layer, Form]], build: Builder) -> None:
    nodes, tables = list(build.graph.nodes), Tables(build)
    region = _Region(tables)
    wanted = {part.image for layer, form in chosen.values() if form.tile for part in layer.parts}
    for node in reversed(nodes):
        if node.outputs and node.output in wanted:
            wanted.update(_images_of(node))
    results: dict[Value, Value] = {}
    for node in nodes:
        build.position = node.position
        if node in chosen:
            layer, form = chosen[node]
            build.context.count(form.name, node)
            if form.tile:
                images = [region.pixels(part.image, len(part.channels)) for part in layer.parts]
                region.held[node.output] = winograd(layer, form, images, tables)
            else:
                results[node.output] = at_low_resolution(layer, build)
        elif node.op == "Shape" and (x := region.held.get(node.inputs[0])):
            shape: list[Value | int] = [x.batch, x.channels, *x.sides]
            if sizes := shape[node.attr("start") : node.attr("end")]:
                results[node.output] = tables.vector(*sizes)
        elif region.should_take(node, wanted):
            region.take(node)
        if node.outputs and node.output in region.held:
            results[node.output] = tables.as_image(region.held[node.output])  # swept away unless something reads it
    for old, new in results.items():
        build.replace(old, new)
    build.sweep()


def _images_of(node: Node) -> list[Value]:
    """The images that a node reads, if it can work on their tables."""
    if node.op not in ELEMENTWISE and node.op not in ("Concat", "MaxPool", "PRelu"):
        return []
    shape, images = node.output.dims, [value for value in node.inputs if value and not _is_per_channel(value)]
    if not all(x.rank == 4 and x.dtype == dtypes.FLOAT and isinstance(x.dims[1], int) for x in (node.output, *images)):
        return []
    if node.op == "Concat":
        fits = axis_of(node) == 1 and images == node.inputs and all(x.dims[1] for x in images)
    elif node.op == "MaxPool":
        is_plain = not (any(node.outputs[1:]) or any(node.attr("pads") or ()) or node.attr("ceil_mode"))
        is_dense = node.attr("auto_pad") in ("NOTSET", "VALID") and set(node.attr("dilations") or [1]) == {1}
        fits = is_plain and is_dense and node.attr("strides") == node.attr("kernel_shape")
    else:
        fits = all(x.shape == shape for x in images)
    return images if fits else []


def _is_per_channel(value: Value) -> bool:
    return bool(value.const) and all(dim == 1 for axis, dim in enumerate(value.dims[::-1]) if axis != 2)


class _Region:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.build = tables, tables.build
        self.held: dict[Value, Pixels] = {}
        """The images that are computed as tables."""

    def pixels(self, image: Value, channels: int = 0) -> Pixels:
        return self.held.get(image) or self.tables.of_image(image, channels or _channels(image))

    def should_take(self, node: Node, wanted: set[Value]) -> bool:
        """Always on the way to another layer, and else only where a table serves as well as an image."""
        is_held = [image in self.held for image in _images_of(node)]
        return any(is_held) and (node.output in wanted or (all(is_held) and node.op not in ("Concat", "MaxPool")))

    def take(self, node: Node) -> None:
        """Do to the tables what the node does to their images."""
        op, images = self.build.op, _images_of(node)
        first = next(self.held[image] for image in reversed(images) if image in self.held)
        if node.op == "MaxPool":
            self.held[node.output] = self._pooled(node, first)
            return
        tables = {image: self.tables.retiled(self.pixels(image), first.tile).table for image in images}
        operands = (tables.get(x) or (op("Reshape", x, [-1]) if x.rank else x) for x in node.inputs)
        table = op(node.op, *operands, **node.attrs | ({"axis": 1} if node.op == "Concat" else {}))
        self.held[node.output] = first._replace(table=table, channels=_channels(node.output))

    def _pooled(self, node: Node, x: Pixels) -> Pixels:
        op, tables, kernel = self.build.op, self.tables, node.attr("kernel_shape")
        # Div rounds toward 0, so a side that is shorter than the window keeps one pixel, as it does in onnxruntime.
        sides = tuple(
            tables.size(dim, tables.plus(op("Div", tables.plus(side, -size), size), 1))
            for dim, side, size in zip(node.output.dims[2:], x.sides, kernel, strict=True)
        )
        spans = [Span(side, size, range(size)) for side, size in zip(sides, kernel, strict=True)]
        windows = op("Reshape", tables.windows(x, spans, pads=False), [kernel[0] * kernel[1], -1, x.channels])
        return x._replace(table=op("ReduceMax", windows, axes=[0], keepdims=0), sides=sides, tile=1)


def _channels(image: Value) -> int:
    count = image.dims[1]
    assert isinstance(count, int)
    return count
