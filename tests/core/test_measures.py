"""Judging by a measure and a budget: what each measure means, and what must not blind it."""

import numpy as np
import pytest

import graphlathe
from graphs import model, optimize, parse, session

WIDE = "float[N,16]"


def verdict(first, second, kind=WIDE, **options):
    return graphlathe.compare(model(first, x=kind), model(second, x=kind), **options).validation


def rows(count, width, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal((16, width), np.float32)} for _ in range(count)]


@pytest.mark.parametrize(
    ("measure", "other", "error"),
    [
        ("relative", [[3, 4.5], [0, 0]], 0.1),
        ("absolute", [[3, 4.5], [0, -1]], 1),
        ("cosine", [[4, 3], [0, 0]], 0.04),
        ("top1", [[4, 3], [0, 0]], 0.5),
        ("kl", [[3, 4], [np.log(3), 0]], np.log(4 / 3) / 4),
        ("mismatch", [[3, 5], [0, 0]], 0.25),
    ],
)
def test_each_measure_gives_its_number_and_zero_for_equal_outputs(measure, other, error):
    text, x = "(float[2,2] x) => (float[2,2] y) { y = Add(x, c) }", np.float32([[3, 4], [0, 0]])
    first, second = parse(text, c=0 * x), parse(text, c=np.float32(other) - x)
    for other_model, wanted, status in ((second, error, "failed"), (first, 0, "passed")):
        found = graphlathe.compare(first, other_model, samples={"x": x}, metric=f"y:{measure}:0.01").validation
        [entry] = found.errors
        assert (found.status, entry.output, entry.metric, entry.budget) == (status, "y", measure, 0.01)
        assert entry.error == pytest.approx(wanted, abs=1e-6)


def test_each_output_has_its_own_measure_and_budget():
    pair = "x * 1.0, x * 2.0, x * 3.0", "x * 1.5, x * 2.02, x * -3.0"
    found = verdict(*pair, metric=["v*:relative", "v1:top1:0", "v5:ignore"], max_error=0.02)
    assert found.status == "passed"
    assert [(e.metric, e.budget) for e in found.errors] == [("top1", 0), ("relative", 0.02), ("ignore", None)]
    assert "'v3' differs" in verdict(*pair, metric={"v1": "top1", "v5": "ignore"}).reason


@pytest.mark.parametrize(
    "masked",
    [
        "{} + f32([0] * 15 + [-10000])",
        "{} + f32([0] * 8 + [-1e9] * 8)",
        "Where(Greater(Abs(x), 1.0), f32(-100), {})",
        "Where(Greater(Abs(x), 1.0), f32(-np.inf), {})",
        "Unsqueeze({}, [1]) + f32(np.triu(np.full((16, 16), -65504), 1))",
    ],
)
@pytest.mark.parametrize("measure", ["relative", "cosine"])
def test_mask_fills_hide_nothing(masked, measure):
    def status(scaled):
        return verdict(masked.format("(x * 1.0)"), masked.format(scaled), metric=f"*:{measure}:0.01").status

    assert (status("(x * -1.0)"), status("(x * 1.001)")) == ("failed", "passed")


def test_a_mask_that_moves_is_an_error():
    first, second = (f"Where(Greater(Abs(x), {limit}), f32(-1e4), x)" for limit in (1.0, 1.5))
    assert "mask fills" in verdict(first, second, max_error=0.05).reason


@pytest.mark.parametrize(
    ("code", "part"),
    [
        ("Concat(Abs(x) * 600.0, Sigmoid(x) * {}, axis=1)", "[:, 16:32]"),
        ("Transpose(Concat(x * 5.0, Sigmoid(x) * {}, axis=1))", "[16:32]"),
        ("Concat(Unsqueeze(x * 5.0, [0]), Unsqueeze(Sigmoid(x) * {}, [0]), axis=0) * 1.0", "[1:2]"),
        ("x * f32([600] * 4 + [{}] * 12)", "[:, 4:16]"),
        ("x * f32([600, 600, 600, {}] * 4)", "[:, 3:4 and 7:8 and 11:12 and more]"),
    ],
)
def test_a_quiet_part_beside_a_loud_one_is_judged_alone(code, part):
    found = verdict(code.format(1.0), code.format(1.3), max_error=0.05)
    over = [(entry.part, round(entry.error, 2)) for entry in found.errors if entry.is_over]
    assert over == [(part, 0.3)]


