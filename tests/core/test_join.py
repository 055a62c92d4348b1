"""Two models as one."""

import numpy as np
import onnx
import pytest

import graphlathe
from graphs import feed_for, model, ops, parse, session

NEGATE = parse("(float[N,3] x) => (float[N,3] y) {y = Neg(x)}")


def join(first, second, **options):
    with graphlathe.join(first, second, **{"validation": "require"} | options) as result:
        assert result.report.validation.dropped_rules == []
        return result.to_proto(), result.report


def ends(proto):
    return [[info.name for info in side] for side in (proto.graph.input, proto.graph.output)]


def assert_runs_in_a_row(first, second, joined):
    feed = feed_for(first, (2, 3, 4, 5))
    [between] = session(first).run(None, feed)
    [wanted] = session(second).run(None, {second.graph.input[0].name: between})
    np.testing.assert_allclose(session(joined).run(None, feed)[0], wanted, rtol=1e-4, atol=1e-5)


def test_the_seam_fuses():
    first = model("Conv(x, rand(4, 2, 3, 3))", x="float[N,2,5,5]")
    second = model("Relu(BatchNormalization(x, rand(4), rand(4), rand(4), rand(4) ** 2))", x="float[B,4,3,3]")
    joined, report = join(first, second, connect="v1=x")
    assert (ops(joined), report.before.op_types) == ("Conv Relu", {"Conv": 1, "BatchNormalization": 1, "Relu": 1})
    assert report.validation.assumptions == ["the reference is the two originals, run one after the other"]
    assert_runs_in_a_row(first, second, joined)


@pytest.mark.parametrize("level", [0, 2])
def test_a_model_joins_itself_though_every_name_clashes(level):
    proto = parse(
        """(float[N,3] x) => (float[N,3] y) {
            [step] t = MatMul(x, w)  s = ReduceSum <keepdims = 0> (t)  c = Greater(s, zero)
            y = If (c) <then_branch = a () => (float[N,3] r) {r = Tanh(t)},
                        else_branch = b () => (float[N,3] r) {r = Sub(t, x)}>
        }""",
        w=np.arange(9, dtype="f").reshape(3, 3) / 9,
        zero=np.float32(0),
    )
    joined, report = join(proto, proto, connect={"y": "x"}, level=level)
    assert (ends(joined), report.hints) == ([["x"], ["y"]], [])
    assert_runs_in_a_row(proto, proto, joined)


def test_equal_names_connect_inputs_are_shared_and_other_clashes_are_renamed():
    first = parse("(float[N] x, float[N] mask) => (float[N] h, float[N] z) {h = Mul(x, mask) z = Neg(x)}")
    second = parse(
        """(float[M] h, float[M] mask, int64[N] x) => (float[M] z, int64[N] n) {z = Add(h, mask) n = Neg(x)}"""
    )
    joined, report = join(first, second)
    assert ends(joined) == [["x", "mask", "x_1"], ["z", "z_1", "n"]]
    assert [each.shape for each in session(joined).get_inputs()] == [["N"], ["N"], ["N_1"]]
    assert report.hints[:2] == [
        "both models get the input 'mask'",
        "the first model has some names of the second, so the second's 'x' is now 'x_1' and 'z' is now 'z_1'",
    ]
    feed = {"x": np.array([2], "f"), "mask": np.array([3], "f"), "x_1": np.array([1, 2])}
    assert [each.tolist() for each in session(joined).run(None, feed)] == [[-2], [9], [-1, -2]]


def test_functions_of_one_name_stay_apart():
    text = """(float[N] x) => (float[N] y) {{y = local.F(x)}}
        <domain: "local", opset_import: ["": 18]> F (a) => (b) {{b = {}(a)}}"""
    first, second = parse(text.format("Neg")), parse(text.format("Exp"))
    assert_runs_in_a_row(first, second, join(first, second, connect="y=x", functions="keep")[0])


