"""Sampling and rearranging images in simpler ops."""

import itertools
from functools import reduce

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.legalize.decomposer import Decomposer, Decompositions, rank_of, size_of, type_of
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_CUBIC = -0.75


@decomposition("DepthToSpace")
def depth_to_space(node: Node, build: Decomposer) -> Replacement:
    x, block, is_last = node.inputs[0], node.attr("blocksize"), node.attr("mode") == "CRD"
    batch, depth, height, width = (size_of(x, axis, build) for axis in range(4))
    channels, blocks = build.op("Div", depth, block * block), build.const([block, block])
    apart = build.op("Concat", batch, *((channels, blocks) if is_last else (blocks, channels)), height, width, axis=0)
    moved = build.op(
        "Transpose", build.op("Reshape", x, apart), perm=[0, 1, 4, 2, 5, 3] if is_last else [0, 3, 4, 1, 5, 2]
    )
    sides = (build.op("Mul", side, block) for side in (height, width))
    return build.op("Reshape", moved, build.op("Concat", [0, 0], *sides, axis=0))


@decomposition("Col2Im")
def columns_to_image(node: Node, build: Decomposer) -> Replacement:
    """A ConvTranspose whose kernels each hold a single 1 puts every block in its place."""
    x = node.inputs[0]
    image, block = (
        np.array(require(node.ints(name), "its shapes are computed")) for name in ("image_shape", "block_shape")
    )
    strides, dilations = (np.array(node.attr(name) or [1] * len(image)) for name in ("strides", "dilations"))
    pads, taps = np.array(node.attr("pads") or [0] * 2 * len(image)), int(block.prod())
    slack = image + pads.reshape(2, -1).sum(0) - dilations * (block - 1) - 1
    columns = build.op("Reshape", x, [-1, taps, *(slack // strides + 1).tolist()])
    kernels = np.eye(taps, dtype=dtypes.to_numpy(type_of(x))).reshape(taps, 1, *block)
    geometry = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": slack % strides}
    images = build.op("ConvTranspose", columns, kernels, **{name: array.tolist() for name, array in geometry.items()})
    return build.op("Reshape", images, build.op("Concat", size_of(x, 0, build), [-1, *image.tolist()], axis=0))


@decomposition("GridSample")
def grid_sample(node: Node, build: Decomposer) -> Replacement:
    """A weighted sum of Gathers, one for each corner around a point."""
    x, grid = node.inputs
    require(x.dtype == grid.dtype and x.dtype in (dtypes.FLOAT, dtypes.DOUBLE), "its types are too narrow for indices")
    axes = rank_of(x) - 2
    points, pixels = build.op("Reshape", grid, [0, 1, -1, axes]), build.op("Reshape", x, [0, 0, -1])
    sizes = [size_of(x, 2 + axis, build) for axis in range(axes)]
    along = [
        _taps(node, build.op("Gather", points, np.array(axes - 1 - axis), axis=3), size, build)
        for axis, size in enumerate(sizes)
    ]
    channels, terms = build.op("Concat", [1], size_of(x, 1, build), [1], axis=0), []
    for corner in itertools.product(*along):
        index = corner[0][0]
        for size, (place, _) in zip(sizes[1:], corner[1:], strict=True):
            index = build.op("Add", build.op("Mul", index, size), place)
        weight = reduce(lambda a, b: build.op("Mul", a, b), (weight for _, weight in corner))
        terms.append(
            build.op("Mul", build.op("GatherElements", pixels, build.op("Expand", index, channels), axis=2), weight)
        )
    shape = build.op("Concat", [0, 0], build.op("Shape", grid, start=1, end=-1), axis=0)
    return build.op("Reshape", reduce(lambda a, b: build.op("Add", a, b), terms), shape)


def _taps(node: Node, position: Value, count: Value, build: Decomposer) -> list[tuple[Value, Value]]:
    """Along one axis: the index and the weight of each pixel that a point draws on."""
    size, padding = build.op("Cast", count, to=position.dtype), node.attr("padding_mode")
    last, margin = build.op("Sub", size, 1.0), 0.0 if node.attr("align_corners") else 0.5
    span = size if margin else last
    place = build.op("Div", build.op("Sub", build.op("Mul", build.op("Add", position, 1.0), span), 2 * margin), 2.0)
    taps = []
    for pixel, weight in _neighbours(node.attr("mode").removeprefix("bi"), place, build):
        mirrored = _reflected(pixel, span, margin, build) if padding == "reflection" else pixel
        inside = build.op("Min", build.op("Max", mirrored, 0.0), last)
        is_inside = build.op("Cast", build.op("Equal", inside, pixel), to=position.dtype)
        counted = build.op("Mul", weight, is_inside) if padding == "zeros" else weight
        taps.append((build.op("Cast", inside, to=dtypes.INT64), counted))
    return taps


def _neighbours(mode: str, place: Value, build: Decomposer) -> list[tuple[Value, Value]]:
    if mode == "nearest":
        return [(build.op("Round", place), build.const(1, place.dtype))]
    below, found = build.op("Floor", place), []
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        pixel = build.op("Add", below, float(offset))
        distance = build.op("Abs", build.op("Sub", place, pixel))
        near, far = (_CUBIC + 2, -_CUBIC - 3, 0, 1), tuple(_CUBIC * k for k in (1, -5, 8, -4))
        first, *rest = (-1, 1) if mode == "linear" else near if offset in (0, 1) else far
        weight = build.const(first, place.dtype)
        for coefficient in rest:
            weight = build.op("Add", build.op("Mul", weight, distance), float(coefficient))
        found.append((pixel, weight))
    return found


def _reflected(pixel: Value, span: Value, margin: float, build: Decomposer) -> Value:
    period = build.op("Max", build.op("Mul", span, 2.0), 1.0)
    phase = build.op("Mod", build.op("Abs", build.op("Add", pixel, margin)), period, fmod=1)
    return build.op("Sub", build.op("Min", phase, build.op("Sub", period, phase)), margin)
