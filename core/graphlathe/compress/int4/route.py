"""The layers that calibration can watch, in the order in which it meets them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphlathe.analysis.infer import Inference
from graphlathe.compress.int4.blocks import Format
from graphlathe.compress.int4.data import Data
from graphlathe.compress.int4.sweeps import Site
from graphlathe.compress.int4.weights import Layer, Weight, layers_of
from graphlathe.compress.scheme import Workbench
from graphlathe.compress.streams import with_branch_taken
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.ir import Model, Node, Value, dtypes
from graphlathe.runtime import Feed, Settings


@dataclass(frozen=True)
class Route:
    model: tuple[bytes, Settings]
    sites: Sequence[Site]
    seen: Sequence[Feed]
    """The calibration feeds that go this way."""


def route_through(bench: Workbench, weights: Sequence[tuple[Weight, Sequence[Format]]], data: Data) -> Route:
    """An exporter may put a whole decoder into each branch of an If. The route then takes one, and the other shares
    its weights."""
    model, runner, seen = bench.context.model, bench.calibration.runner, data.seen
    [runnable] = runner.parts
    proto = runnable.copy()
    if switch := _main_switch(model):
        name = switch.inputs[0].name
        taken, *others = (bool(np.all(values[name])) for values in runner.observe([name], [data.probe, *seen]))
        seen = [feed for feed, condition in zip(seen, others, strict=True) if condition == taken]
        with_branch_taken(proto, next(value.name for value in switch.outputs if value), taken)
        (path := runnable.path.with_name("branch.onnx")).write_bytes(proto.SerializeToString())
        model = read_model(scan(path))
        Inference(model).graph(model.graph)
    owners = {matrix: index for index, (weight, _) in enumerate(weights) for matrix in (weight.matrix, *weight.gains)}
    places = {node.output[0]: place for place, node in enumerate(proto.graph.node) if node.output}
    layers = [layer for layer in layers_of(model) if layer.node in model.graph.nodes and layer.matrix in owners]
    layers = [layer for layer in layers if layer.node.output.name in places]
    # Layers that read one value come in a row, so that they can share its statistics. A bias may have to wait.
    layers.sort(key=lambda layer: places[layer.node.output.name])
    turns, firsts = dict[Value, int](), dict[Value, int]()
    for turn, layer in enumerate(layers):
        bias = layer.node.input(2)
        turns[layer.node.output] = turn if bias and not bias.const else firsts.setdefault(layer.x, turn)
    layers.sort(key=lambda layer: turns[layer.node.output])
    indices = [owners[layer.matrix] for layer in layers]
    sites = [
        _site(layer, index, *weights[index], is_shared=indices.count(index) > 1)
        for layer, index in zip(layers, indices, strict=True)
    ]
    return Route(runnable.for_the_child(proto), sites, seen)


def _main_switch(model: Model) -> Node | None:
    """The If that holds the most layers."""
    nodes = {layer.node for layer in layers_of(model)}
    counts = {
        node: sum(len(nodes.intersection(body.nodes)) for body in node.bodies)
        for node in model.graph.nodes
        if node.op == "If"
    }
    return max((node for node in counts if counts[node]), key=counts.__getitem__, default=None)


def _site(layer: Layer, index: int, weight: Weight, formats: Sequence[Format], *, is_shared: bool) -> Site:
    node, bias = layer.node, layer.node.input(2)
    return Site(
        weight=index,
        matrix=weight.matrix,
        x=layer.x.name,
        y=node.output.name,
        dtype=dtypes.to_numpy(node.output.dtype),
        is_lookup=layer.is_lookup,
        gain=node.attr("alpha") if node.op == "Gemm" else weight.gains.get(layer.matrix, 1.0),
        bias=bias.const.array() if bias.const else bias.name or None,
        beta=node.attr("beta"),
        formats=formats,
        is_shared=is_shared,
        is_table=any(each.is_lookup for each in weight.layers.values()),
    )
