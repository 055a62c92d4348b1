"""The ops whose meaning or decomposition changed in some opset, on the way up to it."""

import numpy as np
from onnx import GraphProto, ValueInfoProto

from graphlathe.ir import Endpoint, Graph, Node, Value, dtypes, find_operator
from graphlathe.ir.declarations import store_type
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, rank_of
from graphlathe.ops.parameters import axis_of, static_shape
from graphlathe.rewrite.rule import Replacement, require

change = Decompositions()
NOTHING = np.zeros(0, np.float32)
OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}
"""HammingWindow's coefficients before opset 29."""


def is_on_last_axis(node: Node) -> bool:
    x, axis = node.inputs[0], axis_of(node)
    return node.attr("axis") == -1 or (x.shape is not None and axis is not None and set(x.dims[axis + 1 :]) <= {1})


def has_whole_scales(node: Node) -> bool:
    """For a Resize."""
    before, after = static_shape(node.inputs[0]), static_shape(node.output)
    if (scales := node.operand("scales").const) and scales.size:
        return bool((scales.array() % 1 == 0).all())
    return bool(before and after) and all(a and b % a == 0 for a, b in zip(before or (), after or (), strict=True))


@change("Hardmax LogSoftmax Softmax", 13)
def flatten_by_hand(node: Node, build: Decomposer) -> Replacement:
    if is_on_last_axis(node):
        return None
    x = node.inputs[0]
    [rows] = build.as_of(13, node, build.op("Flatten", x, axis=node.attr("axis")), axis=-1)
    return build.op("Reshape", rows, build.op("Shape", x), allowzero=1)


@change("Upsample", 10)
def upsample_as_resize(node: Node, build: Decomposer) -> Replacement:
    scales = node.input(1) or build.const(np.array(node.attr("scales"), np.float32))
    return _resize(node, node.inputs[0], scales, "floor", build)


@change("Resize", 11)
def name_the_old_rounding(node: Node, build: Decomposer) -> Replacement:
    """Opset 10 rounds down along an axis that grows, and up along one that shrinks."""
    x, scales = node.inputs
    known = scales.const.array() if scales.const else np.array([0, 2])
    if node.attr("mode") != "nearest" or (known >= 1).all():
        return _resize(node, x, scales, "floor", build)
    x = _resize(node, x, build.op("Min", scales, 1.0), "ceil", build)
    return x if (known <= 1).all() else _resize(node, x, build.op("Max", scales, 1.0), "floor", build)


def _resize(node: Node, x: Value, scales: Value, rounding: str, build: Decomposer) -> Value:
    mode = "nearest" if node.attr("mode") == "nearest" else "linear"
    return build.op(
        "Resize", x, ABSENT, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
    )


@change("Resize", 13)
def drop_retired_mode(node: Node, build: Decomposer) -> Replacement:
    mode = node.attr("coordinate_transformation_mode")
    if mode == "tf_half_pixel_for_nn":
        is_alike = (node.attr("mode"), node.attr("nearest_mode")) == ("nearest", "floor") and has_whole_scales(node)
        require(is_alike, "tf_half_pixel_for_nn is retired, and no other mode picks the same pixels")
        mode = "asymmetric"
    operands = [ABSENT if index and value.shape == (0,) else value for index, value in enumerate(node.inputs)]
    return build.as_of(13, node, *operands, coordinate_transformation_mode=mode)


@change("Scatter", 11)
def rename_scatter(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(11, node, op="ScatterElements")


@change("GridSample", 20)
def rename_modes(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(20, node, mode=node.attr("mode").removeprefix("bi"))


@change("RoiAlign", 16)
def keep_old_coordinates(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(16, node, coordinate_transformation_mode="output_half_pixel")


@change("Split", 18)
def count_the_outputs(node: Node, build: Decomposer) -> Replacement:
    return None if node.has("split") else build.as_of(18, node, num_outputs=len(node.outputs))


@change("DFT", 20)
def name_the_axis(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(20, node, axis=np.array(node.attr("axis")))


@change("HammingWindow", 29)
def name_the_old_coefficients(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(29, node, alpha=OLD_HAMMING["alpha"], beta=OLD_HAMMING["beta"])


@change("GroupNormalization", 21)
def spread_over_channels(node: Node, build: Decomposer) -> Replacement:
    x, groups = node.inputs[0], node.attr("num_groups")
    channels = x.dims[1] if rank_of(x) > 1 else None
    owners = np.arange(groups).repeat(require(isinstance(channels, int) and channels // groups, "its channels vary"))
    return build.as_of(21, node, x, *(build.op("Gather", value, owners) for value in node.inputs[1:]))


@change("BatchNormalization", 14)
def refuse_training(node: Node, _: Decomposer) -> Replacement:
    require(not any(node.outputs[1:]), "it is in training mode, whose outputs changed in opset 14")
    return None


@change("Dropout", 12)
def refuse_a_read_mask(node: Node, _: Decomposer) -> Replacement:
    require(not any(node.outputs[1:]), "its mask is read, whose values change in opset 12")
    return None


@change("Scan", 9)
def scan_each_sample(node: Node, build: Decomposer) -> Replacement:
    """The first Scan has a batch axis in front of everything, so another Scan now walks along that."""
    lengths, *operands = node.operands
    require(not lengths, "later versions have no sequence_lens")
    scan = find_operator("", "Scan", build.opset)
    body = Graph(build.graph.opsets, GraphProto(name="sample"))
    body.inputs, body.captures = [_row_of(value) for value in operands], [Value(v.name) for v in node.captured]
    attrs = {"scan_input_directions" if name == "directions" else name: value for name, value in node.attrs.items()}
    inner = Node(scan, [*body.inputs, *body.captures], attrs)
    inner.bodies, inner.outputs, body.nodes = node.bodies, [Value("", inner) for _ in node.outputs], {inner: None}
    body.outputs = [Endpoint(value, ValueInfoProto(name=f"sample {n}")) for n, value in enumerate(inner.outputs)]
    outer = Node(scan, [*operands, *node.captured], {"body": body, "num_scan_inputs": len(operands)})
    outer.name, outer.bodies, outer.outputs = node.name, [body], [Value("", outer) for _ in node.outputs]
    build.add(outer)
    build.context.inference.node(outer)
    for endpoint in body.outputs:
        store_type(endpoint.info.type, endpoint.value)
    return outer.outputs


def _row_of(value: Value) -> Value:
    row = Value(f"{value.name} sample")
    row.dtype, row.shape, row.declared = value.dtype or dtypes.FLOAT, value.shape and value.shape[1:], ValueInfoProto()
    store_type(row.declared.type, row)
    return row
