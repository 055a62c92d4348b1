"""Another height, width or length. Each model is written for any size, and its static export is held against that."""

import numpy as np
import pytest

import graphlathe
from graphs import assert_equivalent, feed_for, model, optimize, session

STEM = "c = Relu(Conv(x, rand(4, 2, 3, 3), pads=[1] * 4, strides=[2, 2]))\n"
NETS = {
    "convolutions": "Conv(c, rand(2, 4, 1, 1))",
    "shuffle": "Reshape(Transpose(Reshape(c, [{n}, 2, 2, {h}, {w}]), perm=[0, 2, 1, 3, 4]), [{n}, -1, {h}, {w}])",
    "tokens": """t = Transpose(Reshape(c, [{n}, 4, {h} * {w}]), perm=[0, 2, 1])
        Reshape(Transpose(Softmax(t @ Transpose(t, perm=[0, 2, 1])) @ t, perm=[0, 2, 1]), [{n}, 4, {h}, {w}])""",
    "columns first": "Reshape(Relu(Reshape(Transpose(c, perm=[0, 3, 2, 1]), [{n}, -1, 4])), [{n}, {w}, {h}, 4])",
    "groups": "Reshape(InstanceNormalization(Reshape(c, [0, 2, 2 * {h} * {w}]), rand(2), rand(2)), [{n}, 4, {h}, {w}])",
    "boxes": "Reshape(Transpose(c, perm=[0, 2, 3, 1]), [{n}, 2 * {h} * {w}, 2])",
    "u-net": "Concat(x, Resize(c, None, None, [{n}, 4, 2 * {h}, 2 * {w}], mode='linear'), axis=1)",
    "pyramid": "Concat(c, Resize(GlobalMaxPool(c), None, None, [{n}, 4, {h}, {w}]), axis=1)",
    "pool": "Flatten(AveragePool(c, kernel_shape=[{h}, {w}])) @ rand(4, 3)",
    "gate": "c * Expand(GlobalAveragePool(c), [{n}, 4, {h}, {w}])",
    "slice": "Slice(c, [1], [{w}], [3])",
}


def export(code, n, height, width):
    return model(STEM + code.format(n=n, h=height // 2, w=width // 2), x=f"float[{n},2,{height},{width}]")


def assumed(report):
    return "\n".join(report.validation.assumptions)


@pytest.mark.parametrize("code", NETS.values(), ids=NETS.keys())
def test_the_result_is_what_an_export_at_the_new_size_would_be(code):
    shape = "1,2,12,20" if code in (NETS["columns first"], NETS["boxes"], NETS["pyramid"]) else "N,2,H,W"
    after, report = optimize(export(code, 1, 8, 8), input_shapes=f"x:{shape}", validation="require")
    wanted = export(code, 3 if "N" in shape else 1, 12, 20)
    assert_equivalent(wanted, after, [feed_for(wanted, ())])
    assert report.validation.dropped_rules == []
    assert ("mended" in assumed(report)) == (code != NETS["convolutions"])


def test_the_report_says_what_the_result_was_held_against():
    plain, mended = export(NETS["convolutions"], 1, 8, 8), export(NETS["shuffle"], 1, 8, 8)
    after, report = optimize(plain, input_shapes="x:2,2,12,20", validation="require")
    assert session(after).get_outputs()[0].shape == [2, 2, 6, 10]
    assert ("only its declarations changed" in assumed(report), "old size" in assumed(report)) == (True, False)
    _, report = optimize(mended, input_shapes="x:1,2,12,20", validation="require")
    assert "at the old size, that unoptimized model agreed with the original itself" in assumed(report)
    _, report = optimize(mended, input_shapes="x:1,2,H,W", validation="require")
    assert "at the old size, the result was held against the original itself" in assumed(report)
    assert [run.shapes["x"] == [1, 2, 8, 8] for run in report.validation.runs] == [False, False, False, True]


def test_a_wrong_mend_is_caught_at_the_old_size(monkeypatch):
    from graphlathe.transforms.shapes.resizing import Resizer

    def take_the_maximum(self, node):
        node.operator, node.attrs = self.build.operator("GlobalMaxPool"), {}
        return True

    monkeypatch.setattr(Resizer, "_mend_pool", take_the_maximum)
    with pytest.raises(graphlathe.CannotConvert, match=r"mending AveragePool node .* changes the results at the old"):
        optimize(export(NETS["pool"], 1, 8, 8), input_shapes="x:1,2,12,12", validation="require")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("Reshape(c, [1, 4, 16]) + rand(1, 4, 16)", r"Add node .*'c\d+' of shape \[1, 4, 16\] is a table"),
        ("Gemm(Flatten(c), rand(3, 64), transB=1)", r"Gemm node .* size of 64 from Flatten node"),
        ("Reshape(c, [-1, 64]) @ rand(64, 3)", r"MatMul node .* size of 64 from Reshape node"),
        ("Flatten(MaxPool(c, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)) @ rand(16, 3)", "MatMul node"),
        ("LayerNormalization(c, rand(4, 4), axis=2)", "LayerNormalization node"),
        ("Reshape(c, [1, 4, 2, 2, 2, 2])", "Reshape node .* does not say which part"),
        ("Concat(c, rand(1, 1, 4, 4), axis=1)", "Concat node"),
    ],
)
@pytest.mark.parametrize("shape", ["1,2,4,16", "1,2,H,W"])
def test_what_is_made_for_the_old_size_is_named(code, cause, shape):
    """4 by 16 has as many pixels as 8 by 8, so the first three would even run."""
    with pytest.raises(graphlathe.CannotConvert, match=cause):
        optimize(export(code, 1, 8, 8), input_shapes=f"x:{shape}")


