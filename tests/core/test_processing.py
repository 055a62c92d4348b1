"""Preprocessing and postprocessing, held against numpy here as well as by validation."""

from dataclasses import replace

import numpy as np
import pytest

import graphlathe
from graphlathe import CannotConvert, InvalidOption, ValidationFailed
from graphlathe.transforms.postprocess import step as postprocessing
from graphlathe.transforms.preprocess import nodes
from graphs import model, ops, parse, session

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SCALED = {"input_mean": {"x": MEAN}, "input_std": {"x": STD}}
CAMERA = SCALED | {"io_layouts": "x:NHWC", "reverse_channels": "x", "io_types": "x:uint8"}
PADDED, PLAIN = "Conv(x, rand(8, 3, 3, 3), rand(8), pads=[1, 1, 1, 1])", "Conv(x, rand(8, 3, 2, 2))"
IMAGE = "float[N,3,H,W]"
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 7, 3), np.uint8)
"""NHWC and BGR."""
NORMALIZED = ((PIXELS[..., ::-1] - np.float32(MEAN)) / np.float32(STD)).transpose(0, 3, 1, 2)
ENCODER = "Tanh(Gather(rand(20, 6), ids) + Unsqueeze(f32(1) - Cast(keep, to=FLOAT), [2]))"


def converted(proto, **options):
    with graphlathe.optimize(proto, **{"validation": "require"} | options) as result:
        assert result.report.validation.dropped_rules == []
        return result.to_proto(), result.report


def run(proto, **feed):
    return session(proto).run(None, feed)[0]


def named(proto, *names):
    """With these names for its outputs."""
    for info, name in zip(proto.graph.output, names, strict=True):
        for node in proto.graph.node:
            for side in (node.input, node.output):
                side[:] = [name if each == info.name else each for each in side]
        info.name = name
    return proto


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("code", "options", "left"),
    [
        (PADDED, {}, "Cast Transpose Sub Conv"),
        (PLAIN, {}, "Cast Transpose Conv"),
        (PLAIN, {"level": 0}, "Cast Transpose Sub Div Gather Conv"),
        (PLAIN, {"exact": True, "keep": "x"}, "Cast Transpose Sub Div Gather Conv"),
        ("Conv(x, rand(3, 1, 2, 2), group=3)", {"opset": 9}, "Cast Transpose Sub Div Gather Conv"),
        ("Conv(x * rand(3, 1, 1) + 0.5, rand(8, 3, 2, 2))", {"level": -2}, "Cast Transpose Conv"),
    ],
)
def test_pixels_from_a_camera(code, options, left):
    before = model(code, x=IMAGE)
    after, _ = converted(before, **CAMERA, **options)
    assert (ops(after), dims(after.graph.input[0])) == (left, ["N", "H", "W", 3])
    np.testing.assert_allclose(run(after, x=PIXELS), run(before, x=NORMALIZED), atol=1e-4)


def test_a_model_from_tensorflow_loses_its_transposes():
    code = "Transpose(Conv(Transpose(x, perm=[0, 3, 1, 2]), rand(4, 3, 2, 2)), perm=[0, 2, 3, 1])"
    before = model(code, x="float[N,3,3,3]")
    after, _ = converted(before, io_layouts="*:nchw", reverse_channels="*", **SCALED)
    assert ops(after) == "Conv"
    got = run(after, x=np.float32(PIXELS[:, :3, :3].transpose(0, 3, 1, 2)))
    want = run(before, x=NORMALIZED.transpose(0, 2, 3, 1)[:, :3, :3].copy())
    np.testing.assert_allclose(got, want.transpose(0, 3, 1, 2), atol=1e-4)


def test_a_layout_that_is_there_already_gets_a_hint():
    after, report = converted(model(PLAIN, x=IMAGE), io_layouts="x:NCHW")
    assert (ops(after), "'x' is NCHW already" in report.hints) == ("Conv", True)


