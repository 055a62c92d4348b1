"""Other opsets, ops to avoid, and the hints that lead to them."""

import itertools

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


SPELLED = [
    ("Gemm(Flatten(MaxPool(Clip(Conv(x, rand(2, 2, 3, 3)), 0.0, 6.0), kernel_shape=[2, 2])), rand(2, 3))", 11, 9),
    ("Split(x, axis=-1, num_outputs=2, n=2) + Split(x, axis=2, num_outputs=2, n=2)", 18, 17),
    ("Split(Concat(x, x, x, x, x, axis=0), axis=0, num_outputs=2, n=2)", 18, 13),
    ("LayerNormalization(x, rand(4), rand(4)), LayerNormalization(x, rand(4, 4), axis=2, n=3)[2]", 17, 15),
    ("RMSNormalization(x, rand(4)), Gelu(x), Gelu(x, approximate='tanh'), Mish(x), HardSwish(x)", 23, 11),
    ("Softmax(x, axis=1), LogSoftmax(x, axis=2), Hardmax(x, axis=0)", 13, 12),
    ("Hardmax(x, axis=2), Softmax(x, axis=1)", 11, 13),
    ("GroupNormalization(x, rand(2), rand(2), num_groups=1)", 21, 13),
    ("GroupNormalization(x, rand(1), rand(1), num_groups=1)", 18, 21),
    ("Resize(x, None, f32([1, 1, 2, 2]), coordinate_transformation_mode='asymmetric', nearest_mode='floor')", 13, 9),
    ("Resize(x, None, f32([2, 3]), axes=[3, 2], mode='linear'), Pad(x, [1, 2], None, [-1])", 18, 11),
    ("Resize(x, f32([1, 1, 1.5, 0.7]))", 10, 13),
    (
        "Resize(x, f32([]), f32([1, 1, 2, 2]), coordinate_transformation_mode='tf_half_pixel_for_nn', "
        "nearest_mode='floor')",
        11,
        18,
    ),
    ("Resize(x, Cast(Shape(Tile(rand(1, 1, 2, 2), [1] * 4)), to=FLOAT))", 10, 17),
    ("Slice(x, [1], [3], [2]), Slice(x, [3], [0], [3], [-2]), TopK(x, [2], largest=0, n=2)[0]", 11, 8),
    ("Reshape(x, [-1, 32], allowzero=1), x * CastLike(Trilu(np.ones((4, 4), 'i8'), upper=0), x), Trilu(x, 1)", 18, 13),
    ("Unsqueeze(Concat(x, x, axis=-1), axes=[-1]), Round(x * 2.0), Gather(x, [-1], axis=2)", 11, 10),
    (
        "AveragePool(x, kernel_shape=[2, 2], dilations=[1, 1]), Shape(x, start=-2),"
        "ArgMax(Ceil(x), select_last_index=1)",
        19,
        11,
    ),
    (
        "i = Cast(x * 9.0, to=INT32); BitwiseXor(i, BitwiseNot(i * i)),"
        "BitwiseAnd(i, np.int32(6)), Relu(i), Mod(i, np.int32(-3))",
        18,
        9,
    ),
    ("u = Cast(Abs(x) * 40.0, to=UINT8); u + u, Max(u, np.uint8(3)), IsInf(x), IsNaN(Log(x)), Equal(x, 0.0)", 18, 10),
    ("Col2Im(Reshape(x, [0, 8, 4]), [4, 5], [2, 2], strides=[2, 2])", 18, 13),
    ("s = abs(rand(2)) / 9; DequantizeLinear(QuantizeLinear(x, s, np.int8([1, -2])), s, np.int8([1, -2]))", 13, 11),
    (
        "Attention(x, Tanh(x), -x, is_causal=1),"
        "RotaryEmbedding(x, rand(4, 2), rand(4, 2), Expand([0, 1, 2, 3], Gather(Shape(x), [0, 2])))",
        23,
        13,
    ),
    ("GridSample(x, Transpose(x, perm=[0, 2, 3, 1]), mode='linear')", 20, 16),
    *(
        (
            f"GridSample(x, Transpose(x, perm=[0, 2, 3, 1]), mode='{mode}',"
            f"padding_mode='{padding}', align_corners={n % 2})",
            20,
            13,
        )
        for n, (mode, padding) in enumerate(
            itertools.product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection"))
        )
    ),
    ("ImageScaler(x, scale=0.5, bias=[0.1, 0.2]), Affine(x, alpha=2.0, beta=1.0), Crop(x, border=[1, 0, 0, 1])", 8, 13),
    ("Relu(Conv(x, rand(2, 2, 3, 3)))", 6, 13),
    ("Clip(x, 0.0, -1.0)", 13, 9),
    ("Dropout(x, n=2)", 18, 11),
    ("Dropout(x, 0.5, False, n=2)", 13, 9),
    ("Relu(Dropout(x, n=2)[0])", 11, 13),
]


