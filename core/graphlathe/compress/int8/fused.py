"""onnxruntime's own integer kernels for whole LSTM and attention layers. The standard has none."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphlathe.compress.int8.layers import Encoding
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ops.microsoft.schemas import MICROSOFT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.target import Target

_KERNELS = {"LSTM": "DynamicQuantizeLSTM", "com.microsoft::Attention": "QAttention"}
_ATTENTION_SETTINGS = ("mask_filter_value", "num_heads", "scale", "unidirectional")


def has_fused_kernel(node: Node, target: Target) -> bool:
    if node.op not in _KERNELS or MICROSOFT not in target.domains or _KERNELS[node.op] in target.avoided:
        return False
    if node.inputs[0].dtype != dtypes.FLOAT:
        return False
    if node.op == "LSTM":
        return not node.attr("layout")
    width = node.inputs[1].dims[1]
    is_even = all(size * 3 == width for size in node.attr("qkv_hidden_sizes") or ())
    others = node.attrs.keys() - {*_ATTENTION_SETTINGS, "qkv_hidden_sizes"}
    return is_even and bool(node.input(2)) and not any(node.inputs[5:]) and not any(map(node.attr, others))


def is_whole(node: Node, encodings: Mapping[int, Encoding]) -> bool:
    """Whether the kernel gets all of its weights in int8. `encodings` are by the input's place."""
    slots = (1, 2) if node.op == "LSTM" else (1,)
    return node.op in _KERNELS and all(n in encodings and encodings[n].activations == "dynamic" for n in slots)


def fused(node: Node, encodings: Mapping[int, Encoding], build: Builder) -> Sequence[Value]:
    op, outputs = f"{MICROSOFT}::{_KERNELS[node.op]}", list(map(bool, node.outputs))
    if node.op == "LSTM":
        weights = [encodings[slot].weight.array().transpose(0, 2, 1) for slot in (1, 2)]
        tiled = [np.tile(encodings[slot].scales, (len(weights[0]), 1)) for slot in (1, 2)]
        grids = [array for each in tiled for array in (each, np.zeros_like(each, np.int8))]
        settings = {name: value for name, value in node.attrs.items() if name != "layout"}
        return build.multi(op, outputs, node.inputs[0], *weights, *map(node.input, range(3, 8)), *grids, **settings)
    x, scale, zero = build.multi("DynamicQuantizeLinear", 3, node.inputs[0])
    weight, scales = build.const(encodings[1].weight), encodings[1].scales
    operands = x, weight, node.inputs[2], scale, scales, node.input(3), zero, np.zeros_like(scales, np.int8)
    settings = {name: node.attrs.get(name) for name in _ATTENTION_SETTINGS}
    return build.multi(op, outputs, *operands, node.input(4), **settings)