@pytest.mark.parametrize(
    ("declared", "shape", "per_channel"),
    [("float[N,3]", (4, 3), (3,)), ("double[3,H,W]", (3, 4, 5), (3, 1, 1)), ("float16[N,3,T]", (2, 3, 5), (3, 1))],
)
def test_a_mean_for_other_ranks_and_types(declared, shape, per_channel):
    after, _ = converted(model("Abs(x)", x=declared), input_mean="x:1,2,3", input_std="x:4")
    x = (
        np.random.default_rng(0)
        .uniform(-9, 9, shape)
        .astype({"float": "float32"}.get(kind := declared.split("[")[0], kind))
    )
    np.testing.assert_allclose(run(after, x=x), abs(x - np.reshape([1, 2, 3], per_channel)) / 4, atol=5e-3)


def test_with_a_free_batch_free_channels_and_new_names():
    before = named(model(f"GlobalAveragePool({PADDED}) * 0.1", x="float[1,C,6,7]"), "y")
    after, _ = converted(before, **CAMERA, input_shapes="x:n,C,6,7", postprocess="y:softmax", rename="x=image")
    assert dims(after.graph.input[0]) == ["n", 6, 7, 3]
    want = softmax(run(before, x=NORMALIZED[1:].copy()), 1)
    np.testing.assert_allclose(run(after, image=PIXELS)[1:], want, atol=1e-5)


@pytest.mark.parametrize(
    "fault",
    [
        {"mean": (123.675, 116.28, 104.53)},
        {"std": tuple(STD[::-1])},
        {"mean": tuple(MEAN[::-1])},
        {"is_reversed": False},
    ],
)
def test_validation_sees_wrong_preprocessing(monkeypatch, fault):
    real = nodes._prepared
    monkeypatch.setattr(nodes, "_prepared", lambda x, how, build: real(x, replace(how, **fault), build))
    with pytest.raises(ValidationFailed, match="differs"):
        graphlathe.optimize(model(PADDED, x=IMAGE), **CAMERA, level=0)


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ("mean_pool", {"mask": None}),
        ("softmax", {"axis": 1}),
        ("l2", {"kind": "softmax"}),
        ("first_token", {"kind": "mean_pool"}),
    ],
)
def test_validation_sees_wrong_postprocessing(monkeypatch, steps, fault):
    real = postprocessing.emit
    monkeypatch.setattr(postprocessing, "emit", lambda stage, x, build: real(replace(stage, **fault), x, build))
    with pytest.raises(ValidationFailed, match="differs"):
        graphlathe.optimize(encoder(), postprocess=f"y:{steps}", level=0)


@pytest.mark.parametrize(
    ("sample", "options", "reading"),
    [
        (PIXELS, CAMERA, "result's"),
        (np.float32(PIXELS), CAMERA, "result's"),
        (NORMALIZED, CAMERA, "original's"),
        (NORMALIZED, SCALED | {"io_types": "x:uint8"}, "original's"),
        (PIXELS[..., ::-1].transpose(0, 3, 1, 2), SCALED, "result's"),
    ],
)
def test_a_sample_may_be_for_either_model(fed, sample, options, reading):
    _, report = converted(model(PLAIN, x=IMAGE), samples=sample, **options)
    np.testing.assert_allclose(fed[0]["x"], NORMALIZED, atol=1e-6)
    assert f"arrays for 'x' were taken as the {reading} input" in report.validation.assumptions[0]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (PIXELS + 0.5, "which uint8 cannot hold"),
        (NORMALIZED * 3, "which uint8 cannot hold"),
        (PIXELS.transpose(0, 3, 1, 2), r"the result takes \['N', 'H', 'W', 3\]"),
        (PIXELS[0], r"the shape \[6, 7, 3\]"),
    ],
)
def test_a_sample_is_not_bent_to_fit(sample, message):
    with pytest.raises(InvalidOption, match=message):
        graphlathe.optimize(model(PLAIN, x=IMAGE), samples=sample, **CAMERA)


