"""float16, with what needs it left in float32."""

import numpy as np
import onnx
import pytest

import graphlathe
from graphs import model, ops, optimize, parse, session
from loops import WEIGHTS, branch, graph

ROWS = "float[4,64]"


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
    ] == ["MatMul"]


def test_fp16_reaches_into_bodies():
    proto = parse(graph("y = " + branch("flag", "m = MatMul(x, w) r = Tanh(m)", "r = MatMul(x, w)")), **WEIGHTS)
    after, _ = optimize(proto, precision="fp16", validation="require")
    assert (ops(after), weight_types(after)) == ("If{Cast MatMul Tanh Cast}{Cast MatMul Cast}", [])


def kept(report):
    return {entry.node: entry.reason for entry in report.precision.kept}


def test_a_layer_that_overflowed_in_validation_stays_in_fp32():
    proto = model("LayerNormalization(Relu(x @ rand(64, 64)) @ (rand(64, 8) * 4000), rand(8))", x=ROWS)
    _, report = optimize(proto, precision="fp16", validation="require")
    assert all("too large for float16" in reason for reason in kept(report).values())
    assert (len(kept(report)), report.after.bytes < 13_000) == (2, True)


def test_an_overflow_that_the_cpu_would_hide_is_caught():
    proto = model("Relu((Abs(x) + 1.0) @ (abs(rand(3, 3)) + 30000)) @ (abs(rand(3, 3)) / 1000)")
    unchecked, report = optimize(proto, precision="fp16")
    assert np.isfinite(session(unchecked).run(None, {"x": np.ones((1, 3), "f")})[0]).all()
    assert kept(report) == {}
    with pytest.raises(graphlathe.InvalidOption, match="too large for float16"):
        optimize(proto, precision="fp16", validation="auto")


@pytest.mark.parametrize(
    ("code", "inputs", "sample", "reason"),
    [
        (
            "a = x * f32(10000 ** -(np.arange(32) / 32)); Concat(Sin(a), Cos(a), axis=1) @ (rand(64, 64) / 8)",
            {"x": "float[2,1]"},
            {"x": [[981], [641]]},
            "angle",
        ),
        (
            "x @ (rand(64, 64) / 8) * Cos(Cast(p, to=FLOAT) @ f32([10000 ** -(np.arange(64) / 64)]))",
            {"x": ROWS, "p": "int64[4,1]"},
            {"x": np.ones((4, 64)), "p": [[7], [1500], [4001], [0]]},
            "angle",
        ),
        (
            "base = f32(np.stack(np.meshgrid(np.linspace(-1, 1, 1920), [-1, 1]), -1)[None]);"
            "GridSample(Conv(x, rand(1, 1, 1, 1)), base + flow * 0.001, align_corners=1)",
            {"x": "float[1,1,2,1920]", "flow": "float[1,2,1920,2]"},
            None,
            "coordinates",
        ),
    ],
)
def test_angles_and_coordinates_stay_in_fp32_by_their_kind(code, inputs, sample, reason):
    proto = model(code, **inputs)
    unchecked, report = optimize(proto, precision="fp16")
    checked, _ = optimize(proto, precision="fp16", validation="require", samples=[sample] if sample else [])
    assert ops(checked) == ops(unchecked)
    assert onnx.TensorProto.FLOAT16 in weight_types(checked)
    assert sum(reason in text for text in kept(report).values()) >= 2


def test_the_search_finds_a_layer_that_needs_more_digits():
    proto = model(
        "Tanh(x @ (rand(64, 64) / 8)) @ rand(64, 8), Tanh(((x @ rand(64, 64)) + 900.0) - Abs(x) - 900.0)", x=ROWS
    )
    _, report = optimize(proto, precision="fp16", validation="require", exact=True)
    assert any("out of its tolerance" in reason for reason in kept(report).values())
    assert report.precision.converted >= 3


def test_runtime_ops_convert_too_and_unknown_ones_leave_their_readers_alone():
    proto = model("Tanh(MS_BiasGelu(x, rand(64)) @ (rand(64, 64) / 8))", x=ROWS)
    assert ops(optimize(proto, precision="fp16", validation="require")[0]) == "Cast BiasGelu MatMul Tanh Cast"
    proto = parse(
        "(float[2,3] x) => (float[2,3] y) { h = vendor.Mystery(x)  y = MatMul(h, w) }", w=np.eye(3, dtype="f")
    )
    with pytest.raises(graphlathe.InvalidOption, match="the types that it takes are unknown"):
        optimize(proto, precision="fp16")


def test_keep_precision_takes_op_types_and_names():
    proto = model("Softmax(Tanh(x @ rand(64, 64)) @ rand(64, 64))", x=ROWS)
    proto.graph.node[0].name = "encoder/first"
    after, report = optimize(proto, precision="fp16", keep_precision=["Softmax", "encoder/*"])
    assert ops(after) == "MatMul Cast Tanh MatMul Cast Softmax"
    assert list(kept(report).values()) == ["keep_precision names it"] * 2


def test_a_cheap_op_between_kept_ones_is_not_worth_two_casts():
    after, _ = optimize(model("Softmax(Tanh(Softmax(x @ rand(3, 3))))"), precision="fp16", keep_precision="Softmax")
    assert ops(after) == "Cast MatMul Cast Softmax Tanh Softmax"


def test_a_model_of_which_nothing_works_in_fp16_is_refused():
    with pytest.raises(graphlathe.ValidationFailed, match="no part of this model works in fp16"):
        optimize(model("Tanh(x)"), precision="fp16", validation="auto", rtol=1e-7, atol=0)


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", 1), ("fp16", 10)])
def test_a_float64_model_is_judged_in_its_new_type(precision, dtype):
    proto = model("Tanh(x @ rand(3, 8)) @ rand(8, 3)", x="double[N,3]")
    after, report = optimize(proto, precision=precision, validation="require")
    assert (ops(after), weight_types(after)) == ("Cast MatMul Tanh MatMul Cast", [dtype] * 2)
    assert (after.graph.output, report.precision.converted) == (proto.graph.output, 3)


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", 1), ("fp16", 10)])
def test_a_bfloat16_model_that_onnxruntime_cannot_run_is_converted_unverified(precision, dtype):
    weight = np.float32([[1, 2], [0.5, -4], [3, 0.25]])
    text = (
        "(float[N,3] x) => (float[N,2] y) { a = Cast <to = 16> (x) m = MatMul(a, w) t = Tanh(m) y = Cast <to = 1> (t) }"
    )
    proto = parse(text, w=weight.astype(onnx.helper.tensor_dtype_to_np_dtype(16)))
    after, report = optimize(proto, precision=precision, validation="auto")
    assert (weight_types(after), report.validation.status) == ([dtype], "unverified")
    x = np.float32([[0.1, 0.2, -0.3]])
    np.testing.assert_allclose(session(after).run(None, {"x": x})[0], np.tanh(x @ weight), atol=2e-3)


def test_what_float32_cannot_hold_stays_in_float64():
    _, report = optimize(model("Tanh(x) * 1e200", x="double[N,3]"), precision="fp32")
    assert [entry.reason for entry in report.precision.kept] == ["a constant of it does not fit float32"]
