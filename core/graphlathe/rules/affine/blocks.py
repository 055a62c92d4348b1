"""Convolutions of an image whose pixels were regrouped into channels or into the batch."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from graphlathe.ir import Node, Value
from graphlathe.ir.dim import at_least
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.parameters import axis_of, cuts_of, perm_of
from graphlathe.ops.traits import VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import Found, Match, Pattern, View, op, var, weight
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
x = var("x")


def _is_plain(conv: Node) -> bool:
    return conv.attr("auto_pad") in ("NOTSET", "VALID") and max(conv.attr("dilations") or [1]) == 1


def _pads(conv: Node, block: int) -> list[int]:
    return [pad * block for pad in conv.attr("pads") or [0] * 4] if conv.attr("auto_pad") == "NOTSET" else [0] * 4


def _sliced_blocks(node: Node) -> Iterator[Found]:
    parts = [value.maker for value in node.inputs if value.made_by("Slice")]
    x, block, corners = parts[0].inputs[0] if parts else ABSENT, math.isqrt(len(node.inputs)), list[object]()
    if x.rank != 4 or axis_of(node) != 1 or not isinstance(channels := x.dims[1], int):
        return
    for part in parts:
        cuts = cuts_of(part) or {}
        is_strided = cuts.keys() == {2, 3} and all(
            c.step == block and at_least(c.end, x.dims[a]) for a, c in cuts.items()
        )
        corners += [(cuts[2].start, cuts[3].start)] if is_strided and part.inputs[0] is x else []
    wanted = list(itertools.product(range(block), repeat=2))
    require(
        set(corners) == set(wanted) and len(wanted) == len(node.inputs), "it does not join a block's pixels once each"
    )
    firsts = np.array([corners.index(corner) for corner in wanted]).reshape(block, block) * channels
    yield Found([node, *parts], [x], {"places": (firsts + np.arange(channels).reshape(-1, 1, 1)).tolist()})


def _unshuffled_blocks(node: Node) -> Iterator[Found]:
    shuffle = node.inputs[0].made_by("Transpose")
    if not (shuffle and (spread := shuffle.inputs[0].made_by("Reshape")) and spread.output.rank == 6):
        return
    x, perm, parts = spread.inputs[0], perm_of(shuffle) or [], spread.output.dims
    batch, channels, rows, block, columns, width = parts
    sizes = [size for axis in perm[1:4] if isinstance(size := parts[axis], int)]
    is_blocks = x.shape == (batch, channels, rows * block, columns * block) and block == width and len(sizes) == 3
    is_in_channels = perm[:1] + perm[4:] == [0, 2, 4] and node.output.shape == (batch, math.prod(sizes), rows, columns)
    require(is_blocks and is_in_channels, "it is no pixel unshuffle")
    places = np.arange(math.prod(sizes)).reshape(sizes).transpose(np.argsort(perm[1:4]))
    yield Found([node, shuffle, spread], [x], {"places": places.tolist()})


def _blocks(value: Value, _: Match) -> Iterator[Found]:
    """`places[channel][row][column]` is the new channel of a pixel, by its place in its block."""
    return (_sliced_blocks if value.made_by("Concat") else _unshuffled_blocks)(value.maker)


_BLOCKS = View("pixels regrouped into channels", ["Concat", "Reshape"], _blocks, x, places=var("places"))


@rule(op.Conv(_BLOCKS, weight("w"), ..., group=1), exact=False)
def fold_blocks_into_conv(build: Builder, node: Node, x: Value, w: Value, places: list[list[list[int]]]) -> Value:
    """Conv(pixel unshuffle(x), w) = a strided Conv(x), also where four strided Slices spell the unshuffle"""
    require(_is_plain(node) and may_rewrite(build, w, [node]), "it is dilated, pads by itself, or shares its weight")
    block, (filters, _, height, width) = len(places[0]), w.tensor.shape
    kernel = w.tensor.array()[:, places].transpose(0, 1, 4, 2, 5, 3).reshape(filters, -1, height * block, width * block)
    strides = [stride * block for stride in node.attr("strides") or (1, 1)]
    return build.like(
        node, x, kernel, strides=strides, pads=_pads(node, block), auto_pad=None, kernel_shape=list(kernel.shape[2:])
    )


def _swapped(inner: Pattern) -> Pattern:
    """With the batch and the channels swapped, which is a view if one of them is 1."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        node, before = value.maker, value.maker.inputs[0].dims
        is_view = node.op in VIEW and 1 in before[:2] and value.shape == (*before[1::-1], *before[2:])
        if len(before) == 4 and (is_view or (node.op == "Transpose" and perm_of(node) == [1, 0, 2, 3])):
            yield Found([node], node.inputs[:1])

    return View("a swap of the batch and the channels", [*VIEW, "Transpose"], find, inner)


_IN_BATCH = op.Conv(_swapped(op.SpaceToDepth(_swapped(x), blocksize=var("block"))), ...).named("conv")


@rule(_swapped(op.DepthToSpace(_swapped(_IN_BATCH), blocksize=var("block")).named("joined")), exact=False)
def space_to_batch_as_dilation(build: Builder, x: Value, conv: Value, joined: Value, block: int) -> Value:
    """BatchToSpace(Conv(SpaceToBatch(x))) = a dilated Conv(x)"""
    require(joined.maker.attr("mode") in (None, "DCR"), "the pixels come back in another order")
    require(_is_plain(conv.maker) and max(conv.maker.attr("strides") or [1]) == 1, "the Conv is strided or dilated")
    return build.like(conv.maker, x, dilations=[block, block], pads=_pads(conv.maker, block), auto_pad=None)
