"""A Conv of an upsampled image, without the products that repeat."""

from functools import reduce

import numpy as np

from graphlathe.ir import Value
from graphlathe.ir.graph import ABSENT
from graphlathe.passes.convolution.layers import Layer, Part
from graphlathe.rewrite.builder import Builder

_SUMS = np.array([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], np.float32)
"""Along one side, a pixel and its copy reach four outputs. These are the taps that carry them to each."""


def at_low_resolution(layer: Layer, build: Builder) -> Value:
    biases = [layer.node.input(2), *[ABSENT] * (len(layer.parts) - 1)]
    terms = [_term(layer, part, bias, build) for part, bias in zip(layer.parts, biases, strict=True)]
    return reduce(lambda a, b: build.op("Add", a, b), terms)


def _term(layer: Layer, part: Part, bias: Value, build: Builder) -> Value:
    op, weight = build.op, layer.weight(part, build)
    if not part.is_upsampled:
        return op("Conv", part.image, weight, bias, **layer.node.attrs)
    if layer.side == 1:
        return doubled(op("Conv", part.image, weight, bias, **layer.node.attrs), build)
    taps = op("Reshape", op("Transpose", weight, perm=[1, 0, 2, 3]), [-1, 9])
    kernel = op("Reshape", op("MatMul", taps, np.kron(_SUMS.T, _SUMS.T)), [-1, layer.filters, 4, 4])
    pads = [2 - pad for pad in layer.pads]
    return op("ConvTranspose", part.image, kernel, bias, kernel_shape=[4, 4], strides=[2, 2], pads=pads)


def doubled(image: Value, build: Builder) -> Value:
    roi = np.zeros(0, np.float32) if build.opset < 13 else ABSENT
    mapping = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return build.op("Resize", image, roi, np.array([1, 1, 2, 2], np.float32), **mapping)
