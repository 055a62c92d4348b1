"""Convolutions, pools and resampling."""

from collections.abc import Sequence

import numpy as np

from graphlathe.ir import Dim, Node, Shape
from graphlathe.ir.dim import at_least, floordiv
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.layouts import Layout
from graphlathe.ops.parameters import normalize, vector
from graphlathe.ops.routes import Routes, keeps_batch_and_channels, keeps_the_batch, mixing
from graphlathe.ops.shapes import agree
from graphlathe.ops.signature import Contradiction
from graphlathe.ops.traits import (
    CONVOLUTION,
    GLOBAL_POOL,
    KEEPS_DIMS,
    KEEPS_ELEMENTS,
    OPTIONAL_OUTPUTS,
    ROUNDS_BY_LAYOUT,
    TAKES_WEIGHTS,
    UNRELIABLE_SIZES,
)


def _per_axis(node: Node, name: str, count: int, default: int) -> Sequence[int]:
    given: Sequence[int] = node.attr(name) or [default] * count
    if len(given) != count or min(given, default=default) < default:
        raise Contradiction(f"its {name} {list(given)} do not fit its input")
    return given


def _geometry(node: Node, kernel: Sequence[Dim], shape: Shape) -> list[tuple[Dim, Dim, int, int]]:
    """For each spatial axis: its size, the window's reach, the stride, and the padding on both sides together."""
    count = len(shape) - 2
    if len(kernel) != count:
        raise Contradiction(f"a kernel of {len(kernel)} axes does not fit an input of rank {len(shape)}")
    strides, dilations = _per_axis(node, "strides", count, 1), _per_axis(node, "dilations", count, 1)
    pads = [0] * 2 * count if node.attr("auto_pad") == "VALID" else _per_axis(node, "pads", 2 * count, 0)
    return [
        (shape[2 + i], (kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i] + pads[i + count]) for i in range(count)
    ]


def _pads_to_same(node: Node) -> bool:
    return node.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _input_channels(node: Node, x: Shape, weight: Shape) -> list[tuple[Dim, Dim]]:
    return [(x[1], weight[0] if node.op == "ConvTranspose" else weight[1] * node.attr("group"))]


def _spatial_dims(node: Node, result: Guess) -> Sequence[Dim | None]:
    return (result or ())[2:]


_FILTER_FACTS = {"routes": keeps_the_batch, "equal_dims": _input_channels}
define("MaxUnpool", UNRELIABLE_SIZES)


@define("Conv", CONVOLUTION, TAKES_WEIGHTS, nonempty_dims=_spatial_dims, **_FILTER_FACTS)
@define("ConvInteger", CONVOLUTION, nonempty_dims=_spatial_dims, **_FILTER_FACTS)
@define("QLinearConv", CONVOLUTION, nonempty_dims=_spatial_dims, routes=keeps_the_batch)
def conv(node: Node) -> Guess:
    shape, weight = node.inputs[0].shape, node.inputs[3 if node.op == "QLinearConv" else 1].shape
    if not weight:
        return None
    if shape is None:
        return None, weight[0], *[None] * (len(weight) - 2)
    geometry = _geometry(node, weight[2:], shape)
    agree(shape[1], weight[1] * node.attr("group"))
    sizes = (
        floordiv(size - 1 if _pads_to_same(node) else size + padding - reach, stride) + 1
        for size, reach, stride, padding in geometry
    )
    return shape[0], weight[0], *sizes


@define("ConvTranspose", TAKES_WEIGHTS, **_FILTER_FACTS)
def conv_transpose(node: Node) -> Guess:
    shape, weight = node.inputs[0].shape, node.inputs[1].shape
    if not shape or not weight:
        return None
    geometry = _geometry(node, weight[2:], shape)
    sizes: Sequence[Dim | None] = [None] * len(geometry)
    if not (_pads_to_same(node) or node.has("output_shape")):
        extras = _per_axis(node, "output_padding", len(geometry), 0)
        sizes = [
            (size - 1) * stride + reach - padding + extra
            for (size, reach, stride, padding), extra in zip(geometry, extras, strict=True)
        ]
    return shape[0], weight[1] * node.attr("group"), *sizes


def _max_pool_routes(node: Node) -> Routes:
    """The indices of the maxima count through the whole batch."""
    return Routes([[0, 1]], later_outputs=[])