def encoder(opset=18):
    code = ENCODER if opset >= 13 else ENCODER.replace("[2]", "axes=[2]")
    return named(model(code, opset, ids="int64[B,T]", keep="int64[B,T]"), "y")


TOKENS = {
    "ids": np.array([[3, 9, 4, 0], [7, 1, 2, 5], [0, 0, 0, 0]]),
    "keep": np.array([[1, 1, 0, 0], [1] * 4, [0] * 4]),
}


def pooled(y):
    return np.stack([y[0, :2].mean(0), y[1].mean(0), np.zeros(6)])


BY_NUMPY = {
    "softmax": softmax,
    "sigmoid": lambda y: 1 / (1 + np.exp(-y)),
    "softmax,argmax": lambda y: y.argmax(-1),
    "first_token,l2": lambda y: y[:, 0] / np.linalg.norm(y[:, 0], axis=-1, keepdims=True),
    "mean_pool,l2": lambda y: pooled(y) / np.maximum(np.linalg.norm(pooled(y), axis=-1, keepdims=True), 1e-12),
    "mean_pool=": lambda y: y.mean(1),
}


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize("steps", BY_NUMPY)
def test_each_step_at_any_opset(steps, opset):
    after, _ = converted(before := encoder(opset), postprocess=f"y:{steps}")
    got, want = run(after, **TOKENS), BY_NUMPY[steps](run(before, **TOKENS))
    np.testing.assert_allclose(got, want, atol=1e-6)
    assert len(dims(after.graph.output[0])) == want.ndim


def test_pooling_with_other_types_and_a_repeated_flag():
    options = {"postprocess": ["y:mean_pool", "y:argmax"], "io_types": "*:int32", "keep": "y"}
    after, report = converted(before := encoder(), **options)
    got = run(after, **{name: np.int32(array) for name, array in TOKENS.items()})
    assert (got.dtype, got.tolist()) == (np.int32, pooled(run(before, **TOKENS)).argmax(-1).tolist())
    assert "mean_pool of 'y' averages the tokens where 'keep' is 1" in report.validation.assumptions


@pytest.mark.parametrize(("opset", "layout"), [(11, "NCHW"), (18, "NHWC")])
def test_the_classes_of_a_segmentation_are_its_channels(opset, layout):
    before = named(model(PADDED, opset, x=IMAGE), "y")
    after, _ = converted(before, postprocess="y:softmax", io_layouts={"y": layout})
    want = np.moveaxis(softmax(run(before, x=NORMALIZED), 1), 1, layout.index("C"))
    np.testing.assert_allclose(run(after, x=NORMALIZED), want, atol=1e-5)


def test_classes_that_tie_may_swap_and_others_may_not(inject):
    before = named(model("Tanh(x)"), "y")
    inject("Tanh")(lambda node, build: build.op("Mul", node.inputs[0], np.float32([1, 1 + 1e-6, 1])))
    _, report = converted(before, postprocess="y:argmax", samples=np.float32([[0.5, 0.5, 0]]))
    assert "counts as right if the original scores it within the tolerance" in report.validation.assumptions[0]
    inject("Relu")(lambda node, build: build.op("Neg", node.inputs[0]))
    with graphlathe.optimize(named(model("Relu(x)"), "y"), postprocess="y:argmax") as wrong:
        assert wrong.report.validation.dropped_rules


def test_a_budget_covers_all_of_an_output_in_another_layout(inject):
    """The operands of the Concat are no slices of axis 1 any more."""
    before = named(model("Concat(x, Abs(x), axis=1)", x="float[1,1,9,9]"), "y")
    last_row = np.float32([1] * 8 + [3])[:, None]
    inject("Abs")(
        lambda node, build: build.op("Mul", build.op("Max", node.inputs[0], build.op("Neg", node.inputs[0])), last_row)
    )
    with graphlathe.optimize(before, io_layouts="y:NHWC", metric="y:relative:0.01") as result:
        assert result.report.validation.dropped_rules


