from collections import Counter

import onnx
import onnxruntime

from graphs import model, optimize
from rule_cases import checking, fires, stays

PAIR = "pair = lambda t, s=0.05, z=128: DequantizeLinear(QuantizeLinear(t, s, np.uint8(z)), s, np.uint8(z))\n"
STORED = "w = DequantizeLinear((rand(3, 3, 2, 4) * 30).astype(np.int8), {}); "
QDQ = "QuantizeLinear DequantizeLinear"

CASES = [
    fires("remove_repeated_quantization", PAIR + "pair(pair(x))", QDQ),
    stays("remove_repeated_quantization", PAIR + "pair(pair(x), 0.1)", "their scales or zero points differ"),
    stays("remove_repeated_quantization", PAIR + "pair(pair(x), z=3)", "their scales or zero points differ"),
    fires(
        "move_stored_integers",
        STORED.format("0.05") + "Conv(x, Transpose(w, perm=[3, 2, 0, 1]))",
        "DequantizeLinear Conv",
        x="float[1,2,5,5]",
    ),
    fires(
        "move_stored_integers",
        STORED.format("rand(4), axis=3") + "Conv(x, Transpose(w, perm=[3, 2, 0, 1]))",
        "DequantizeLinear Conv",
        x="float[1,2,5,5]",
    ),
    stays(
        "move_stored_integers",
        STORED.format("rand(4), axis=3") + "Conv(x, Reshape(w, [4, 2, 3, 3]))",
        "its scales would move too",
        x="float[1,2,5,5]",
    ),
]

test_quantization = checking(CASES)


def integer_kernels(proto, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(path).graph.node if node.op_type.startswith("QLinear"))


def test_onnxruntime_makes_as_many_integer_kernels_of_the_result(tmp_path):
    """As in a quantized MobileNet, some Pads add nothing, and each has a pair of its own."""
    code = (
        PAIR
        + """w = lambda: DequantizeLinear((rand(4, 4, 1, 1) * 30).astype(np.int8), 0.01, np.int8(0))
        block = lambda t, pad: pair(Conv(pair(Pad(t, [0, 0, pad, pad] * 2)), w()))
        t = block(pair(x), 0); pair(block(block(t, 0), 0) + t), block(t, 1)"""
    )
    proto = model(code, x="float[1,4,5,5]")
    after, report = optimize(proto, validation="require")
    assert report.after.op_types["Pad"] == 1
    wanted = {"QLinearConv": 4, "QLinearAdd": 1}
    assert integer_kernels(proto, tmp_path / "a.onnx") == integer_kernels(after, tmp_path / "b.onnx") == wanted