@pytest.mark.parametrize("opsets", [(11, 18), (18, 11)])
def test_the_older_opset_is_converted(opsets):
    """Softmax changed its meaning in opset 13."""
    first, second = (model("Softmax(x * 3.0, axis=1)", opset, x="float[N,3,4]") for opset in opsets)
    joined, _ = join(first, second, connect="v2=x")
    assert joined.opset_import[0].version == 18
    assert_runs_in_a_row(first, second, joined)


def test_a_second_model_with_a_fixed_batch_gets_a_hint_and_is_mended_when_asked():
    second = model("Reshape(y, [1, 3, 1])", y="float[1,3]")
    assert "the second model fixes dims of 'y'" in join(NEGATE, second)[1].hints[-1]
    joined, report = join(NEGATE, second, input_shapes="x:4,3", io_types="x:float16")
    assert session(joined).run(None, {"x": np.ones((4, 3), "f2")})[0].shape == (4, 3, 1)
    assert "the reference is the two originals, run one after the other" in report.validation.assumptions


def test_validation_runs_the_originals_and_not_what_was_joined(monkeypatch):
    monkeypatch.setattr("graphlathe.frontends.join.legalize", lambda *_, **__: None)
    first, second = (model("Softmax(x, axis=1)", opset, x="float[N,3,4]") for opset in (11, 18))
    with pytest.raises(graphlathe.ValidationFailed):
        join(first, second, connect="v0=x")
    with pytest.raises(graphlathe.CannotConvert, match="joining changes the results at the old size"):
        join(first, second, connect="v0=x", input_shapes="x:N,5,6")


def test_external_data_of_one_name_is_read_apart_and_never_overwritten(tmp_path):
    first, second = model("Tanh(x @ rand(3, 400))"), model("x @ rand(400, 2)", x="float[N,400]")
    paths = [tmp_path / name / "m.onnx" for name in "ab"]
    for proto, path in zip((first, second), paths, strict=True):
        path.parent.mkdir()
        onnx.save(onnx.load_from_string(proto.SerializeToString()), path, save_as_external_data=True, location="w")
    with graphlathe.join(*paths, connect="v2=x", external_data="always", validation="require") as result:
        result.save(tmp_path / "out.onnx")
        for path in (paths[1], paths[1].with_name("w")):
            with pytest.raises(graphlathe.InvalidOption, match="would overwrite an input of this job"):
                result.save(path)
    assert_runs_in_a_row(first, second, onnx.load(tmp_path / "out.onnx"))


def test_one_output_feeds_two_inputs_and_the_options_apply_to_the_whole():
    first = model("Conv(x, rand(2, 2, 3, 3))", x="float[1,2,5,5]")
    second = model("Reshape(a * b, [1, 18])", a="float[1,2,3,3]", b="float[1,2,3,3]")
    joined, report = join(first, second, connect=["v1=a", "v1=b"], input_shapes="x:N,2,6,6", rename="x=image")
    assert session(joined).run(None, {"image": np.ones((3, 2, 6, 6), "f")})[0].shape == (3, 32)
    assert "at the old size, that unoptimized model agreed with the original itself" in report.validation.assumptions
    assert ends(join(first, second, connect={"v1": ["a", "b"]}, outputs=["v1"])[0]) == [["x"], ["v1"]]


@pytest.mark.parametrize(
    ("second", "connect", "cause"),
    [
        ("float[N,3]", [], "nothing connects: the first model puts out 'y', and the second takes 'a'"),
        ("float[N,3]", "z=a", "unknown output of the first model 'z'"),
        ("float[N,3]", "y=b", "unknown input of the second model 'b'"),
        ("float[N,3]", "y", "should look like OUTPUT=INPUT"),
        ("double[N,3]", "y=a", "'y' cannot feed the input 'a': it is float.*, not"),
        ("float[N,4]", "y=a", r"its shape is \[N, 3\], not \['N', 4\]"),
    ],
)
def test_what_does_not_fit_is_refused(second, connect, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        join(NEGATE, model("Neg(a)", a=second), connect=connect)
