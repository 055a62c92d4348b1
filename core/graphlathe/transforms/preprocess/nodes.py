"""The nodes that prepare inputs and turn outputs. The rules then fold what they can into the first layer."""

import numpy as np
from onnx import ValueInfoProto

from graphlathe.ir import Array, Graph, Value, dtypes, order
from graphlathe.ir.declarations import declared_shape, permute_dims
from graphlathe.passes.interface import redirect_output
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.transforms.preprocess.planning import Plan, Preparation, to_other_layout

PREPROCESS = "add_preprocessing"
"""Asked for by an option, so it is not in the catalogue."""


def add_preprocessing(graph: Graph, context: Context, plan: Plan) -> None:
    build = Builder(graph, context)
    for index, old in enumerate(graph.inputs):
        if preparation := plan.inputs.get(old.name):
            graph.inputs[index] = new = _new_input(old, preparation)
            old.name, old.declared = "", None
            old.replace_with(_prepared(new, preparation, build))
            for kept in (kept for kept in graph.kept if kept.name == new.name):
                kept.set_inputs([new])
    build.position = len(graph.nodes)
    for endpoint in (endpoint for endpoint in graph.outputs if endpoint.name in plan.outputs):
        perm = to_other_layout(plan.outputs[endpoint.name])
        permute_dims(redirect_output(graph, endpoint, build.op("Transpose", endpoint.value, perm=list(perm))), perm)
    build.sweep()
    order.sort(graph)
    context.inference.graph(graph)
    context.count(PREPROCESS, times=len(plan.inputs) + len(plan.outputs))


def _new_input(old: Value, preparation: Preparation) -> Value:
    new = Value(old.name)
    new.dtype, new.shape, new.declared = old.dtype, old.shape, ValueInfoProto()
    assert old.declared is not None
    new.declared.CopyFrom(old.declared)
    if old.shape is not None and (declared := declared_shape(old.declared.type)):  # it may count the channels by now
        new.shape = tuple(size if isinstance(size, int) else dim for size, dim in zip(declared, old.shape, strict=True))
    if preparation.changes_layout and preparation.axis is not None:
        permute_dims(new.declared, perm := to_other_layout(preparation.axis))
        new.shape = tuple(new.dims[axis] for axis in perm)
    return new


def _prepared(x: Value, preparation: Preparation, build: Builder) -> Value:
    """The channels change places last, and the division comes before that, since a padded Conv can take in both."""

    def constant(numbers: tuple[float, ...]) -> Array:
        array = np.array(numbers[::-1] if preparation.is_reversed else numbers, dtypes.to_numpy(x.dtype))
        return array.reshape(preparation.per_channel if len(numbers) > 1 else ())

    if preparation.changes_layout:
        x = build.op("Transpose", x, perm=list(to_other_layout(preparation.new_axis)))
    if any(preparation.mean):
        x = build.op("Sub", x, constant(preparation.mean))
    if any(std != 1 for std in preparation.std):
        x = build.op("Div", x, constant(preparation.std))
    return build.op("Gather", x, [2, 1, 0], axis=preparation.axis) if preparation.is_reversed else x
