"""Winograd's minimal filtering, after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".

A tile of outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A, for the window d of the input that it depends on. Each product with
A or B is one MatMul here, for all tiles and channels at once.
"""

from typing import NamedTuple

import numpy as np

from graphlathe.ir import Array, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.passes.convolution import Form
from graphlathe.passes.convolution.layers import Layer
from graphlathe.passes.convolution.pixels import Pixels, Span, Tables

_POINTS = (0, 1, -1, 2, -2)


class _Transforms(NamedTuple):
    """For one side: which pixels a window has, and Bᵀ, G and Aᵀ."""

    offsets: list[int]
    data: Array
    weights: Array
    result: Array


def _transforms(tile: int, pad: int, scale: int) -> _Transforms:
    """Evaluation at some points and at infinity, and Lagrange's interpolation from there.

    A window of an upsampled image repeats its pixels. They are read once, and the product at -1 is then always 0.
    """
    points = np.array(_POINTS[: tile + 1], float)
    bases = [np.poly(np.delete(points, index)) for index in range(tile + 1)]
    data = np.array([*([0, *basis] for basis in bases), np.poly(points)])[:, ::-1]

    def evaluation(length: int) -> Array:
        return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])

    weights = evaluation(3) / np.array([*map(np.polyval, bases, points), 1])[:, None]
    sources = (np.arange(tile + 2) - pad) // scale
    offsets = np.unique(sources)
    data = data @ (sources[:, None] == offsets)
    needed = data.any(axis=1)
    matrices = data[needed], weights[needed], evaluation(tile)[needed].T
    return _Transforms(offsets.tolist(), *(np.ascontiguousarray(matrix, np.float32) for matrix in matrices))


def winograd(layer: Layer, form: Form, images: list[Pixels], tables: Tables) -> Pixels:
    """`images` has one for each of the layer's parts."""
    build, op, tile, filters, pads = tables.build, tables.build.op, form.tile, layer.filters, layer.pads
    scales = [2 if part.is_upsampled else 1 for part in layer.parts]
    batch, dims = images[0].batch, layer.node.output.dims
    sides = tuple(
        tables.size(dims[2 + axis], tables.plus(tables.times(side, scales[0]), pads[axis] + pads[axis + 2] - 2))
        for axis, side in enumerate(images[0].sides)
    )
    counts = [tables.tiles_in(side, tile) for side in sides]
    total: Value = ABSENT
    if bias := layer.node.input(2):  # the first Gemm adds it, which saves a pass over the result
        tiles = op("Mul", op("Mul", *counts), batch)
        shape = tables.vector(tile, 1, tiles) if form.weights_first else tables.vector(tile, tiles, 1)
        total = op("Reshape", op("Expand", op("Unsqueeze", bias, axes=[int(form.weights_first)]), shape), [1, -1])
    for part, x, scale in zip(layer.parts, images, scales, strict=True):
        down, across = (_transforms(tile, pad, scale) for pad in pads[:2])
        high, wide = len(down.data), len(across.data)
        products = high * wide
        spans = [Span(count, tile // scale, each.offsets) for count, each in zip(counts, (down, across), strict=True)]
        v = op("MatMul", down.data, op("Reshape", tables.windows(x, spans, pads=True), [len(down.offsets), -1]))
        v = op("MatMul", across.data, op("Reshape", v, [high, len(across.offsets), -1]))
        v = op("Reshape", v, [products, -1, x.channels])
        taps = op("Transpose", layer.weight(part, build), perm=[2, 3, 0, 1] if form.weights_first else [2, 3, 1, 0])
        u = op("MatMul", np.kron(down.weights, across.weights), op("Reshape", taps, [9, -1]))
        if form.weights_first:
            m = op("MatMul", op("Reshape", u, [products, filters, -1]), op("Transpose", v, perm=[0, 2, 1]))
        else:
            m = op("MatMul", v, op("Reshape", u, [products, -1, filters]))
        m = op("MatMul", across.result, op("Reshape", m, [high, wide, -1]))
        total = op("Gemm", down.result, op("Reshape", m, [high, -1]), total)
    if form.weights_first:
        total = op("Transpose", op("Reshape", total, [tile**2, filters, -1]), perm=[0, 2, 1])
    return Pixels(op("Reshape", total, [-1, filters]), filters, batch, sides, tile)
