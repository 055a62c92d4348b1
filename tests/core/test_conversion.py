"""Other opsets, other precisions, and the hints that lead to them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphlathe
from graphs import assert_equivalent, feed_for, model, ops, optimize, parse, session
from loops import WEIGHTS, branch, graph, loop, trips

IMAGE = "float[N,2,4,4]"


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("Softmax(x, axis=1), LogSoftmax(x), Softmax(x, axis=3)", 11, 23),
        ("Clip(Pad(Slice(x, starts=[1], ends=[3], axes=[2]), pads=[0, 0, 1, 0] * 2), min=-0.5)", 9, 18),
        ("Upsample(x, f32([1, 1, 1.5, 2])), Upsample(x, f32([1, 1, 2, 2]), mode='linear')", 9, 13),
        ("Split(ReduceMean(Unsqueeze(x, axes=[0]), axes=[3]), axis=2, n=2)", 11, 21),
        ("ReduceMean(Conv(x, rand(2, 2, 3, 3)), [2, 3]) * Constant(value_float=2.0)", 21, 17),
        ("Unsqueeze(Softmax(x), [0])", 13, 11),
        ("Flatten(Concat(x, Softmax(x), axis=-2), axis=-1)", 13, 10),
        ("Resize(x, f32([1, 1, 0.6, 0.7])), Resize(x, f32([1, 1, 1.5, 1.7]))", 10, 13),
        ("Pad(Cast(x, to=DOUBLE), pads=[0, 0, 1, 0] * 2, value=2.0), Clip(Cast(x, to=FLOAT16), min=0.5)", 10, 13),
    ],
)
@pytest.mark.parametrize("level", [0, 2])
def test_opsets_up_and_down(code, old, new, level):
    proto = model(code, old, x=IMAGE)
    after, _ = optimize(proto, opset=new, level=level, validation="require")
    assert (after.opset_import[0].version, after.graph.output) == (new, proto.graph.output)
    assert_equivalent(proto, after, [feed_for(proto, (2, 3, 4, 5))])


def test_a_flattening_softmax_still_takes_empty_axes():
    proto = model("Softmax(x, axis=2)", 11, x="float[N,M,3,K]")
    assert_equivalent(proto, optimize(proto, opset=14)[0])


def test_functions_sparse_weights_and_bodies_survive_a_conversion():
    function = (
        '<domain: "local", opset_import: ["": 12]> F (v) => (out) { m = ReduceMax <axes = [1]> (v) out = Sub(v, m) }'
    )
    body = "u = Unsqueeze <axes = [0]> (s) t = ReduceSum <axes = [0], keepdims = 0> (u) s2 = local.F(t)"
    proto = parse(graph("z = Add(x, sparse) y = " + loop(body, "n, go, z")) + function, 12, 8, **WEIGHTS)
    values, indices = numpy_helper.from_array(np.float32([5]), "sparse"), numpy_helper.from_array(np.array([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    after, _ = optimize(proto, opset=23, functions="keep", validation="require")
    assert (len(after.functions), len(after.graph.sparse_initializer), after.ir_version) == (1, 1, 11)
    assert_equivalent(proto, after, trips(0, 2))


@pytest.mark.parametrize(
    ("proto", "opset", "cause"),
    [
        (model("Mish(x)"), 17, "out of reach for Mish node"),
        (model("ReduceMean(x, a)", x="float[2,3]", a="int64[1]"), 17, "out of reach for ReduceMean node"),
        (model("RandomNormalLike(x)"), 23, "RandomNormalLike node .* use opset=21"),
        (model("-x"), onnx.defs.onnx_opset_version(), "onnxruntime cannot load"),
        (model("Softmax(x, axis=1)", x=IMAGE), 11, "flattens before opset 13"),
        (model("Resize(x, f32([1, 1, 1.5, 0.7]))", 10, x=IMAGE), 13, "enlarge and shrink"),
        (model("GroupNormalization(x, rand(1), rand(1), num_groups=1)", x=IMAGE), 21, "per group"),
        (model("-x"), 99, "the newest is"),
    ],
)
def test_a_conversion_that_cannot_be_done_names_its_cause(proto, opset, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        graphlathe.optimize(proto, opset=opset)


def test_without_validation_any_opset_can_be_had():
    newest = onnx.defs.onnx_opset_version()
    assert optimize(model("-x"), opset=newest)[0].opset_import[0].version == newest


DECODER = """
    heads = lambda h, n: Transpose(Reshape(h @ rand(32, 16 * n) / 6.0, [0, 0, n, 16]), perm=[0, 2, 1, 3])
    cache = lambda h, past: Concat(past, heads(h, 1), axis=2)
    start = Gather(Shape(past_k0), 2)
    end = start + Gather(Shape(x), 1)
    mask = Where(LessOrEqual(Range(0, end, 1), Unsqueeze(Range(start, end, 1), [1])), 0.0, float(np.finfo("f").min))
    attend = lambda h, k, v: Softmax(heads(h, 2) @ Transpose(k, perm=[0, 1, 3, 2]) * 0.25 + mask) @ v
    layer = lambda h, k, v: (Reshape(Transpose(attend(h, k, v), perm=[0, 2, 1, 3]), [0, 0, 32]), k, v)
    h, *first = layer(x, cache(x, past_k0), cache(x, past_v0))
    *layer(h, cache(h, past_k1), cache(h, past_v1)), *first