@pytest.mark.parametrize(("code", "old", "new"), SPELLED)
@pytest.mark.parametrize("level", [0, 2])
def test_what_an_opset_lacks_is_spelled_out(code, old, new, level):
    proto = model(code, old, x=IMAGE)
    after, _ = optimize(proto, opset=new, level=level)
    onnx.checker.check_model(after, full_check=True)
    assert [entry.version for entry in after.opset_import] == [new]
    assert new > old or after.ir_version == max(4, helper.find_min_ir_version_for(after.opset_import))
    assert_equivalent(proto, after, [feed_for(proto, (size,) * 4) for size in (1, 3)])


@pytest.mark.parametrize(
    "target", ["Gather(Shape(x), [1, 0, 2])", "Concat(Gather(Shape(x), [1]) * 6, Gather(Shape(x), [0]), axis=0)"]
)
def test_allowzero_is_spelled_out_for_empty_tensors_too(target):
    proto = model(f"Reshape(x, {target}, allowzero=1)", x="float[N,M,6]")
    assert_equivalent(proto, optimize(proto, opset=13)[0])


def test_ops_from_before_opset_7_get_their_modern_forms():
    text = """(float[1,2,2,2] x) => (float[1,32] y) {
        n = BatchNormalization <is_test = 1, consumed_inputs = [0, 0, 0, 1, 1]> (x, b, b, b, b)
        a = Add <broadcast = 1, axis = 1> (n, b)
        u = Upsample <mode = "nearest", height_scale = 2.0, width_scale = 2.0> (a)
        y = Reshape <shape = [1, 32]> (u)
    }"""
    b, x = np.float32([1, 4]).reshape(2, 1, 1), np.arange(8, dtype="f").reshape(1, 2, 2, 2)
    after, _ = optimize(parse(text, 3, 4, b=b.ravel()), opset=13)
    wanted = ((x - b) / np.sqrt(b + 1e-5) * b + 2 * b).repeat(2, 2).repeat(2, 3).reshape(1, 32)
    np.testing.assert_allclose(session(after).run(None, {"x": x})[0], wanted, rtol=1e-5)


def test_the_first_scan_has_a_batch_axis():
    text = """(float[2,3] start, float[2,4,3] x) => (float[2,3] total, float[2,4,3] all) {
        total, all = Scan ("", start, x) <num_scan_inputs = 1, directions = [1], body = step (float[3] s, float[3] v)
            => (float[3] s2, float[3] o) { m = Mul(s, w)  s2 = Add(m, v)  o = Neg(s2) }>
    }"""
    proto = parse(text, 8, 4, w=np.float32([1, 2, 3]))
    assert_equivalent(proto, optimize(proto, opset=13, validation="require")[0])