STATEFUL = parse(
    "(float[1,3] x, float[1,3] past) => (float[1,3] y, float[1,3] next) {next = Add(past, x) y = Sin(next)}"
)


@pytest.mark.parametrize("effects", ["keep", "lower"])
def test_a_wildcard_passes_over_a_state(effects):
    after, _ = converted(STATEFUL, state="past=next", effects=effects, input_mean="*:1", postprocess="*:softmax")
    assert (ops(after).count("Sub"), ops(after).count("Softmax")) == (1, 1)


def test_with_a_cut_and_a_split():
    before = named(model(f"Flatten(Relu({PLAIN}))", x="float[1,3,4,4]"), "y")
    inner = before.graph.node[0].output[0]
    after, _ = converted(before, inputs=inner, io_layouts={inner: "NHWC"}, postprocess="y:sigmoid")
    assert dims(after.graph.input[0]) == [1, 3, 3, 8]
    with graphlathe.split(
        before, [[inner], ["y"]], postprocess="y:argmax", io_layouts={inner: "NHWC"}, **SCALED
    ) as parts:
        assert parts.report.validation.status == "passed"


@pytest.mark.parametrize(
    ("proto", "options", "message"),
    [
        (model(PLAIN, x=IMAGE), {"input_mean": "x:1,2"}, "input_mean is for 2 channels, but 'x' has 3"),
        (model(PLAIN, x=IMAGE), {"input_std": "x:1,0,1"}, "greater than 0"),
        (model(PLAIN, x=IMAGE), {"input_mean": "x:nan"}, "finite"),
        (model(PLAIN, x=IMAGE), {"input_mean": "z:1"}, "unknown input in input_mean 'z'"),
        (model(PLAIN, x=IMAGE), {"io_layouts": "x:HWC"}, "'NCHW' or 'NHWC'"),
        (model("Abs(x)"), {"io_layouts": "x:NHWC"}, "no image with four axes"),
        (model("Abs(x)", x="float[1,3,5,3]"), {"reverse_channels": "x"}, "shows an axis of 3 channels"),
        (model("Conv(x, rand(2, 4, 1, 1))", x="float[1,4,3,3]"), {"reverse_channels": "x"}, "but 'x' has 4"),
        (encoder(), {"input_std": "ids:2"}, "'ids' is int64"),
        (encoder(), {"postprocess": "y:softmx"}, "did you mean 'softmax'"),
        (encoder(), {"postprocess": "y:argmax,l2"}, "must be the last step"),
        (
            encoder(),
            {"postprocess": "y:mean_pool,first_token"},
            "first_token needs the axes batch, tokens and features",
        ),
        (encoder(), {"postprocess": "y:mean_pool=kep"}, "did you mean 'keep'"),
        (encoder(), {"postprocess": "y:argmax", "metric": "y:top1"}, "its measure is mismatch or ignore"),
        (named(model("x @ rand(3, 1)"), "y"), {"postprocess": "y:softmax"}, "needs several numbers in each row"),
        (named(model("ArgMax(x)"), "y"), {"postprocess": "y:sigmoid"}, "no tensor of float16"),
        (
            named(model("x * Unsqueeze(w, [2])", x="float[B,T,3]", w="float[B,T]"), "y"),
            {"postprocess": "y:mean_pool"},
            "write mean_pool=w, or mean_pool= for no mask",
        ),
        (STATEFUL, {"state": "past=next", "input_mean": "past:1"}, "is a state"),
    ],
)
def test_refusals(proto, options, message):
    with pytest.raises(InvalidOption, match=message):
        graphlathe.optimize(proto, **options)


@pytest.mark.parametrize("length", ["4", "S"])
def test_a_mask_of_another_length_than_the_tokens(length):
    before = named(model("Abs(x)", x="float[B,5,3]", mask=f"int64[B,{length}]"), "y")
    with pytest.raises(CannotConvert, match="'mask'"):
        graphlathe.optimize(before, postprocess="y:mean_pool")
