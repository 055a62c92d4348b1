"""int8 within an error budget."""

import numpy as np
import pytest

import graphlathe
from graphlathe.compress.rounding import compensated, quantize_rows
from graphs import model, ops, parse
from integers import CNN, IMAGE, MLP, ROWS, error, kernels, samples, to_int8
from loops import branch


def test_products_become_integer_kernels_in_standard_ops(tmp_path):
    proto = model(MLP, x=ROWS)
    after, report = to_int8(proto, samples=samples(16, 64))
    assert {node.domain for node in after.graph.node} == {""}
    assert kernels(after, tmp_path).count("DynamicQuantizeMatMul") == report.precision.converted == 3
    assert report.after.bytes < report.before.bytes / 3
    assert error(proto, after, samples(16, 64, seed=1)) == pytest.approx(report.precision.error, rel=0.3)
    assert "4 samples calibrated int8, and 2 others checked it" in report.validation.assumptions


def test_convs_become_integer_kernels(tmp_path):
    proto = model(CNN, x=IMAGE)
    after, _ = to_int8(proto, samples=samples(2, 16, 8, 8))
    made = kernels(after, tmp_path)
    assert (made.count("QLinearConv"), made.count("QuantizeLinear")) == (3, 1)
    assert error(proto, after, samples(2, 16, 8, 8, seed=1)) < 0.05


def test_tables_shrink():
    proto = model("Gather(rand(500, 64), x)", x="int64[N]")
    after, report = to_int8(proto)
    assert report.after.bytes < report.before.bytes / 3
    assert error(proto, after, [{"x": np.arange(500)}]) < 0.01


def test_the_layer_that_costs_most_stays_in_float():
    code = "Tanh(Sin(x @ rand(64, 64) * 3.0) @ (rand(64, 64) / 8)) @ (rand(64, 64) / 8)"
    proto = model(code, x=ROWS)
    after, report = to_int8(proto, samples=samples(16, 64))
    [kept] = report.precision.kept
    assert ("would cost an error" in kept.reason, report.precision.converted, ops(after).split()[0]) == (
        True,
        2,
        "MatMul",
    )
    assert max(report.precision.layers, key=lambda layer: layer.error).node == kept.node
    assert error(proto, after, samples(16, 64, seed=1)) < 0.05


def test_keep_precision_overrides_the_search():
    proto = model(MLP, x=ROWS)
    proto.graph.node[-1].name = "head/MatMul"
    _, report = to_int8(proto, samples=samples(16, 64), keep_precision=["head/*", "tail"])
    assert [(kept.node, kept.reason) for kept in report.precision.kept] == [("head/MatMul", "keep_precision names it")]
    assert "keep_precision=tail matches no node of the optimized model" in report.hints


def test_a_budget_that_nothing_meets_is_refused():
    with pytest.raises(graphlathe.ValidationFailed, match=r"no layer can be in int8 within max_error=0\.0001"):
        to_int8(model(MLP, x=ROWS), samples=samples(16, 64), max_error=1e-4)


def test_without_samples_convs_only_shrink_and_the_report_says_what_the_error_is_worth():
    _, report = to_int8(model("Flatten(Conv(x, rand(8, 16, 3, 3))) @ rand(288, 64)", x=IMAGE))
    assert report.precision.activations == {"float": 1, "dynamic": 1}
    assert any("with two samples or more" in hint for hint in report.hints)
    assert any("tells little" in note for note in report.validation.assumptions)


def test_layers_inside_branches_are_converted():
    text = f"(float[N,64] x, bool flag) => (float[N,64] y) {{ y = {branch('flag', 'r = MatMul(x, w)', 'r = Abs(x)')} }}"
    after, _ = to_int8(parse(text, w=np.random.default_rng(0).standard_normal((64, 64), np.float32)))
    assert "MatMulInteger" in ops(after)


@pytest.mark.parametrize("options", [{"validation": "off"}, {"opset": 10}])
def test_what_int8_needs_is_named(options):
    with pytest.raises(graphlathe.InvalidOption, match="precision=int8"):
        graphlathe.optimize(model(MLP, 13, x=ROWS), precision="int8", **options)


def test_no_two_neighbouring_products_can_saturate_16_bits():
    weights = np.random.default_rng(0).uniform(0.5, 1, (200, 65)).astype("f") * np.float32([1, -1]).repeat(100)[:, None]
    integers = quantize_rows(weights, 127)[0].astype(int)
    assert 255 * np.abs(integers[:, 1:] + integers[:, :-1]).max() < 2**15


def correlated_rows(random, count):
    """Inputs that mostly lie in a few directions, as a layer's do."""
    directions = np.random.default_rng(1).standard_normal((8, 200))
    return (random.standard_normal((count, 8)) @ directions + random.standard_normal((count, 200)) / 4).astype("f")


def test_rounding_against_samples_cuts_the_error_on_other_inputs():
    random = np.random.default_rng(0)
    weight = random.standard_normal((50, 200), np.float32)
    nearest, scales = quantize_rows(weight, 127)
    steps, later = weight / scales[:, None], correlated_rows(random, 100)
    refined = compensated(steps, correlated_rows(random, 64), 127)
    assert np.linalg.norm(later @ (refined - steps).T) < 0.5 * np.linalg.norm(later @ (nearest - steps).T)
    assert np.array_equal(compensated(steps, np.zeros((4, 200), np.float32), 127), nearest)


@pytest.mark.parametrize("width", [1, 5, 200])
def test_rounding_against_samples_lets_no_pair_saturate(width):
    random = np.random.default_rng(0)
    weight = random.uniform(0.99, 1, (500, width)).astype(np.float32)
    loudness = np.where(np.arange(width) % 8, 1, 30).astype(np.float32)  # the quiet channels must move far
    steps = weight / quantize_rows(weight, 127)[1][:, None]
    integers = compensated(steps, correlated_rows(random, 64)[:, :width] * loudness, 127).astype(int)
    assert integers.min() > 0
    assert (integers[:, 1:] + integers[:, :-1]).max(initial=0) <= 128


@pytest.mark.parametrize(
    "code", ["x @ rand(256, 32)", "Gemm(x, rand(32, 256), rand(32), transB=1)", "Relu(x) @ rand(256, 64)"]
)
def test_a_channel_that_a_few_rows_leave_quiet_keeps_its_weights(code):
    """As in a classifier's last layers, where each class has neurons of its own."""
    random = np.random.default_rng(0)

    def firing(first):
        x = np.abs(random.standard_normal((2, 256), np.float32)) / 1000
        x[:, first : first + 8] = random.uniform(1, 2, (2, 8))
        return {"x": x}

    proto, other = model(code, x="float[N,256]"), firing(100)
    after, _ = to_int8(proto, samples=[firing(0) for _ in range(6)])
    assert error(proto, after, [other]) < 0.05
