"""The targets that are known only from their lists, and what is said to suit a GPU."""

import re
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphlathe
from graphlathe import Options
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.frontends.prepare import prepare
from graphlathe.targets import target_named
from graphs import assert_equivalent, model, ops, optimize, parse, session

INPUTS = """float[2,2,4,8] x, float[2,4,8] t, float[4,8] m, float[N,8] rows, float16[2,4,8] h, int64[1] n, int64 i,
    bool b, bool[4] flags, uint8[4] u, int8[4] q, double[4] d, float[2,1,4,4] shared, float[2,2,4,4] whole,
    int32[2] k32, float[8,24] w"""
CONSTANTS = """int64[1] one = {1}, int64 two = {2}, int64[1] many = {4000}, bool no = {0}, float s = {0.5},
    int8 zero = {0}, int8 three = {3}, float[4] up = {1,1,2,2}, float[4] down = {1,1,0.5,0.5}"""
BOTH = 'direction = "bidirectional", activations = ["Tanh", "{Relu|Tanh}"]'
BRANCHES = "then_branch = a () => (r) { r = Neg({m|t}) }, else_branch = c () => (e) { e = Abs(t) }"
GQA = "y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2"
CORNERS = 'coordinate_transformation_mode = "align_corners"'

# In {this|that}, the first spelling is in the way for the given reason, and the second is not.
OBSTACLES = {
    "tensorrt": [
        ("y = {Det|Neg}(x)", "10.15 has no such op"),
        ("y = Clip({n|d})", "lacks it for int64"),
        ("v = Cast<to = {2|6}>(x) y = Cast<to = 1>(v)", "uint8 only"),
        ("y = {Identity(u)|Cast<to = 2>(x)}", "lacks it for uint8"),
        ("y = DequantizeLinear({u|q}, s)", "does not quantize to uint8"),
        ("y = DequantizeLinear(q, s, {three|zero})", "zero point of 0"),
        ("y = QuantizeLinear(x, s{|, zero})", "does not quantize to uint8"),
        ("y = Attention(x, x, x, {m|shared})", "only with 4 axes"),
        ('y = Attention(x, x, x{, "", x, x|})', "past_key"),
        ("y{, k|} = Attention(x, x, x)", "first output"),
        ("y = Attention<softcap = {2.0|0.0}>(x, x, x)", "softcap"),
        ("y = {AveragePool<kernel_shape = [1]>(t)|AveragePool<kernel_shape = [1, 1]>(x)}", "4 or 5 axes"),
        ("y = LpPool<kernel_shape = [1, 1], dilations = [1, {2|1}]>(x)", "dilations"),
        ("y{, k|} = MaxPool<kernel_shape = [1, 1]>(x)", "first output"),
        ("y{, k|} = LayerNormalization(x, m)", "first output"),
        ("y = CumSum(x, {i|two})", "axis to be a constant"),
        ("y = ReduceSum(x, {n|one})", "axes to be a constant"),
        ("y = Unsqueeze(x, {n|one})", "axes to be a constant"),
        ("y = OneHot(n, {i|two}, m)", "depth to be a constant"),
        ("y = STFT(t, {i|two})", "frame_step"),
        ("y = Dropout(x, s, {b|no})", "training_mode"),
        ("y = EyeLike({rows|m})", "size to be fixed"),
        ("y = Hardmax<axis = {0|-1}>(rows)", "size to be fixed"),
        ("y = GridSample({t|x}, x)", "only with 4 axes"),
        (f"y = RNN<{BOTH}>(t, t, t)", "both directions"),
        ("y = LSTM<layout = {1|0}>(t, t, t)", "layout"),
        ("y = LSTM<input_forget = {1|0}>(t, t, t)", "input_forget"),
        (f"y = If<{BRANCHES}>(b)", "same rank"),
        ('y = Resize<mode = "{cubic|linear}">(x, "", up)', "mode=cubic"),
        ('y = Resize<antialias = {1|0}>(x, "", up)', "antialias"),
        ('y = Resize<keep_aspect_ratio_policy = "{not_larger|stretch}">(x, "", up)', "policy"),
        ('y = Resize<coordinate_transformation_mode = "half_pixel{_symmetric|}">(x, "", up)', "symmetric"),
        ('y = ScatterND<reduction = "{add|none}">(t, n, m)', "reduction"),
        ("y = TensorScatter<axis = {1|-2}>(x, x)", "axis"),
        ("y, k = TopK<sorted = {0|1}>(x, one)", "sorted"),
        ("y, k = TopK(x, {many|one})", "at most 3839"),
    ],
    "cuda": [
        ("y = {Celu|Relu}(x)", "would run on the CPU"),
        ("y = {Tan(x)|CastLike(x, h)}", "has no such op"),
        ("y = {MaxPool|AveragePool}<kernel_shape = [1, 1]>(x)", "lacks version 22"),
        ("y = Where(b, {q, q|flags, flags})", "lacks it for int8"),
        (GQA + '>({t, t, t|h, h, h}, "", "", k32, k32)', "lacks it for float,"),
    ],
    "webgpu": [
        ("y{, k|} = Dropout(x)", "has no such op"),
        ("y = Max({x, x|n, one})", "has no such op"),
        ("y = AveragePool<kernel_shape = [1, 1], ceil_mode = {1|0}>(x)", "ceil_mode"),
        ("y = MaxPool<kernel_shape = [1, 1], storage_order = {1|0}>(x)", "storage_order"),
        ('y = Resize<antialias = {1|0}>(x, "", up)', "antialias"),
        (f'y = Resize<{CORNERS}>(x, "", {{down|up}})', "align_corners"),
        ("y = com.microsoft.Attention<num_heads = 2, unidirectional = {1|0}>(t, w)", "unidirectional"),
        ("y = com.microsoft.Attention<num_heads = 2>(t, w, up{, k32|})", "mask_index"),
        ('y = com.microsoft.MultiHeadAttention<num_heads = 2>(t, t, t{, "", k32|})', "key_padding_mask"),
        ('y = com.microsoft.MultiHeadAttention<num_heads = 2>(t, t, t, "", "", {shared|whole})', "broadcast"),
        (GQA + ', causal = {0|1}>(t, t, t, "", "", k32, k32)', "causal"),
        (GQA + '>(t, t, t, "", "", k32, k32{, "", "", "", whole|})', "attention_bias"),
        ("y = com.microsoft.SkipLayerNormalization(t, {m|t}, up)", "broadcast its skip"),
    ],
}


