"""Results that were wrong though they passed, each with its right value."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlathe
from graphs import assert_equivalent, fired, model, ops, optimize, parse, session
from loops import WEIGHTS, branch, graph

PIXELS = (
    "Cast((((Cast(x, to=FLOAT) / f32(255) - f32(0.485)) / f32(0.229)) * f32(0.229) + f32(0.485)) * f32(255), to=UINT8)"
)


def run(proto, **feed):
    return session(proto).run(None, feed)[0]


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}], ids=["default", "fp16"])
def test_a_resampled_length_stays_on_its_step(options):
    proto = model("Cast(Ceil(Cast(Shape(x), to=FLOAT) * 160.0 / 441.0), to=INT64), Tanh(x)", x="float[N]")
    assert run(optimize(proto, **options)[0], x=np.zeros(1323, "f")).tolist() == [480]


def test_pixels_come_back_as_they_did():
    proto, levels = model(PIXELS, x="uint8[N]"), np.arange(256, dtype=np.uint8)
    assert run(optimize(proto)[0], x=levels).tolist() == run(proto, x=levels).tolist()


@pytest.mark.parametrize(
    ("code", "rounds"),
    [
        ("Floor(Transpose(x * 3.0 / 7.0))", False),
        ("Mod(x * 3.0 / 7.0, 1.0, fmod=1)", False),
        ("Greater(ReduceSum(Cast(Shape(x), to=FLOAT) * 3.0 / 7.0), 3.0)", False),
        ("Floor(ReduceSum(x * 3.0 / 7.0))", True),
        ("Greater(x * 3.0 / 7.0, 3.0)", True),
    ],
)
def test_rounding_stays_away_from_steps_and_from_counts_that_decide(code, rounds):
    assert ("fold_into_earlier_weights" in fired(optimize(model(code))[1])) == rounds


def test_many_wrong_levels_are_no_near_tie(inject):
    @inject("Div")
    def multiply_instead(node, build):
        return build.op("Mul", node.inputs[0], 1 / node.inputs[1].const.array())

    _, report = optimize(model(PIXELS, x="uint8[512]"), validation="auto")
    assert report.validation.dropped_rules == ["multiply_instead"]


def test_a_max_pool_with_unread_indices_keeps_its_nan():
    proto = model("Neg(MaxPool(x, kernel_shape=[2], strides=[2], n=2)[0])", x="float[1,1,4]")
    result = run(optimize(proto)[0], x=np.float32([[[np.nan, 1, -np.inf, -np.inf]]]))
    np.testing.assert_equal(result, run(proto, x=np.float32([[[np.nan, 1, -np.inf, -np.inf]]])))


@pytest.mark.parametrize("shape", [(2, 3, 0), (2, 0, 3), (0, 2, 3), (2, 3, 4)])
@pytest.mark.parametrize(
    "source", ["x", "Reshape(x, Cast(Cast(Compress(Shape(x), Greater(Shape(x), -1)), to=FLOAT), to=INT64))"]
)
def test_softmax_converted_to_opset_13_takes_empty_axes(shape, source):
    proto = model(f"Softmax({source})", 11, x="float[N,M,K]")
    feed = {"x": np.random.default_rng(0).standard_normal(shape, "f")}
    assert_equivalent(proto, optimize(proto, opset=13)[0], [feed])


def test_split_sizes_never_go_into_external_data(tmp_path):
    proto = model("Concat(*Split(x, [2] * 129 + [3], n=130)[::-1], axis=0)", x="float[261]")
    with graphlathe.optimize(proto, external_data="always") as result:
        result.save(tmp_path / "m.onnx")
    [y] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": np.arange(261, dtype="f")})
    assert y[:5].tolist() == [258, 259, 260, 256, 257]


def test_float16_does_not_crash_the_runtimes_optimizer():
    after, report = optimize(
        model("Transpose(x, perm=[1, 0, 2]) @ rand(4, 5), Tanh(x)", x="float[4,4,4]"),
        precision="fp16",
        validation="require",
    )
    assert (report.validation.status, report.validation.dropped_rules) == ("passed", [])
    assert "MatMul" in ops(after)


def test_an_inlined_body_with_a_wrong_output_shape_passes_the_full_check():
    nodes = "y = " + branch("go", "r = Neg(x)", "r = Abs(x)", "float[N,7]")
    proto = parse(graph(nodes, "float[N,7] y"), **WEIGHTS)
    after, report = optimize(proto, validation="auto")
    onnx.checker.check_model(after, full_check=True)
    assert (ops(after), report.validation.status) == ("Neg", "passed")
    assert any("'y' was wrong" in hint for hint in report.hints)
