"""Made-up inputs, read from the graph."""

import numpy as np
import onnx
import pytest

from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.frontends.prepare import prepare
from graphlathe.limits import LOCAL_LIMITS
from graphlathe.options import Options
from graphlathe.validation.guesses import Guesser, Style
from graphs import model, optimize, parse

WEIGHT = np.random.default_rng(0).standard_normal
DETECTOR = """(float[1,6,4] boxes, float[1,1,6] logits) => (int64[K,3] kept, float[1,1,6] scores) {
    shifted = Sub(logits, prior)  scores = Sigmoid(shifted)
    kept = NonMaxSuppression(boxes, scores, most, iou, least) }"""
LIMITS = {"most": [3], "iou": np.float32([0.5]), "least": np.float32([0.5])}


def validate(proto):
    validation = optimize(proto, validation="auto")[1].validation
    assert validation.status == "passed", validation.reason
    return validation


@pytest.fixture
def guess(tmp_path):
    def first_feed(proto):
        onnx.save(proto, tmp_path / "m.onnx")
        prepared = prepare(read_model(scan(tmp_path / "m.onnx")), Options(), lambda: True)
        return Guesser(prepared.model, 0, LOCAL_LIMITS).feed(Style(), 0, {})

    return first_feed


@pytest.mark.parametrize(
    ("nodes", "weight", "axis", "size"),
    [
        ("y = MatMul(x, w)", (80, 4), 2, 80),
        ("y = Add(x, w)", (83,), 2, 83),
        ("y = Conv(x, w)", (2, 37, 1), 1, 37),
        ("y = LayerNormalization(x, w)", (19,), 2, 19),
        ("p = Concat <axis = 2> (x, x) y = MatMul(p, w)", (46, 4), 2, 23),
    ],
)
def test_a_weight_fixes_a_dim(nodes, weight, axis, size):
    proto = parse(f"(float[N,T,F] x) => (float[?,?,?] y) {{ {nodes} }}", w=WEIGHT(weight, "f"))
    assert [run.shapes["x"][axis] for run in validate(proto).runs] == [size] * 3


def test_the_last_run_has_an_empty_cache():
    proto = model("Concat(past, x, axis=1)", past="float[B,P,4]", x="float[B,S,4]")
    assert [run.shapes["past"][1] == 0 for run in validate(proto).runs] == [False, False, True]


def test_images_are_large_enough_for_their_strides_and_one_is_ragged():
    code = "Conv(Conv(x, rand(2, 3, 8, 8), strides=[8, 8]), rand(2, 2, 8, 8), strides=[8, 8])"
    proto = model(code, x="float[1,3,64,64]")
    for dim, name in zip(proto.graph.input[0].type.tensor_type.shape.dim[2:], "HW", strict=True):
        dim.dim_param = name
    sizes = [run.shapes["x"][2:] for run in validate(proto).runs]
    assert min(map(min, sizes)) >= 128
    assert [height % 64 == width % 64 == 0 for height, width in sizes] == [True, False, True]


def test_each_column_gets_the_categories_of_its_encoder(guess):
    proto = parse(
        """(string[N,2] x) => (float[N,2] a, float[N,2] b) {
        first = Gather <axis = 1> (x, zero)  second = Gather <axis = 1> (x, one)
        a = ai.onnx.ml.OneHotEncoder <cats_strings = ["red", "blue"], zeros = 0> (first)
        b = ai.onnx.ml.OneHotEncoder <cats_strings = ["S", "XL"], zeros = 0> (second) }""",
        zero=0,
        one=1,
    )
    proto.opset_import.add(domain="ai.onnx.ml", version=3)
    x = guess(proto)["x"]
    assert set(x[:, 0]) <= {"red", "blue"}
    assert set(x[:, 1]) <= {"S", "XL"}
    validate(proto)


def test_positions_count_up_and_timesteps_are_large(guess):
    angles = "Unsqueeze(Cast({}, to=FLOAT), [-1]) * rand(4)"
    feed = guess(model(f"Sin({angles.format('at')}), Cos({angles.format('t')})", at="int64[B,S]", t="float[B]"))
    assert (np.diff(feed["at"]) == 1).all()
    assert feed["t"].max() > 20


def test_a_float_that_is_a_size_is_one(guess):
    proto = parse(
        """(float[1,1,4,4] mask, float[2] size) => (float[1,1,H,W] y) {
        hw = Cast <to = 7> (size)  sizes = Concat <axis = 0> (lead, hw)  y = Resize (mask, , , sizes) }""",
        lead=[1, 1],
    )
    assert guess(proto)["size"].min() > 4
    assert len(validate(proto).runs) == 3


def test_scores_rise_until_a_box_is_kept():
    assert validate(parse(DETECTOR, prior=np.float32(4.6), **LIMITS)).assumptions == []


def test_the_report_says_when_no_box_was_kept():
    notes = validate(parse(DETECTOR, prior=np.float32(1e6), **LIMITS)).assumptions
    assert "kept no box in any run" in notes[0]
    assert "'kept' was empty or NaN in every run" in notes[1]


def test_runs_of_nothing_but_empty_outputs_prove_nothing():
    validation = optimize(model("Slice(x, [0], [0])"), validation="auto")[1].validation
    assert validation.status == "unverified"
    assert "empty, which proves nothing" in validation.reason