@pytest.mark.parametrize(
    "code",
    [
        "Gelu(x)",
        "LayerNormalization(x, rand(4))",
        "Split(x, [1, 3], axis=2, n=2)",
        "Softmax(x, axis=1)",
        "Softplus(x * 50.0)",
        "HardSigmoid(x)",
        "Sigmoid(x)",
        "PRelu(x, rand(4))",
        "Clip(x, -0.5, 0.5)",
        "InstanceNormalization(x, rand(2), rand(2))",
        "BatchNormalization(x, rand(2), rand(2), rand(2), abs(rand(2)))",
        "LpNormalization(Relu(x))",
        "GlobalAveragePool(x)",
        "DepthToSpace(Concat(x, -x, axis=1), blocksize=2)",
        "Gemm(Flatten(x), rand(3, 32), rand(3), transB=1, alpha=2.0)",
        "Flatten(x, axis=2)",
        "Unsqueeze(x, [0, -1])",
        "Tile(x, [1, 2, 1, 3])",
        "Expand(x, [2, 1, 1, 1, 1])",
        "Pow(x, 3.0)",
        "Sign(x)",
        "Mean(x, -x, Exp(x))",
        "MS_BiasGelu(x, rand(4))",
    ],
)
def test_an_avoided_op_is_spelled_out_and_not_made_again(code):
    proto, op = model(code, 21, x=IMAGE), code.partition("(")[0].removeprefix("MS_")
    after, report = optimize(proto, avoid=op.lower(), validation="require")
    assert (op in ops(after).split(), report.validation.dropped_rules) == (False, [])
    assert_equivalent(proto, after, [feed_for(proto, (size,) * 4) for size in (1, 3)])


def test_no_rule_makes_an_avoided_op():
    proto = model("x @ rand(3, 2) + rand(2)")
    assert (ops(optimize(proto)[0]), ops(optimize(proto, avoid=["Gemm"])[0])) == ("Gemm", "MatMul Add")


@pytest.mark.parametrize(
    ("code", "avoid", "cause"),
    [
        ("Erf(x), Erf(-x)", "Erf", "no way to avoid Erf nodes 'v0', 'v2'"),
        ("Gelu(x)", "Gelu,Erf", "no way to avoid Gelu node"),
        ("Identity(x)", "Identity", "an output repeats an input"),
        ("-x", "Gelo", "did you mean 'Gelu'"),
    ],
)
def test_an_op_that_cannot_be_avoided_is_refused(code, avoid, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        optimize(model(code, 20), avoid=avoid)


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
        (model("Erf(x), Erf(-x), Det(x)", x="float[2,2]"), 8, "Erf nodes 'v0', 'v2'.*Det node 'v3'.*is opset=11"),
        (model("ReduceMean(x, a)", x="float[2,3]", a="int64[1]"), 17, "ReduceMean node .* axes is computed.*opset=18"),
        (model("RandomNormalLike(x)"), 23, "RandomNormalLike node .* no kernel .* opset=21"),
        (model("Pad(x, [0, 1, 0, 1], mode='wrap')", 21), 13, "no mode=wrap.* opset=19"),
        (model("-x"), onnx.defs.onnx_opset_version(), "onnxruntime cannot load"),
        (model("Dropout(x, n=2)", 11), 13, "Dropout node .* its mask is read"),
        (model("Dropout(x, 0.5, True)"), 11, "Dropout node .* no training mode"),
        (
            parse(graph("y = " + branch("flag", "r = Concat <axis = 1> (x, x)", "r = Abs(x)", "float[N,?]"))),
            10,
            "branches",
        ),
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


def test_a_dropped_floor_on_a_norm_is_reported():
    proto = model("x / Clip(ReduceL2(x, [1]), 1e-12)")
    [assumption] = optimize(proto, enable="fuse_lp_normalization")[1].validation.assumptions
    assert "norm above 1e-12" in assumption
    assert not optimize(proto)[1].validation.assumptions


@pytest.mark.parametrize(
    ("code", "old", "options"),
    [
        ("LayerNormalization(x + 4096.0, rand(3), n=3)", 17, {"opset": 13}),
        ("ReduceLogSumExp(x * 999.0, [1]), ReduceLogSumExp(x - 999.0, keepdims=0)", 18, {"avoid": "ReduceLogSumExp"}),
    ],
)
def test_a_spelling_is_right_far_from_zero(code, old, options):
    proto = model(code, old)
    assert_equivalent(proto, optimize(proto, **options)[0], [{"x": np.float32([[1, 2, 3], [-2, 0, 8]])}])