def reasons(name, nodes, path):
    target = target_named(name)
    onnx.save(parse(f"({INPUTS}) => (y) <{CONSTANTS}> {{ {nodes} }}", target.opsets[-1]), path)
    read = read_model(scan(path))
    inference = prepare(read, Options(), lambda: True).inference
    inference.graph(read.graph)
    return [reason for node in read.graph.nodes if (reason := target.illegal(node))]


@pytest.mark.parametrize(("name", "nodes", "reason"), [(n, *case) for n, cases in OBSTACLES.items() for case in cases])
def test_an_obstacle_is_found_only_where_it_is(name, nodes, reason, tmp_path):
    bad, good = (re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", side, nodes) for side in (r"\1", r"\2"))
    assert reason in " ".join(reasons(name, bad, tmp_path / "bad.onnx"))
    assert not reasons(name, good, tmp_path / "good.onnx")


HEADS = "float[B,2,S,8]"
SCORES = "x @ Transpose(Tanh(x), perm=[0, 1, 3, 2]) * 0.3"
GROUPED = "Attention(x, Slice(x, [0], [8], [2]), Slice(x, [8], [16], [2]), q_num_heads=2, kv_num_heads=1, is_causal={})"


@pytest.mark.parametrize(
    ("target", "code", "opset", "x", "made", "gone"),
    [
        ("tensorrt", GROUPED.format(0), 23, "float[2,3,16]", "Attention Transpose", "Softmax"),
        ("tensorrt", f"Softmax({SCORES} + rand(3, 3)) @ x", 23, "float[2,2,3,8]", "Attention", "Softmax"),
        ("tensorrt", "NonZero(Greater(x, 0.0))", 18, "float[2,3]", "Cast NonZero", "Greater NonZero"),
        ("cuda", GROUPED.format(1), 23, "float[2,3,16]", "MultiHeadAttention", "GroupQuery"),
        ("cuda", GROUPED.format(1), 23, "float16[2,3,16]", "GroupQuery", "MultiHeadAttention"),
        ("onnxruntime", GROUPED.format(0), 23, "float[2,3,16]", "MultiHeadAttention", "GroupQuery"),
        ("cuda", "InstanceNormalization(x, rand(2), rand(2))", 17, HEADS, "InstanceNormalization", "Sqrt"),
        ("webgpu", f"Softmax({SCORES}) @ x", 17, HEADS, "Softmax", "Attention"),
        ("webgpu", "Gelu(Conv(x, rand(2, 2, 1, 1)) + rand(8))", 23, HEADS, "Conv Add Gelu", "BiasGelu"),
        ("webgpu", "RMSNormalization(x + Tanh(x), rand(8))", 23, "float[2,3,8]", "SkipSimplified", "RMS"),
    ],
)
def test_a_result_has_only_what_its_target_has(target, code, opset, x, made, gone):
    before = model(code, opset, x=x)
    after, report = optimize(before, target=target)
    assert made in ops(after) and gone not in ops(after)
    assert report.runtime.status == "listed"
    assert_equivalent(before, after)


def test_what_cannot_be_spelled_another_way_is_refused():
    with pytest.raises(graphlathe.GraphlatheError, match=r"Det node .* has no such op"):
        optimize(model("Det(x)", x="float[3,3]"), target="tensorrt")


KEEPS = np.array([[1, 1, 0], [0, 0, 0]], bool).reshape(2, 1, 1, 3)
FEED = {"x": np.random.default_rng(0).standard_normal((2, 2, 3, 8), "f"), "keeps": KEEPS}
MASKED = {
    "chosen": f"y = Softmax({SCORES} + Where(keeps, 0.0, LOWEST)) @ x",
    "computed": f"y = Softmax({SCORES} + (1.0 - Cast(keeps, to=FLOAT)) * LOWEST) @ x",
    "constant": f"y = Softmax({SCORES} + np.triu(np.full((3, 3), LOWEST, 'f'), 1)) @ x",
    "infinite": f"w = Softmax({SCORES} + Where(keeps, 0.0, -np.inf)); y = Where(IsNaN(w), 0.0, w) @ x",
}


@cache
def masked(name):
    code = f"LOWEST = np.finfo('f').min; {MASKED[name]}; Conv(y, rand(2, 2, 1, 1))"
    return model(code, x="float[2,2,3,8]", keeps="bool[2,1,1,3]")


def attention_of(proto):
    [node] = (node for node in proto.graph.node if "Attention" in node.op_type)
    return node


@pytest.mark.parametrize("options", [{"opset": 23}, {"target": "cuda"}], ids=str)
@pytest.mark.parametrize("name", MASKED)
def test_a_masked_attention_becomes_float16_and_a_wholly_masked_row_stays_finite(name, options):
    before = masked(name)
    after, _ = optimize(before, precision="fp16", **options)
    types = {info.name: info.type.tensor_type.elem_type for info in after.graph.value_info}
    [reader] = (node for node in after.graph.node if node.op_type == "Conv")
    assert types[attention_of(after).input[0]] == types[reader.input[0]] == onnx.TensorProto.FLOAT16
    [want], [got] = (session(proto).run(None, FEED) for proto in (before, after))
    assert np.isfinite(got).all()
    rows = slice(1 if name in ("chosen", "computed") else 2)
    np.testing.assert_allclose(got[rows], want[rows], atol=0.03)


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_survives_being_multiplied_by_log2_e(name):
    before = masked(name)
    after, _ = optimize(before, target="cuda")
    assert_equivalent(before, after, [FEED])
    mask = attention_of(after).input[5]
    stored = [numpy_helper.to_array(tensor) for tensor in after.graph.initializer if tensor.name == mask]
    after.graph.output.add(name=mask)
    [numbers] = stored or session(after).run([mask], FEED)
    assert float(np.finfo("f").min) < float(numbers.min()) * np.log2(np.e) < -1e30
