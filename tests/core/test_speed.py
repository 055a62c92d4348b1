"""Measuring, comparing and tuning. No test depends on how long anything takes."""

import numpy as np
import pytest

import graphlathe
from graphlathe.pipeline import tuning
from graphlathe.runtime import Session
from graphlathe.validation import timing
from graphs import assert_equivalent, model, ops, optimize, parse

LAYERS = "Tanh(Transpose(Transpose(x)) @ rand(3, 8)) @ rand(8, 2)"
VOCODER = "ConvTranspose(Tanh(Conv(x, rand(4, 2, 3))), rand(4, 2, 4), strides=[2], pads=[1, 1])"


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS", 0.05)


def test_measure_gives_a_range_and_the_time_by_op_type():
    speed = optimize(model(LAYERS), measure=True, test_shapes={"x": [64, 3]})[1].speed
    assert (speed.shapes, speed.threads, speed.variants) == ({"x": [64, 3]}, 1, [])
    assert speed.speedup_range[0] <= speed.speedup <= speed.speedup_range[1]
    assert min(speed.before_ms, speed.after_ms) > 0
    assert "Tanh" in speed.op_types
    assert optimize(model(LAYERS))[1].speed is None


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [([0.9, 1.1] * 10, "tie"), ([1.01] * 20, "tie"), ([1.2, 1.3] * 10, "faster"), ([0.8] * 19 + [5], "slower")],
)
def test_a_difference_within_the_noise_is_a_tie(monkeypatch, ratios, verdict):
    monkeypatch.setattr(Session, "race", lambda *_: ([[ratio, 1] for ratio in ratios], 0.0))
    speed = graphlathe.compare(model(LAYERS), model(LAYERS), measure=True).speed
    assert speed.verdict == verdict
    assert "less sure" in speed.warning  # the race claims to have had no processor time at all


def test_a_model_that_cannot_run_is_not_timed():
    _, report = optimize(parse("(float[2] x) => (float[2] y) { y = vendor.Mystery(x) }"), measure=True)
    assert report.speed is None
    assert any("nothing was timed" in hint for hint in report.hints)


def test_compare_passes_equal_models_and_finds_where_others_part():
    text = "(float[N,3] x) => (float[N,3] y) {{ a = Tanh(x)  b = {}(a)  y = Sin(b) }}"
    first, second = parse(text.format("Relu")), parse(text.format("Abs"))
    assert graphlathe.compare(first, first).validation.status == "passed"
    report = graphlathe.compare(first, second)
    assert (report.validation.status, report.validation.first_difference.value) == ("failed", "b")
    assert (report.before.ops, report.new_op_types, report.files) == (3, ["Abs"], [])


def test_compare_can_judge_by_the_norm_of_the_error():
    first, second = model("x * 1.0"), model("x * 1.02")
    statuses = [graphlathe.compare(first, second, max_error=budget).validation.status for budget in (None, 0.01, 0.03)]
    assert statuses == ["failed", "failed", "passed"]


def test_models_with_other_inputs_do_not_agree():
    validation = graphlathe.compare(model("-x"), model("-z", z="float[N,3]")).validation
    assert (validation.status, validation.reason) == ("failed", "their inputs differ: ['x'] against ['z']")


@pytest.mark.parametrize(("ratio", "convs"), [(1.5, "Conv Conv"), (0.7, "Conv ConvTranspose")])
def test_the_chosen_variant_gives_the_same_bytes_without_tune(monkeypatch, ratio, convs):
    monkeypatch.setattr(Session, "race", lambda *_: ([[ratio, 1]] * 20, 0.0))
    proto = model(VOCODER, x="float[N,2,8]")
    tuned, report = optimize(proto, tune=True, validation="require")
    [chosen] = [variant for variant in report.speed.variants if variant.chosen]
    assert len(report.speed.variants) == 3
    assert " ".join(op for op in ops(tuned).split() if "Conv" in op) == convs
    assert optimize(proto, enable=chosen.enable, skip=chosen.skip)[0].SerializeToString() == tuned.SerializeToString()
    assert_equivalent(proto, tuned, [{"x": np.ones((2, 2, 8), "f")}])


def test_a_faster_variant_that_is_wrong_is_not_chosen(monkeypatch, inject):
    @inject("Tanh", default=False)
    def skip_the_work(node, build):
        """Tanh(x) = x"""
        return node.inputs[0]

    monkeypatch.setattr(tuning, "_CHANGES", [tuning._Change({"Tanh"}, enable=("skip_the_work",))])
    monkeypatch.setattr(Session, "race", lambda *_: ([[2, 1]] * 20, 0.0))
    tuned, report = optimize(model(LAYERS), tune=True, validation="auto")
    assert "Tanh" in ops(tuned)
    assert [(variant.enable, variant.chosen) for variant in report.speed.variants] == [
        ([], True),
        (["skip_the_work"], False),
    ]