def test_a_dense_layer_allows_what_strides_swallow_and_what_is_resized_for_it():
    optimize(export("Flatten(c) @ rand(64, 3)", 1, 8, 8), input_shapes="x:1,2,7,7", validation="require")
    proto = export("Flatten(Resize(c, None, None, [1, 4, 8, 8])) @ rand(256, 3)", 1, 8, 8)
    _, report = optimize(proto, input_shapes="x:1,2,H,W", validation="require")
    assert "Resize node 'v4' are meant as they are" in assumed(report)


def test_an_image_that_is_too_small_names_the_convolution():
    with pytest.raises(graphlathe.CannotConvert, match=r"Conv node 'v4'.* smaller than its kernel"):
        optimize(export("Conv(c, rand(2, 4, 3, 3))", 1, 8, 8), input_shapes="x:1,2,4,4")


def test_a_failure_that_only_a_run_shows_is_a_refusal():
    with pytest.raises(graphlathe.CannotConvert, match=r"from 8 to 4: .*Gather node"):
        optimize(export("Gather(c, [3], axis=2)", 1, 8, 8), input_shapes="x:1,2,4,4", validation="auto")


def test_samples_may_have_either_size():
    samples = [{"x": np.ones((1, 2, size, size))} for size in (8, 12)]
    proto = export(NETS["shuffle"], 1, 8, 8)
    _, report = optimize(proto, input_shapes="x:1,2,12,12", samples=samples, validation="require")
    assert [run.origin for run in report.validation.runs] == ["sample 2"]
    assert "the sample 'sample 1' has the old size" in assumed(report)
    _, report = optimize(proto, input_shapes="x:1,2,H,W", samples=samples[0], validation="require")
    assert "every run had the old size" in assumed(report)
    with pytest.raises(graphlathe.InvalidOption, match="does not fit the input"):
        optimize(proto, input_shapes="x:1,2,16,16", samples=samples[1], validation="require")


@pytest.mark.parametrize(
    ("code", "old", "wish", "new"),
    [
        ("LSTM(x, rand(1, 8, 4), rand(1, 8, 2), hidden_size=2)", "3,1,4", "T,N,4", "5,2,4"),
        ("LSTM(x, rand(1, 8, 4), rand(1, 8, 2), hidden_size=2)", "3,1,4", "5,1,4", "5,1,4"),
        ("Softmax(x, axis=1)", "N,3,4", "N,T,4", "2,5,4"),
        ("ReduceMax(Reshape(x, [1, -1, 4]), [1])", "1,12", "1,T", "1,20"),
        ("x - ReduceMean(x)", "6", "T", "9"),
    ],
)
def test_a_length_changes_too(code, old, wish, new):
    after, _ = optimize(model(code, x=f"float[{old}]"), input_shapes=f"x:{wish}", validation="require")
    wanted = model(code, x=f"float[{new}]")
    assert_equivalent(wanted, after, [feed_for(wanted, ())])