"""


def test_a_decoder_with_a_cache_is_right_with_and_without_a_past():
    proto = model(
        DECODER, 17, x="float[B,S,32]", **dict.fromkeys(("past_k0", "past_v0", "past_k1", "past_v1"), "float[B,1,P,16]")
    )
    after, report = optimize(proto, opset=23, validation="require")
    pasts = [list(node.input[4:]) for node in after.graph.node if node.op_type == "Attention"]
    assert (pasts, report.validation.dropped_rules) == ([["past_k0", "past_v0"], ["past_k1", "past_v1"]], [])
    assert any("never empty" in assumption for assumption in report.validation.assumptions)
    assert_equivalent(proto, after, [feed_for(proto, (2, length, past, 1)) for length in (1, 4) for past in (0, 1, 5)])
    assert optimize(proto)[1].hints[0] == "opset=23 would fuse 2 Attention blocks"


def test_hints_name_what_an_option_would_gain():
    proto = model("ConstantOfShape(Shape(x) * 2 + 1), x * w", x="float[N,3]", w="float[3]")
    proto.graph.initializer.append(numpy_helper.from_array(np.ones(3, "f"), "w"))
    freezing, fixing = optimize(proto)[1].hints
    assert ("1 initializers" in freezing, "at least 3 ops" in fixing) == (True, True)
    assert optimize(proto, freeze_initializers=True, dims={"N": 2})[1].hints == []


def weight_types(proto):
    return sorted(tensor.data_type for tensor in proto.graph.initializer if tensor.data_type != onnx.TensorProto.INT64)


def test_fp16_and_back_keep_the_interface_and_leave_no_cast_pairs():
    proto = model("Tanh(x @ rand(3, 400)) @ rand(400, 3) * 0.1 + x")
    half, report = optimize(proto, precision="fp16", validation="require")
    assert (ops(half), weight_types(half)) == ("Cast MatMul Tanh Gemm Cast", [10, 10])
    assert report.after.bytes < 0.6 * report.before.bytes
    full, _ = optimize(half, precision="fp32", validation="require")
    assert (ops(full), weight_types(full)) == ("MatMul Tanh Gemm", [1, 1])
    assert half.graph.output == full.graph.output == proto.graph.output


def test_overflow_prone_ops_and_values_stay_in_fp32():
    code = "s = Tanh(x) * 1000.0; Softmax(s / Sqrt(ReduceSum(s * s, [1]) + 1e-12) + Relu(x) * -1e30) @ rand(3, 2)"
    after, _ = optimize(model(code), precision="fp16", validation="require")
    types = {info.name: info.type.tensor_type.elem_type for info in after.graph.value_info}
    assert [
        node.op_type for node in after.graph.node if types.get(node.output[0]) == 10 and node.op_type != "Cast"
    ] == ["Tanh", "Mul", "Relu", "MatMul"]


def test_fp16_reaches_into_bodies():
    proto = parse(graph("y = " + branch("flag", "m = MatMul(x, w) r = Tanh(m)", "r = MatMul(x, w)")), **WEIGHTS)
    after, _ = optimize(proto, precision="fp16", validation="require")
    assert (ops(after), weight_types(after)) == ("If{Cast MatMul Tanh Cast}{Cast MatMul Cast}", [])


def test_an_overflow_that_the_cpu_would_hide_is_caught():
    proto = model("Sin(x) * (Relu((Abs(x) + 1.0) @ (abs(rand(3, 3)) + 30000)) @ (abs(rand(3, 3)) / 1000))")
    unchecked, _ = optimize(proto, precision="fp16")
    assert np.isfinite(session(unchecked).run(None, {"x": np.ones((1, 3), "f")})[0]).all()
    with pytest.raises(graphlathe.ValidationFailed, match=r"fp16 .* infinity") as caught:
        graphlathe.optimize(proto, precision="fp16")
    assert caught.value.report.validation.status == "failed"


def test_a_dropped_floor_on_a_norm_is_reported():
    proto = model("x / Clip(ReduceL2(x, [1]), 1e-12)")
    [assumption] = optimize(proto)[1].validation.assumptions
    assert "norm above 1e-12" in assumption
    assert not optimize(proto, skip=["fuse_lp_normalization"])[1].validation.assumptions
