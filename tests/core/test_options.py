import gc

import numpy as np
import onnx
import pytest

import graphlathe
from graphlathe import InvalidOption, Options
from graphs import assert_equivalent, fired, model, ops, optimize, parse

WASTEFUL = "t = Transpose(Transpose(x)); Exp(t) + Exp(t) * Neg(2.0) + 0.0"


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"level": 0}, "Transpose Transpose Exp Exp Neg Mul Add Add"),
        ({"level": 1}, "Transpose Transpose Exp Mul Add Add"),
        ({"level": -1, "validation": "auto"}, "Transpose Transpose Exp Mul Add Add"),
        ({"level": -2, "validation": "auto"}, "Exp Mul Add"),
        ({}, "Exp Mul Add"),
        ({"exact": True}, "Exp Mul Add Add"),
        ({"skip": ["movement"]}, "Transpose Transpose Exp Mul Add"),
        ({"skip": "no_ops,fold_constants,affine"}, "Exp Neg Mul Add Add"),
        ({"skip": ["simplify"]}, "Transpose Transpose Exp Mul Add Add"),
    ],
)
def test_levels_and_rule_selection(options, left):
    assert ops(optimize(model(WASTEFUL), **options)[0]) == left


def test_the_report_adds_up():
    _, report = optimize(model(WASTEFUL))
    assert (report.before.ops, report.after.ops, report.after.op_types) == (8, 3, {"Exp": 1, "Mul": 1, "Add": 1})
    assert [step.ops_before for step in report.passes] == [8, *(step.ops_after for step in report.passes[:-1])]
    assert report.passes[-1].ops_after == 3
    assert sum(step.rules.get("merge_transposes", 0) for step in report.passes) == 1


def test_the_same_request_gives_the_same_bytes():
    assert optimize(model(WASTEFUL))[1].files == optimize(model(WASTEFUL))[1].files


def test_names_and_the_interface_survive():
    proto = parse("""(float[N] x, float unused) => (float[N] b, float[N] a, float[N] same, int64 k, int64 k2) {
        [first] e = Exp(x)  t = Identity(e)  [second] n = Neg(t)  a = Identity(n)  b = Identity(n)  same = Identity(x)
        k = Constant <value_int = 1> ()  k2 = Identity(k) }""")
    after, _ = optimize(proto)
    assert (after.graph.input, after.graph.output) == (proto.graph.input, proto.graph.output)
    assert [(node.name, *node.output) for node in after.graph.node[:2]] == [("first", "e"), ("second", "a")]
    assert_equivalent(proto, after)


def test_keep_preserves_a_value_under_its_name():
    proto = parse("(float[2,3] x) => (float[2,3] y) {t = Transpose(x) u = Transpose(t) y = Relu(u)}")
    after, _ = optimize(proto, keep=["t", "u"])
    assert {"t", "u"} <= {name for node in after.graph.node for name in node.output}
    assert_equivalent(proto, after)


def test_overridable_initializers_stay_unless_frozen():
    proto = parse("(float[3] x, float gain) => (float[3] y) {t = Mul(x, gain) y = Neg(t)}", gain=np.float32(1))
    assert ops(optimize(proto)[0]) == "Mul Neg"
    frozen, _ = optimize(proto, freeze_initializers=True, validation="require")
    assert (ops(frozen), [info.name for info in frozen.graph.input]) == ("Neg", ["x"])


def test_unknown_ops_are_left_alone_even_when_unread():
    proto = parse("(float[3] x) => (float[3] y) {a = vendor.Identity(x) b = vendor.Identity(x) y = Neg(a)}")
    after, report = optimize(proto)
    assert (ops(after), fired(report)) == ("Identity Identity Neg", set())


def test_many_small_folds_do_not_add_up_to_a_larger_file():
    proto = model("Sum(x, *map(Expand, f32(range(1, 41)), [[1000]] * 40))", x="float[1000]")
    _, report = optimize(proto)
    assert report.after.bytes < report.before.bytes + 2**16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levle": 1}, "unknown option 'levle'; did you mean 'level'"),
        ({"level": 3}, "option level"),
        ({"skip": ["merge_transpose"]}, "did you mean 'merge_transposes'"),
        ({"keep": ["v11"]}, "did you mean 'v1'"),
        ({"name": "../x"}, "not a plain file name"),
        ({"test_shapes": ["x"]}, "should look like"),
        ({"test_shapes": ["x:2,4"]}, "does not fit the input 'x'"),
        ({"samples": {"y": np.ones((2, 3))}}, "unknown input 'y'"),
        ({"samples": __file__}, "not an .npz file"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InvalidOption, match=message):
        graphlathe.optimize(model(WASTEFUL), **options)


def test_flag_spellings_become_structures():
    options = Options.parse({"dims": ["a:b:2"], "test_shapes": ["x:1,2", "y:", "x:3,4"]})
    assert (options.dims, options.test_shapes) == ({"a:b": 2}, [{"x": [1, 2], "y": []}, {"x": [3, 4]}])


def test_a_result_outlives_its_source_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    proto, path = model("Identity(x @ rand(3, 400))"), tmp_path / "model.onnx"
    onnx.save(proto, path)
    result = graphlathe.optimize(path)
    path.write_bytes(b"gone")
    result.save(path)
    assert_equivalent(proto, onnx.load(path))
    del result
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]
