"""int8 finds every weight, and gives activations the form that the target wants."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphlathe
from graphs import feed_for, model, ops, parse, session
from integers import CNN, IMAGE, MLP, ROWS, error, kernels, samples, to_int8
from loops import branch

WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
TIED = "t = rand(256, 64); Softmax(Gather(t, x)) @ {}"
LSTM = "LSTM(x, rand(2, 128, 64) / 8, rand(2, 128, 32) / 8, hidden_size=32, direction='bidirectional', n=2)[1]"
ATTENTION = "MS_Attention(x, rand(64, 192) / 8, rand(192), num_heads=4)"
UPSAMPLE = "ConvTranspose(Relu(x), rand(16, 24, 2, 2) / 4, rand(24), strides=[2, 2])"
SEQUENCE = "float[N,T,64]"


def feeds(proto, first=0):
    return [feed_for(proto, (5, 3, 2, 4), seed) for seed in range(first, first + 3)]


def converted(proto, **options):
    """It also checks the result on inputs that it has not seen."""
    after, report = to_int8(proto, **{"samples": feeds(proto), "max_error": 0.1} | options)
    onnx.checker.check_model(after, full_check=True)
    for feed in feeds(proto, 3):
        want, got = (session(each).run(None, feed)[0] for each in (proto, after))
        assert got.dtype == want.dtype
        assert np.linalg.norm((got - want).astype(float)) < 0.15 * np.linalg.norm(want.astype(float))
    return after, report


def large_types(proto):
    return [tensor.data_type for tensor in proto.graph.initializer if np.prod(tensor.dims) >= 1024]


@pytest.mark.parametrize(
    ("code", "x", "weights", "activations"),
    [
        (LSTM, SEQUENCE, 2, {"float": 1}),
        ("GRU(x, rand(1, 96, 64) / 8, rand(1, 96, 32) / 8, hidden_size=32)", SEQUENCE, 2, {"float": 1}),
        (UPSAMPLE, IMAGE, 1, {"float": 1}),
        ("Einsum(x, rand(64, 4, 16), equation='btd,dhk->bhtk')", SEQUENCE, 1, {"dynamic": 1}),
        (ATTENTION, SEQUENCE, 1, {"float": 1}),
        ("rand(32, 64) @ x", "float[N,64,T]", 1, {"float": 1}),
        ("w = rand(64, 64) / 8; Tanh(Tanh(x @ w) @ w * f32(np.exp(rand(64)))) @ w", ROWS, 1, {"dynamic": 3}),
        ("w = rand(64, 32) / 8; Tanh(x @ w) @ Transpose(w)", ROWS, 1, {"float": 2}),
        (TIED.format("Transpose(t)"), "int64[N,T]", 1, {"float": 1, "dynamic": 1}),
        (TIED.format("t.T.copy()"), "int64[N,T]", 1, {"float": 1, "dynamic": 1}),
        (TIED.format("rand(64, 256)"), "int64[N,T]", 2, {"float": 1, "dynamic": 1}),
        ("x @ Cast(f16(rand(64, 64)), to=FLOAT)", ROWS, 1, {"dynamic": 1}),
        ("Gemm(x, rand(32, 64), rand(32), alpha=0.5, beta=2.0, transB=1)", "float16[N,64]", 1, {"dynamic": 1}),
        (CNN, "float16[N,16,8,8]", 3, {"static": 3}),
        (
            "x @ DequantizeLinear(QuantizeLinear(rand(64, 64), 0.03, np.int8(1)), 0.03, np.int8(1))",
            ROWS,
            1,
            {"static": 1},
        ),
    ],
)
def test_every_weight_is_stored_once_in_int8(code, x, weights, activations):
    after, report = converted(model(code, x=x))
    assert (report.precision.kept, report.precision.activations) == ([], activations)
    assert large_types(after) == [TensorProto.INT8] * weights


def test_folding_a_weights_quantizer_is_exact():
    grid = "np.abs(rand(64)) / 50 + f32(0.01), np.arange(100, 164).astype('uint8')"
    proto = model(f"g = {grid}; x @ DequantizeLinear(QuantizeLinear(rand(64, 64), *g, axis=0), *g, axis=0)", x=ROWS)
    after, _ = converted(proto)
    assert ops(after) == "DequantizeLinear MatMul"
    np.testing.assert_array_equal(*(session(each).run(None, feeds(proto)[0])[0] for each in (proto, after)))


def test_a_weight_that_is_cast_outside_the_branches_that_share_it_is_stored_once():
    choice = branch("flag", "r = MatMul(x, wide)", "n = Abs(x)  r = MatMul(n, wide)")
    text = f"(float[N,64] x, bool flag) => (float[N,64] y) {{ wide = Cast <to = 1> (w)  y = {choice} }}"
    _, report = converted(parse(text, w=WEIGHT.astype(np.float16)))
    assert (report.precision.converted, report.after.bytes < 0.8 * report.before.bytes) == (2, True)


@pytest.mark.parametrize(("code", "kernel"), [(LSTM, "DynamicQuantizeLSTM"), (ATTENTION, "QAttention")])
def test_onnxruntime_gets_its_own_kernels(code, kernel):
    after, report = converted(model(code, x=SEQUENCE), target="onnxruntime")
    assert (kernel in ops(after), report.precision.activations) == (True, {"dynamic": 1})
    assert kernel not in ops(converted(model(code, x=SEQUENCE), target="onnxruntime", avoid=[kernel])[0])


def test_every_layer_that_stays_is_listed_with_its_reason():
    text = """(float[64,64] x, float[64,64] open) => (float[64,64] y) {
        a = MatMul(x, w)  b = MatMul(a, open)  named = MatMul(b, shared)  t = Tanh(named)  c = MatMul(t, shared)
        d = Max(c, floor)  real = DequantizeLinear(integers, step)  y = MatMul(d, real) }"""
    weights = {"w": WEIGHT, "open": WEIGHT * 2, "shared": WEIGHT / 2, "floor": WEIGHT - 1, "step": np.float32(0.01)}
    proto = parse(text, integers=(WEIGHT * 100).astype(np.int8), **weights)
    after, report = converted(proto, keep_precision=["named"])
    assert {kept.node: kept.reason for kept in report.precision.kept} == {
        "b": "its weight is also an input",
        "named": "keep_precision names it",
        "c": "it shares its weight with 'named', which stays in float",
        "d": "int8 has no form for this input of Max",
        "real": "its weight is quantized already",
    }
    assert ops(after).count("MatMulInteger") == report.precision.converted == 1


@pytest.mark.parametrize("opset", [12, 18])
def test_static_products_become_integer_kernels(opset, tmp_path):
    wide = [{"x": feed["x"] * 2} for feed in samples(64, 64)]
    after, report = converted(model(MLP, opset, x=ROWS), activations="static", samples=wide, max_error=0.3)
    assert (report.precision.activations, "Dynamic" in ops(after)) == ({"static": 3}, False)
    assert not {"MatMul", "Gemm", "FusedGemm"} & set(kernels(after, tmp_path))


@pytest.mark.parametrize(("code", "x"), [(MLP, ROWS), (CNN, IMAGE)])
def test_weights_alone_cost_onnxruntime_nothing_at_run_time(code, x, tmp_path):
    proto = model(code, x=x)
    after, report = converted(proto, activations="float")
    assert (large_types(after), report.precision.activations) == ([TensorProto.INT8] * 3, {"float": 3})
    assert not {"Cast", "Mul", "DequantizeLinear"} & set(kernels(after, tmp_path))


@pytest.mark.parametrize(
    ("options", "activations"),
    [
        ({"avoid": ["MatMulInteger"]}, "static"),
        ({"avoid": ["DynamicQuantizeLinear", "QuantizeLinear"]}, "float"),
        ({"activations": "float", "avoid": ["Cast"]}, "float"),
        ({"activations": "float", "fold_limit": 1 << 20, "avoid": ["Sin"]}, "float"),
        ({"target": "cuda"}, "float"),
        ({"target": "webgpu"}, "float"),
    ],
)
def test_the_default_suits_the_target_and_nothing_is_spelled_out(options, activations):
    after, report = converted(model(MLP, x=ROWS), **options)
    assert (report.precision.activations, "Round" in ops(after)) == ({activations: 3}, False)
    assert large_types(after) == [TensorProto.INT8] * 3


@pytest.mark.parametrize(
    ("code", "x"), [(MLP, ROWS), (CNN, IMAGE), (UPSAMPLE, IMAGE), (TIED.format("Transpose(t)"), "int64[N,T]")]
)
def test_tensorrt_gets_signed_integers_that_only_dequantizers_read(code, x):
    after, report = converted(model(code, x=x), target="tensorrt")
    assert (report.runtime.status, report.precision.kept, "QuantizeLinear" in ops(after).split()) == (
        "listed",
        [],
        True,
    )
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in after.graph.initializer}
    for node in after.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            assert (arrays[node.input[2]].dtype, arrays[node.input[2]].any()) == (np.int8, False)
        else:
            assert all(arrays[name].dtype != np.int8 for name in node.input if name in arrays)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "fp16", "activations": "float"}, "needs precision=int8"),
        ({"activations": "static", "samples": []}, "needs at least two"),
        ({"activations": "dynamic", "avoid": ["MatMulInteger"]}, "which avoid forbids"),
        ({"activations": "dynamic", "target": "tensorrt"}, "lacks the ops"),
        ({"activations": "dynamic"}, "no layer of this model can have activations=dynamic"),
    ],
)
def test_activations_that_cannot_be_had_are_refused(options, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        graphlathe.optimize(model(CNN, x=IMAGE), **{"precision": "int8", "samples": samples(1, 16, 8, 8)} | options)


def test_the_bias_of_a_dead_channel_does_not_overflow():
    proto = model("Conv(x, rand(16, 16, 3, 3) * f32([1e-10] * 8 + [0.1] * 8)[:, None, None, None], rand(16))", x=IMAGE)
    after, report = to_int8(proto, samples=samples(2, 16, 8, 8))
    assert report.precision.activations == {"static": 1}
    assert TensorProto.INT32 in {tensor.data_type for tensor in after.graph.initializer}
    assert error(proto, after, samples(2, 16, 8, 8, seed=1)) < 0.05


def test_a_spelled_out_normalization_takes_the_smoothing():
    code = "(Tanh(x) * (loud := f32([200] * 2 + [1] * 62)) + rand(64)) @ (rand(64, 64) / loud[:, None])"
    proto = model(code, x=SEQUENCE)
    after, _ = converted(
        proto, skip=["affine"], max_error=0.04, samples=[feed_for(proto, (8, 8, 8, 8), n) for n in range(3)]
    )
    assert ops(after).startswith("Tanh Mul Add DynamicQuantizeLinear")


@pytest.mark.parametrize(("code", "x"), [("Tanh(Exp(Min(x * 40.0, 69.0)) @ rand(64, 64))", ROWS), (CNN, IMAGE)])
@pytest.mark.parametrize("activations", [None, "static"])
def test_huge_values_leak_no_warning(code, x, activations):
    proto = model(code, x=x)
    huge = [{"x": feed["x"] * np.float32(1e30 if x == IMAGE else 1)} for feed in feeds(proto)]
    with warnings.catch_warnings(action="error"), pytest.raises(graphlathe.ValidationFailed, match="no layer can"):
        to_int8(proto, samples=huge, max_error=1e-6, activations=activations)


def test_static_products_keep_a_scale_for_each_channel_before_opset_13():
    proto = model("x @ (rand(64, 64) * f32([1000] + [1] * 63))", 11, x=ROWS)
    [feed, *_] = given = samples(64, 64)
    after, _ = to_int8(proto, activations="static", samples=given)
    want, got = (session(each).run(None, feed)[0][:, 1:] for each in (proto, after))
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)