def test_dead_channels_and_small_probabilities_are_no_parts():
    for first, second in (
        ("x * f32([1] * 15 + [1e-12])", "x * f32([1] * 15 + [2e-12])"),
        ("Softmax(x + f32([12] + [0] * 15))", "Softmax(x + f32([12.3] + [0] * 15))"),
    ):
        assert verdict(first, second, max_error=0.01).status == "passed"


def test_the_tensors_of_a_sequence_are_judged_apart():
    text = "(float[N,4] x) => (seq(float[N,4]) y) { a = Mul(x, big)  b = Mul(x, k)  y = SequenceConstruct(a, b) }"
    first, second = (parse(text, big=np.float32(600), k=np.float32(k)) for k in (1, 1.3))
    assert "'y' at [1] is off by 0.3" in graphlathe.compare(first, second, max_error=0.05).validation.reason


@pytest.mark.parametrize(
    "code",
    [
        "Greater(x, {})",
        "Less(x, {})",
        "Cast(Greater(x, {}), to=UINT8)",
        "Where(Greater(x, {}), np.int64(7), np.int64(3))",
    ],
)
def test_a_sparse_mask_is_far_from_an_empty_one(code):
    statuses = [verdict(code.format(2.0), code.format(n), max_error=0.05, samples=rows(9, 16)) for n in (1e3, 2.001)]
    assert [each.status for each in statuses] == ["failed", "passed"]


@pytest.mark.parametrize(
    "other", ["Cast(x, to=DOUBLE)", "Cast(x, to=FLOAT16)", "Cast(x, to=INT64)", "Flatten(x, axis=0)"]
)
def test_another_type_or_shape_is_within_no_budget(other):
    assert verdict("Identity(x)", other, max_error=10).status == "failed"


@pytest.mark.parametrize("code", ["x + RandomNormalLike(x)", "x * RandomUniformLike(x)", "Dropout(x, 0.5, True)"])
def test_random_ops_are_seeded_under_a_budget_too(code):
    assert verdict(code, code, max_error=0).status == "passed"
    noisy = model(f"x = x @ (rand(64, 64) / 8); {code}", x="float[N,64]")
    assert optimize(noisy, precision="int8", validation="require", samples=rows(6, 64))[1].precision.converted == 1


def classifier(scale):
    text = """(float[N,64] x) => (seq(map(int64, float)) y) {
        h = MatMul(x, w)  p = Softmax(h)  q = Mul(p, k)  y = ai.onnx.ml.ZipMap <classlabels_int64s = [%s]> (q) }"""
    weight = np.random.default_rng(0).standard_normal((64, 16), np.float32) / 8
    proto = parse(text % ", ".join(map(str, range(16))), w=weight, k=np.float32(scale))
    proto.opset_import.add(domain="ai.onnx.ml", version=3)
    return proto


def test_maps_are_measured_by_their_values():
    [entry] = graphlathe.compare(classifier(1), classifier(1.001), max_error=0.05).validation.errors
    assert (entry.error, entry.is_over) == (pytest.approx(0.001, rel=0.01), False)
    assert (
        optimize(classifier(1), precision="int8", validation="require", samples=rows(6, 64))[1].precision.error < 0.05
    )


def test_a_classifier_and_an_embedding_get_a_summary():
    proto = model("h = x @ (rand(64, 64) / 8); Softmax(h), LpNormalization(h)", x="float[N,64]")
    _, report = optimize(proto, precision="int8", validation="require", samples=rows(6, 64))
    scores, embedding = (entry.summary for entry in report.precision.errors)
    assert "the top class is the same in" in scores
    assert "of 96 rows" in scores
    assert embedding.startswith("the cosine is at least 0.99")


def test_the_search_keeps_to_the_measure_that_was_asked_for():
    proto = model("Sin(x @ rand(64, 64) * 3.0) @ (rand(64, 64) / 8)", x="float[N,64]")
    options = {"precision": "int8", "validation": "require", "samples": rows(6, 64)}
    counts = [optimize(proto, metric=f"*:kl:{budget}", **options)[1].precision.converted for budget in (1e-3, 1)]
    assert counts == [1, 2]


