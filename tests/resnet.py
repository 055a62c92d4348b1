"""microsoft/resnet-50 as an ONNX model, built from its weights, since no export of it is published beside them."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_DEPTHS = (3, 4, 6, 3)


def _float_weights(path):
    """A safetensors file is the length of a JSON header, that header, and the bytes that it points into."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: np.frombuffer(content, np.float32, np.prod(about["shape"]), start + about["data_offsets"][0]).reshape(
            about["shape"]
        )
        for name, about in json.loads(content[8:start]).items()
        if about.get("dtype") == "F32"
    }


def resnet50(safetensors):
    weights, nodes = _float_weights(safetensors), []

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"{kind}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, name, stride=1):
        kernel = f"{name}.convolution.weight"
        x = op("Conv", x, kernel, strides=[stride] * 2, pads=[weights[kernel].shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return op("BatchNormalization", x, *(f"{name}.normalization.{part}" for part in parts))

    x = op("Relu", layer("pixel_values", "resnet.embedder.embedder", 2))
    x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(_DEPTHS):
        for block in range(depth):
            name, stride = f"resnet.encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
            inner = op("Relu", layer(op("Relu", layer(x, f"{name}.layer.0")), f"{name}.layer.1", stride))
            shortcut = x if block else layer(x, f"{name}.shortcut", stride)
            x = op("Relu", op("Add", layer(inner, f"{name}.layer.2"), shortcut))
    op("Gemm", op("Flatten", op("GlobalAveragePool", x)), "classifier.1.weight", "classifier.1.bias", transB=1)
    nodes[-1].output[0] = "logits"
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
