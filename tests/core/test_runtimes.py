"""Fitting a result to another runtime, and checking where a model runs."""

import re

import numpy as np
import pytest

import graphlathe
from graphlathe.targets import target_named
from graphs import assert_equivalent, model, ops, optimize, parse
from loops import branch

CNN = "Softmax(Flatten(GlobalAveragePool(Relu(Conv(x, rand(4, 3, 3, 3), kernel_shape=[3, 3])))) @ rand(4, 5))"
LOADER = """
import os
import numpy as np
import onnx
import onnxruntime

def version(target):
    return "1.0"

def load(path, inputs, outputs, threads):
    proto = onnx.load(path)
    nodes = list(proto.graph.node)
    nodes += [inner for node in nodes for a in node.attribute for inner in a.g.node]
    for node in nodes:
        {fault}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return lambda feed: session.run(outputs, feed)
"""


@pytest.fixture
def flawed(monkeypatch, tmp_path):
    """Makes `tract` stand for a runtime that nobody has seen: onnxruntime with a fault, in a real host process."""
    from graphlathe.targets.backend import python_host

    def install(fault):
        (tmp_path / "loader.py").write_text(LOADER.format(fault=fault))
        monkeypatch.delenv("GRAPHLATHE_TRACT_PYTHON", raising=False)
        monkeypatch.setattr(type(target_named("tract")), "host", lambda _: python_host("tract", tmp_path / "loader.py"))

    return install


def fit(proto, target="tract", **options):
    return optimize(proto, target=target, validation="require", **options)


@pytest.mark.parametrize(
    ("fault", "op", "reason"),
    [
        ("assert node.op_type != 'Softplus', 'no such layer'", "Softplus", "no such layer"),
        ("node.op_type == 'Sigmoid' and os.abort()", "Sigmoid", "crashed with SIGABRT"),
        ("node.op_type = node.op_type.replace('Softplus', 'Relu')", "Softplus", "is off by"),
        ("assert node.op_type != 'IsNaN', 'no'", "IsNaN", "no"),
    ],
    ids=["refused", "crash", "wrong", "among booleans"],
)
def test_the_node_at_fault_is_found_and_spelled_another_way(flawed, fault, op, reason):
    flawed(fault)
    proto = model("h = Sigmoid(Tanh(Softplus(x @ rand(3, 3)))); Where(IsNaN(Log(x)), h, Erf(h))")
    after, report = fit(proto)
    [mended] = report.runtime.mended
    assert (report.runtime.status, mended.op, reason in mended.reason, op in ops(after)) == ("passed", op, True, False)
    assert_equivalent(proto, after)


def test_a_node_in_a_branch_is_found_by_the_runtimes_message(flawed):
    flawed("assert node.op_type != 'Softplus', 'Softplus is unknown'")
    text = f"(float[N,3] x, bool flag) => (float[N,3] y) {{ y = {branch('flag', 'r = Softplus(x)', 'r = Abs(x)')} }}"
    assert "Softplus" not in ops(fit(parse(text))[0])


def test_no_rule_makes_what_the_runtime_has_failed_on(flawed, inject):
    @inject("Neg")
    def by_matrix(node, build):
        return build.op("MatMul", node.inputs[0], -np.eye(3, dtype="f"))

    flawed("assert node.op_type != 'MatMul', 'no products'")
    after, report = fit(model("Tanh(-x)"), opset=18)
    assert (ops(after), report.runtime.status) == ("Neg Tanh", "passed")


def test_a_node_with_no_other_spelling_is_refused_by_name(flawed):
    flawed("assert node.op_type != 'Erf', 'no such layer'")
    with pytest.raises(graphlathe.ValidationFailed, match="Erf node 'v1': no such layer") as caught:
        fit(model("Tanh(Erf(Exp(x)))"), opset=18)
    runtime = caught.value.report.runtime
    assert (runtime.status, runtime.obstacles[0].node, caught.value.report.files) == ("failed", "v1", [])


def test_check_names_every_node_of_the_kind_and_the_command(flawed):
    flawed("assert node.op_type != 'Softplus', 'no such layer'")
    own, reference = graphlathe.check(model("Softplus(Tanh(Softplus(x)))"), target="tract,onnxruntime").targets
    assert (own.status, [each.node for each in own.obstacles], reference.status) == ("failed", ["v0", "v2"], "passed")
    assert own.command == "graphlathe optimize model.onnx tract.onnx --target tract"


def test_a_runtime_that_is_not_installed_is_only_listed(monkeypatch):
    monkeypatch.setenv("GRAPHLATHE_OPENCV4_PYTHON", "no-such-python")
    after, report = fit(model("Gelu(x)", 20), "opencv4")
    assert (report.runtime.status, "extra opencv4" in report.runtime.note) == ("listed", True)
    assert after.opset_import[0].version == 12
    with pytest.raises(graphlathe.ValidationFailed, match=r"NonZero node 'v0': OpenCV 4\.\S+ has no such op"):
        fit(model("NonZero(x)"), "opencv4")


def test_nothing_is_claimed_that_was_not_run(flawed):
    flawed("pass")
    assert optimize(model("-x"), target="tract")[1].runtime.status == "listed"
    assert optimize(model("-x"), target="onnxruntime")[1].runtime.status == "listed"
    assert (fit(model("-x"), "onnxruntime")[1].runtime.status, fit(model("-x"), "portable")[1].runtime) == (
        "passed",
        None,
    )


def test_the_default_brings_in_nothing_that_fewer_runtimes_take():
    code = """
        h = x / ReduceL2(x, [2])
        GRU(h, rand(1, 12, 3), rand(1, 12, 4), None, None, f32(np.zeros((1, 2, 4))), hidden_size=4, n=2)[1]"""
    proto = model(code, x="float[T,2,3]")
    for target, is_plain in (("portable", True), ("onnxruntime", False)):
        after, _ = optimize(proto, target=target)
        names = {dim.dim_param for info in after.graph.value_info for dim in info.type.tensor_type.shape.dim}
        forms = "LpNormalization" not in ops(after), len(after.graph.node[-1].input) == 6, names <= {""}
        assert forms == (is_plain,) * 3


@pytest.fixture(params=["openvino", "opencv", "web"])
def installed(request):
    [runtime] = graphlathe.check(model("Relu(x)"), target=request.param).targets
    return request.param if runtime.status == "passed" else pytest.skip(runtime.note)


@pytest.mark.runtime
def test_models_run_and_are_timed_in_real_runtimes(installed, monkeypatch):
    monkeypatch.setattr("graphlathe.validation.timing._SECONDS", 0)
    _, report = fit(model(CNN, x="float[N,3,8,8]"), installed, measure=True)
    assert (report.runtime.status, report.speed.runtime, report.speed.after_ms > 0) == ("passed", installed, True)
    assert re.fullmatch(r"\d+\.\d+\.\d+", report.runtime.version)
    feed = {"x": np.random.default_rng(0).standard_normal((5, 2, 3), "f"), "n": np.int32([5, 2])}
    text = """(float[T,N,3] x, int32[N] n) => (float[1,N,4] y) { , y = LSTM <hidden_size = 4> (x, w, r, "", n) }"""
    weights = {
        name: np.random.default_rng(1).standard_normal((1, 16, size), "f") for name, size in (("w", 3), ("r", 4))
    }
    assert fit(parse(text, **weights), installed, samples=feed)[1].runtime.status == "passed"