def test_int8_keeps_the_scores_beside_boxes_right():
    code = """
        gain = f32([300] * 2 + [1] * 62)
        scores = Sigmoid(Relu(x @ (rand(64, 64) * gain / 8)) @ (rand(64, 64) / 2 / gain[:, None]) - 4.0)
        Concat(x @ (rand(64, 64) * 50), scores, axis=1)"""
    proto, [feed] = model(code, x="float[N,64]"), rows(1, 64, seed=1)
    after, report = optimize(proto, precision="int8", validation="require", samples=rows(6, 64))
    want, got = (session(each).run(None, feed)[0][:, 64:] for each in (proto, after))
    assert np.linalg.norm(got - want) < 0.06 * np.linalg.norm(want)
    assert [entry.part for entry in report.precision.errors] == ["[:, 0:64]", "[:, 64:128]"]


@pytest.mark.parametrize("cell", ["Tanh", "Relu", "Softsign", "Sin"])
def test_int8_with_state_is_judged_over_all_steps(cell):
    text = f"""(float[N,64] x, float[N,64] s) => (float[N,64] y, float[N,64] s2) {{
        m = MatMul(s, w)  a = Add(m, x)  s2 = {cell}(a)  y = Neg(s2) }}"""
    proto = parse(text, w=np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8)
    samples = [feed | {"s": 0 * feed["x"]} for feed in rows(3, 64)]
    options = {"precision": "int8", "validation": "require", "samples": samples, "state": "s=s2", "effects": "lower"}
    with pytest.raises(graphlathe.ValidationFailed, match="no layer can be in int8"):
        optimize(proto, max_error=1e-4, **options)
    y, state = optimize(proto, **options)[1].precision.errors
    assert (y.error > 1e-4, state.metric) == (True, "ignore")


def test_a_budget_holds_for_fp16_and_besides_the_tolerances_without_a_precision():
    proto = model("Tanh(x @ rand(16, 16))", x=WIDE)
    with pytest.raises(graphlathe.ValidationFailed, match="over its budget"):
        optimize(proto, precision="fp16", validation="require", max_error=1e-7)
    assert optimize(proto, validation="require", max_error=0.01)[1].validation.errors[0].budget == 0.01


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("v9:kl", "unknown output in metric 'v9'"),
        ("v0:cos", "option metric"),
        ("v0", "should look like"),
        ("v0:kl:-1", "greater than or equal to 0"),
        ("v0:ignore:1", "has no budget"),
        ("*:ignore", "nothing would be checked"),
        ("v2:top1", "several numbers on the last axis"),
    ],
)
def test_a_bad_metric_is_named(metric, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        graphlathe.optimize(model("-x, ReduceSum(x, [1])"), metric=metric)


@pytest.mark.parametrize("loudness", [1e3, 1e6, 1e20])
def test_the_error_on_a_loud_sample_is_reported_although_it_looks_like_fills(loudness):
    quiet = np.linspace(1, 2, 32, dtype=np.float32).reshape(2, 16)
    samples = [{"x": quiet}, {"x": quiet * np.float32(loudness)}]
    found = verdict(
        "Where(Greater(x, 9.0), x * 1.0, x)",
        "Where(Greater(x, 9.0), x * 1.02, x)",
        samples=samples,
        metric="v*:relative",
    )
    assert max(entry.error for entry in found.errors) == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize("step", ["Floor", "Ceil"])
@pytest.mark.parametrize("factor", [0.1, 0.7])
def test_fp16_reports_the_error_in_onnxruntime_if_that_is_larger_than_with_every_value_rounded(step, factor):
    proto, x = model(f"{step}(x / {factor} * {factor}) + 20.0", x="float[N]"), np.arange(-8, 8, dtype=np.float32)
    after, report = optimize(proto, precision="fp16", level=0, max_error=0.5, samples={"x": x}, validation="require")
    [want], [got] = (session(each).run(None, {"x": x}) for each in (proto, after))
    assert report.precision.error >= 0.999 * np.linalg.norm(got - want) / np.linalg.norm(want)
