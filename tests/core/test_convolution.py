"""The cheaper forms of a Conv, and how `tune` chooses among them. No test depends on how long anything takes."""

import numpy as np
import pytest

import graphlathe
from graphlathe.passes.convolution import FORMS, numbered_forms, spelled
from graphlathe.runtime import Session
from graphlathe.validation import timing
from graphs import assert_equivalent, feed_for, fired, model, ops, optimize

NAMES = [form.name for form in FORMS]
IMAGE = "float[N,2,H,W]"
SIZES = ((2, 9, 6, 1), (1, 1, 1, 1), (0, 4, 4, 1), (1, 8, 3, 1), (3, 2, 12, 1))
FLOOR = "coordinate_transformation_mode='asymmetric', nearest_mode='floor'"


def conv(x, channels=2, filters=2):
    return f"Conv({x}, rand({filters}, {channels}, 3, 3) / 4, rand({filters}), pads=[1] * 4)"


def up(x, how=FLOOR, scale=2.0):
    return f"Resize({x}, np.zeros(0, 'f'), [1.0, 1.0, {scale}, {scale}], {how})"


def respelled(code, enable, opset=18, x=IMAGE, **options):
    """The ops that are left, once the result has proven right at several sizes."""
    before = model(code, opset, x=x)
    after, _ = optimize(before, enable=enable, **options)
    assert_equivalent(before, after, [feed_for(before, sizes) for sizes in SIZES])
    return ops(after).split()


@pytest.mark.parametrize(
    ("form", "arguments", "opset", "x"),
    [
        ("winograd_2x2", "rand(3), pads=[1] * 4", 18, IMAGE),
        ("winograd_4x4", "pads=[0, 2, 1, 0]", 11, IMAGE),
        ("winograd_4x4_weights_first", "rand(3), auto_pad='SAME_LOWER'", 13, "float[2,2,7,5]"),
        ("winograd_2x2_weights_first", "auto_pad='VALID'", 23, "float[N,2,6,9]"),
    ],
)
def test_winograd_takes_any_padding_and_size(form, arguments, opset, x):
    assert "Conv" not in respelled(f"Conv(x, rand(3, 2, 3, 3) / 4, {arguments})", [form], opset, x)


@pytest.mark.parametrize(
    ("form", "pads", "how", "opset"),
    [
        ("winograd_4x4_weights_first", [1] * 4, FLOOR, 11),
        ("winograd_2x2", [0, 2, 1, 0], "mode='nearest'", 18),
        ("conv_at_low_resolution", [0, 2, 1, 0], FLOOR, 11),
    ],
)
def test_an_upsampled_image_is_read_at_its_own_size(form, pads, how, opset):
    smooth = up("x", "mode='linear'")
    joined = f"Concat({up('x', how)}, {smooth}, {up('-x', how)}, axis=1)"
    left = respelled(f"Conv({joined}, rand(3, 6, 3, 3) / 4, rand(3), pads={pads})", [form], opset)
    assert left.count("Resize") == 1


def test_a_pointwise_conv_of_a_concat_is_split():
    code = f"Conv(Concat({up('x')}, Pad(Tile(x, [1, 1, 2, 2]), [0, 1] + [0] * 6), axis=1), rand(3, 5, 1, 1), rand(3))"
    left = respelled(code, ["convolution"])
    assert (left.count("Conv"), "Concat" in left) == (2, False)


@pytest.mark.parametrize(
    "resized",
    [
        up("x", "nearest_mode='floor'"),
        up("x", "coordinate_transformation_mode='align_corners'"),
        up("x", "coordinate_transformation_mode='asymmetric', nearest_mode='round_prefer_ceil'"),
        up("x", scale=2.2),
        up("x", "mode='linear'"),
    ],
)
def test_a_resize_that_does_not_repeat_each_pixel_stays(resized):
    assert "Resize" in respelled(conv(resized), ["winograd_4x4"], x="float[N,2,4,3]")


@pytest.mark.parametrize(
    "between",
    [
        "Relu(a + x)",
        "PRelu(a * Sigmoid(a), rand(2, 1, 1)) + Clip(a, -1.0, 1.0)",
        "MaxPool(a, kernel_shape=[2, 2], strides=[2, 2])",
        "Concat(x, Tanh(a), axis=1)",
        up("Relu(a)"),
    ],
)
def test_neighbouring_layers_stay_in_one_layout(between):
    before = model(f"a = {conv('x')}; {conv(between, 4 if 'Concat' in between else 2)}", x=IMAGE)
    after, _ = optimize(before, enable=["winograd_2x2:2", "winograd_4x4"])
    assert_equivalent(before, after, [feed_for(before, sizes) for sizes in SIZES])
    perms = [list(node.attribute[0].ints) for node in after.graph.node if node.op_type == "Transpose"]
    assert (perms.count([0, 2, 3, 1]), perms.count([0, 3, 1, 2])) == (1, 1)


@pytest.mark.parametrize(
    "between",
    [
        "a * GlobalAveragePool(a)",
        "a + rand(6)",
        "Concat(a, a, axis=2)",
        "MaxPool(a, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)",
        "MaxPool(a, kernel_shape=[3, 3], pads=[1] * 4)",
        "Resize(Sin(a), None, None, Shape(a) * [1, 1, 3, 1])",
    ],
)
def test_what_needs_the_image_gets_it(between):
    assert "Conv" not in respelled(f"a = {conv('x')}; {conv(between)}, a", ["winograd_4x4"], x="float[N,2,H,6]")


