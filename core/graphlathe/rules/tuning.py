"""Rewrites for speed. The opt-in ones win on some models or CPUs and lose on others, so `tune` times them."""

import numpy as np

from graphlathe.analysis.axes import sources
from graphlathe.ir import Node, Value, dtypes, order
from graphlathe.matching.narrowing import Narrowing
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.parameters import axis_of
from graphlathe.ops.traits import ELEMENTWISE, NORMALIZATION, QUANTIZATION_MARK, RANDOM
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var, weight
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
x = var("x")
_LARGEST_REGION = 64
_WEIGHS_KEYS = ("Attention", "Softmax", "com.microsoft::MultiHeadAttention")


@rule(op.Conv(x, weight("w"), ...), exact=False, default=False)
def conv_as_2d(build: Builder, node: Node, x: Value, w: Value) -> Value:
    """A 1-D Conv = a 2-D Conv of height 1, which gets onnxruntime's blocked layout"""
    require(
        w.rank == 3 and w.dtype == dtypes.FLOAT and may_rewrite(build, w, [node]), "it is no 1-D Conv of its own weight"
    )
    (filters, channels, width), (before, after) = w.tensor.shape, node.attr("pads") or (0, 0)
    geometry = {name: [1, *node.attrs[name]] for name in ("dilations", "kernel_shape", "strides") if name in node.attrs}
    pads = [0, before, 0, after] if "pads" in node.attrs else None
    kernel = build.const(w.tensor.reshaped((filters, channels, 1, width)))
    return build.op(
        "Squeeze", build.like(node, build.op("Unsqueeze", x, axes=[2]), kernel, pads=pads, **geometry), axes=[2]
    )


def _flat_image(value: Value) -> Value | None:
    view = value.made_by("Squeeze")
    source = view.inputs[0] if view and view.ints("axes") == [2] and value.rank == 3 else None
    return source if source and source.producer else None


@rule(*ELEMENTWISE, default=False)
def stay_in_2d(node: Node, build: Builder) -> Value | None:
    """f(Squeeze(x), y) = Squeeze(f(x, Unsqueeze(y))) for elementwise f, so that 2-D Convs hand their layout on"""
    if node.output.rank != 3 or node.output.dtype != dtypes.FLOAT:
        return None
    require(any(map(_flat_image, node.inputs)), "no operand is a computed image of height 1")
    if any(value and value.rank is None for value in node.inputs):
        return None
    operands = [
        _flat_image(v) or (build.op("Unsqueeze", v, axes=[len(v.dims) - 1]) if v.rank else v) for v in node.inputs
    ]
    return build.op("Squeeze", build.like(node, *operands), axes=[2])


@rule(op.ConvTranspose(x, weight("w"), ..., group=1, auto_pad="NOTSET"), exact=False, default=False)
def conv_transpose_as_conv(build: Builder, node: Node, x: Value, w: Value) -> Value:
    """A 1-D ConvTranspose = a Conv with stride times the channels, and a shuffle"""
    bias = node.input(2)
    require(
        w.rank == 3 and may_rewrite(build, w, [node]) and (bias.const or not bias), "it is no 1-D op of its own weights"
    )
    is_plain = not (node.has("output_shape") or any(node.attr("output_padding") or ())) and node.attr("dilations") in (
        None,
        (1,),
    )
    (channels, filters, width), [stride] = w.tensor.shape, node.attr("strides") or [1]
    before, after = node.attr("pads") or (0, 0)
    require(is_plain and before + after == width - stride, "its result is not stride times as long")
    # The output at stride·i + phase takes tap stride·(i - j) + phase + before of the input at j.
    reach_back, reach_on = (width - 1 - before) // stride, -(-before // stride)
    taps = stride * (reach_back - np.arange(reach_back + reach_on + 1)) + np.arange(stride)[:, None] + before
    kernel = w.tensor.array()[:, :, taps.clip(0, width - 1)] * ((taps >= 0) & (taps < width))
    operands = [kernel.transpose(2, 1, 0, 3).reshape(stride * filters, channels, -1)]
    operands += [np.tile(bias.tensor.array(), stride)] if bias else []
    stacked = build.op("Conv", x, *operands, kernel_shape=[reach_back + reach_on + 1], pads=[reach_back, reach_on])
    length = build.op("Gather", build.op("Shape", stacked), [2])  # -1 would fail on an empty batch
    phases = build.op("Reshape", stacked, build.op("Concat", [0, stride, filters], length, axis=0))
    target = build.op("Concat", [0, 0], build.op("Mul", length, stride), axis=0)
    return build.op("Reshape", build.op("Transpose", phases, perm=[0, 2, 3, 1]), target)


def _is_row_wise(node: Node, rank: int) -> bool:
    """Whether it treats each place on the axis before the last by itself."""
    if len(node.outputs) > 1 or node.output.rank != rank or node.op in QUANTIZATION_MARK or node.op in RANDOM:
        return False
    if node.op in ELEMENTWISE:
        return all(value.rank == rank or (value.const and len(value.dims) < 2) for value in node.inputs if value)
    is_layer = node.op in ("LayerNormalization", "RMSNormalization") or (
        node.op == "MatMul" and node.inputs[1].rank == 2
    )
    return is_layer and all(v.const for v in node.inputs[1:] if v) and sources(node, rank - 2) == {0: rank - 2}


@rule("Gather", exact=False)
def gather_earlier(node: Node, build: Builder) -> Value | None:
    """Gather(f(x), i) = f(Gather(x, i)) for layers f that treat each token by itself, as before a classifier"""
    last, index = node.inputs
    rank = len(last.dims)
    if rank < 3 or axis_of(node) != rank - 2 or not index.const or index.const.size != 1 or last.dims[-2] == 1:
        return None
    region: dict[Node, None] = {node: None}
    pending = [last]
    while pending and len(region) < _LARGEST_REGION:
        value = pending.pop()
        maker = value.producer
        is_private = maker not in region and all(user in region for user in value.users)
        if maker and is_private and _is_row_wise(maker, rank) and value.dims[-2] == last.dims[-2]:
            region[maker] = None
            pending += maker.inputs
    inner = [each for each in region if each is not node]
    entries = {
        value: None for each in inner for value in each.inputs if value.rank == rank and value.producer not in region
    }
    if not any(each.op == "MatMul" for each in inner) or any(value.dims[-2] != last.dims[-2] for value in entries):
        raise Mismatch("no MatMul is among the layers that only it reads and that treat each token by itself")
    moved = {value: build.like(node, value) for value in entries}
    for each in order.dependencies_first([last.maker], entries):
        if each in region:
            changes = {"axis": -1} if each.op in NORMALIZATION else {}
            moved[each.output] = build.like(each, *(moved.get(value, value) for value in each.inputs), **changes)
    return moved[last]


@rule("Gather", exact=False)
def attend_with_one_query(node: Node, build: Builder) -> Value | None:
    """Gather(attention(q, k, v), i) = attention(Gather(q, i), k, v), as in the last layer of a classifier"""
    (last, index), axis = node.inputs, axis_of(node)
    if len(last.dims) < 3 or not axis or not index.const or index.shape not in ((), (1,)) or last.dims[axis] == 1:
        return None
    narrowing = Narrowing(node, axis, int(index.const.array().item()), build.context.model)
    weighs = (each for each in narrowing.cuts if each.op in _WEIGHS_KEYS and each.output.rank in (3, 4))
    require(
        any(each.op != "Softmax" or each.output.only_user("MatMul") for each in weighs),
        "no attention is computed for it alone",
    )
    row = narrowing.write(build)
    return row if index.rank else build.op("Squeeze", row, axes=[axis])