@define("AveragePool LpPool", routes=keeps_batch_and_channels)
@define("MaxPool", OPTIONAL_OUTPUTS, routes=_max_pool_routes)
def pool(node: Node) -> list[Guess]:
    shape = node.inputs[0].shape
    if shape is None:
        return [None] * len(node.outputs)

    def length(size: Dim, reach: Dim, stride: int, padding: int) -> Dim | None:
        # Runtimes disagree about windows that stick out, so only the plain cases are decided.
        if _pads_to_same(node):
            is_dilated = max(node.attr("dilations") or [1]) > 1
            return None if is_dilated or node.attr("ceil_mode") else floordiv(size - 1, stride) + 1
        room = size + padding - reach
        steps = floordiv(room, stride)
        return steps + 1 if at_least(room, 0) and (steps * stride == room or not node.attr("ceil_mode")) else None

    sizes = (length(*axis) for axis in _geometry(node, node.attr("kernel_shape"), shape))
    return [(*shape[:2], *sizes)] * len(node.outputs)


@define("GlobalAveragePool", GLOBAL_POOL, KEEPS_DIMS, routes=keeps_batch_and_channels)
@define("GlobalLpPool GlobalMaxPool", GLOBAL_POOL, routes=keeps_batch_and_channels)
def global_pool(node: Node) -> Guess:
    shape = node.inputs[0].shape
    return None if shape is None else (*shape[:2], *[1] * (len(shape) - 2))


@define("DepthToSpace SpaceToDepth", KEEPS_ELEMENTS, routes=keeps_the_batch)
def shuffle_pixels(node: Node) -> Guess:
    shape, block = node.inputs[0].shape, node.attr("blocksize")
    if block < 1 or (shape is not None and len(shape) != 4):
        raise Contradiction("it needs four axes and a positive block size")
    if shape is None:
        return (None,) * 4
    batch, channels, height, width = shape
    if node.op == "DepthToSpace":
        return batch, floordiv(channels, block**2), height * block, width * block
    return batch, channels * block**2, floordiv(height, block), floordiv(width, block)


def _scaled(size: Dim, scale: float) -> Dim | None:
    if not 0 < scale < 2**20:
        return None
    if isinstance(size, int):  # runtimes multiply in either precision
        return int(size * scale) if int(size * scale) == int(np.float32(size) * np.float32(scale)) else None
    numerator, denominator = scale.as_integer_ratio()
    return floordiv(size * numerator, denominator) if denominator <= 64 else None


def _resized_axes(node: Node, rank: int) -> list[int] | None:
    before, after = node.inputs[0].shape, node.output.shape
    return [axis for axis in range(rank) if axis > 1 or before[axis] != after[axis]] if before and after else None


def _comes_to_channels_first(node: Node, perm: list[int]) -> bool:
    """Many runtimes only resize the axes after the first two."""
    before, after = node.inputs[0].dims, node.output.dims
    scales = node.attr("scales") or ((tensor := node.operand("scales").const) and tensor.array().tolist()) or ()
    scaled = {
        axis % len(perm) for axis, by in zip(node.attr("axes") or range(len(perm)), scales, strict=False) if by != 1
    }
    is_cropped = node.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    return (
        len(perm) > 2
        and not is_cropped
        and all(before[axis] == after[axis] and axis not in scaled for axis in perm[:2])
    )


_RESIZE_FACTS = {
    "routes": mixing(_resized_axes),
    "layout": Layout(["axes"], ["scales", "sizes"], fits=_comes_to_channels_first),
}


@define("Resize", ROUNDS_BY_LAYOUT, rounded_inputs=[1, 2], **_RESIZE_FACTS)
@define("Upsample", ROUNDS_BY_LAYOUT, rounded_inputs=[1], **_RESIZE_FACTS)
def resize(node: Node) -> Guess:
    shape = node.inputs[0].shape
    if shape is None:
        return None
    axes = [normalize(axis, len(shape)) for axis in node.attr("axes") or range(len(shape))]
    sizes, scales = vector(node.operand("sizes")), node.attr("scales")
    if (tensor := node.operand("scales").const) is not None:
        scales = tensor.array().reshape(-1).tolist()
    new: Sequence[Dim | None] = [None] * len(axes)
    if sizes and node.attr("keep_aspect_ratio_policy") in (None, "stretch"):
        new = sizes
    elif scales and len(scales) == len(axes) and node.attr("coordinate_transformation_mode") != "tf_crop_and_resize":
        new = [_scaled(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    if len(new) != len(axes):
        raise Contradiction(f"{len(new)} sizes do not fit {len(axes)} axes")
    resized = dict(zip(axes, new, strict=True))
    return tuple(resized.get(axis, dim) for axis, dim in enumerate(shape))