@pytest.mark.parametrize(
    ("code", "opset", "x"),
    [
        ("Conv(x, rand(2, 2, 3, 3), strides=[2, 1])", 18, "float[1,2,8,8]"),
        ("Conv(x, rand(2, 2, 3, 3), dilations=[2, 2])", 18, "float[1,2,8,8]"),
        ("Conv(x, rand(2, 1, 3, 3), group=2)", 18, "float[1,2,8,8]"),
        ("Conv(x, rand(2, 2, 3, 5))", 18, "float[1,2,8,8]"),
        ("Conv(x, x)", 18, "float[2,2,3,3]"),
        ("Conv(x, rand(2, 2, 3, 3))", 18, "float16[1,2,8,8]"),
        ("Conv(x, rand(2, 2, 3, 3))", 10, "float[1,2,8,8]"),
        ("QuantizeLinear(Conv(x, rand(2, 2, 3, 3)), 0.1)", 18, "float[1,2,8,8]"),
    ],
)
def test_other_convs_stay(code, opset, x):
    assert fired(optimize(model(code, opset, x=x), enable=["convolution"])[1]).isdisjoint(NAMES)


def test_the_file_keeps_its_size_and_the_report_its_assumption():
    before = model(conv("x", 128, 128), x="float[1,128,16,16]")
    after, report = optimize(before, enable=["winograd_4x4"])
    assert after.ByteSize() < 1.05 * before.ByteSize()
    assert any("finite" in assumption for assumption in report.validation.assumptions)


def test_layers_are_chosen_by_their_numbers():
    code = f"a = Tanh({conv('x')}); b = Tanh({conv('a')}); {conv('b')}"
    assert respelled(code, ["winograd_4x4:2-3"]).count("Conv") == 1
    assert respelled(code, ["winograd_4x4:1", "winograd_2x2:3"], skip=["winograd_2x2"]).count("Conv") == 2
    entries = ["winograd_4x4:1-3", "winograd_2x2:4", "winograd_4x4:5", "winograd_4x4:7-8"]
    assert list(spelled(numbered_forms(entries))) == entries


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"enable": ["winograd_4x4:2"]}, graphlathe.CannotConvert, "the model has 1"),
        ({"enable": ["conv_at_low_resolution:1"]}, graphlathe.CannotConvert, "does not fit layer 1"),
        ({"enable": ["winograd_4x4:0"]}, graphlathe.InvalidOption, "from 1 on"),
        ({"enable": ["winograd_4x4:3-2"]}, graphlathe.InvalidOption, "a range"),
        ({"enable": ["winograd_4x4:1", "winograd_2x2:1-2"]}, graphlathe.InvalidOption, "cannot be both"),
        ({"enable": ["unroll_loops:1"]}, graphlathe.InvalidOption, "takes no layers"),
        ({"enable": ["winograd_4x4:1"], "exact": True}, graphlathe.InvalidOption, "exact forbids"),
        ({"enable": ["convolution"], "precision": "fp16"}, graphlathe.InvalidOption, "is for float32"),
    ],
)
def test_a_choice_that_cannot_take_effect_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        optimize(model(conv("x"), x=IMAGE), **options)


def tuned(monkeypatch, speedups, **options):
    """Three layers, of which the first two are alike. `speedups` has their speeds by their input's height."""
    timed = []

    def quick_speedup(before, after, feed, threads):
        np.testing.assert_allclose(after.run(feed)["y"], before.run(feed)["y"], rtol=1e-3)
        timed.append(height := feed["x0"].shape[2])
        return speedups[height]

    monkeypatch.setattr(timing, "quick_speedup", quick_speedup)
    monkeypatch.setattr(Session, "race", lambda *_: ([[1.5, 1]] * 20, 0.0))
    layer = "Conv({}, rand(16, 16, 3, 3) / 12, pads=[1] * 4)".format
    pooled = "AveragePool(b, kernel_shape=[2, 2], strides=[2, 2])"
    code = f"a = Relu({layer('x')}); b = {layer('a')}; {layer(pooled)}"
    proto = model(code, x="float[N,16,H,W]")
    options = {"validation": "require", "test_shapes": {"x": [2, 16, 24, 24]}} | options
    return proto, *optimize(proto, tune=True, **options), timed


@pytest.mark.parametrize(
    ("speedups", "tried"),
    [
        ({24: 1.4, 12: 0.5}, [["winograd_4x4:1-2"]]),
        ({24: 0.95, 12: 1.4}, [["winograd_4x4:3"], ["winograd_4x4:1-3"]]),
    ],
)
def test_tune_times_each_kind_of_layer_once_and_its_choice_can_be_repeated(monkeypatch, speedups, tried):
    proto, result, report, timed = tuned(monkeypatch, speedups)
    _, *variants = report.speed.variants
    assert (timed, [variant.enable for variant in variants]) == ([24, 12], tried)
    assert variants[-1].chosen
    assert 0 < variants[-1].error < 1e-5
    again, _ = optimize(proto, enable=variants[-1].enable, skip=variants[-1].skip)
    assert again.SerializeToString() == result.SerializeToString()


@pytest.mark.parametrize("options", [{"exact": True}, {"skip": ["convolution"]}, {"target": "cuda"}])
def test_tune_times_no_form_that_is_ruled_out(monkeypatch, options):
    _, result, _, timed = tuned(monkeypatch, {}, **options)
    assert (timed, ops(result).split().count("Conv")) == ([], 3)


def test_a_layer_is_really_timed():
    proto = model(conv("x", 16, 16), x="float[1,16,20,20]")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "_SECONDS", 0.01)
        patch.setattr("graphlathe.pipeline.tuning._LEAST_GAINS_OF_A_LAYER", [0])
        variants = optimize(proto, tune=True)[1].speed.variants
    assert [variant.enable for variant in variants] == [[], ["winograd_4x4:1"]]
