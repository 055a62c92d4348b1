"""onnxruntime's fused layers and embeddings in standard ops."""

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, size_of
from graphlathe.legalize.decompositions.indexing import count_to
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
_ACTIVATIONS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""With their parameters, in the order in which FusedConv lists them."""


def _parameters_of(node: Node) -> tuple[str, ...]:
    require(node.attr("activation") in _ACTIVATIONS, f"no standard op computes {node.attr('activation')}")
    return _ACTIVATIONS[node.attr("activation")]


def _plain(node: Node, op: str, build: Decomposer) -> Value:
    attrs = {name: value for name, value in node.attrs.items() if not name.startswith("activation")}
    return build.op(op, *node.inputs[:3], **attrs)


@decomposition("com.microsoft::FusedConv")
def fused_convolution(node: Node, build: Decomposer) -> Replacement:
    x = _plain(node, "Conv", build)
    x = build.op("Add", x, node.inputs[3]) if node.input(3) else x
    if not node.attr("activation"):
        return x
    names = _parameters_of(node)
    numbers = (names and node.attr("activation_params")) or ()
    return build.op(node.attr("activation"), x, **dict(zip(names, numbers, strict=False)))


@decomposition("com.microsoft::FusedGemm")
def fused_product(node: Node, build: Decomposer) -> Replacement:
    x = _plain(node, "Gemm", build)
    if not node.attr("activation"):
        return x
    parameters = {name: node.attr(f"activation_{name}") for name in _parameters_of(node)}
    return build.op(node.attr("activation"), x, **parameters)


@decomposition("com.microsoft::EmbedLayerNormalization")
def embedding(node: Node, build: Decomposer) -> Replacement:
    ids, segments, words, places, kinds, scale, bias, mask, positions = map(node.input, range(9))
    positions = positions or count_to(size_of(ids, 1, build), build)
    total = build.op("Add", build.op("Gather", words, ids), build.op("Gather", places, positions))
    total = build.op("Add", total, build.op("Gather", kinds, segments)) if segments else total
    if not any(node.outputs[1:2]):
        lengths = ABSENT
    elif mask:
        lengths = build.op("ReduceSum", build.op("Cast", build.op("Equal", mask, 1), to=dtypes.INT32), [1], keepdims=0)
    else:
        lengths = build.op("Expand", np.zeros((), np.int32), size_of(ids, 0, build))
    normed = build.op("LayerNormalization", total, scale, bias, epsilon=node.attr("epsilon"))
    return (normed, lengths, total)[: len(node.outputs)]
