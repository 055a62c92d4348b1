"""Passes that would be false, and refusals that would be."""

from pathlib import Path

import numpy as np
import pytest

import graphlathe
from graphs import model, ops, optimize, parse

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("kind", "new", "value"),
    [
        ("float", "float16", 1e5),
        ("double", "float32", 1e39),
        ("int64", "int8", 900),
        ("int64", "uint32", -1),
        ("int64", "float16", 2049),
        ("int64", "bool", 2),
        ("float", "uint8", 0.25),
    ],
)
def test_a_sample_that_does_not_fit_io_types_is_refused(kind, new, value):
    samples = [{"x": [1, 0]}, {"x": [1, value]}]
    with pytest.raises(graphlathe.InvalidOption, match="sample 'sample 2', the input 'x' has the value") as caught:
        graphlathe.optimize(model("Abs(x)", x=f"{kind}[N]"), io_types={"x": new}, samples=samples)
    assert float(str(caught.value).split("value ")[1].split(",")[0]) == value


def test_the_original_gets_the_sample_as_it_is():
    options = {"io_types": "x:float16", "validation": "require"}
    [run] = optimize(model("x * 3.0"), samples={"x": [[0.1, 0.2, 0.3]]}, **options)[1].validation.runs
    assert run.outputs[0].max_abs_error > 1e-5
    with pytest.raises(graphlathe.ValidationFailed):
        optimize(model("Log(x)"), samples={"x": [[1e-10, 1, 1]]}, **options)


@pytest.mark.parametrize(
    ("code", "new", "most"),
    [
        ("ArgMax(x, axis=1, keepdims=0)", "uint8", 259),
        ("Squeeze(ArgMin(x, axis=1), [1])", "int8", 259),
        ("TopK(x, [1], n=2)[1]", "uint8", 259),
        ("ArgMax(x, axis=1) * 200", "int16", 51800),
        ("Gather(np.arange(260) * 20, ArgMax(x, axis=1))", "float16", 5180),
    ],
)
def test_an_output_that_can_outgrow_its_type_is_refused(code, new, most):
    proto = model(code, x="float[N,260]")
    with pytest.raises(graphlathe.InvalidOption, match=f"can reach {most}, which {new} cannot hold"):
        optimize(proto, io_types={proto.graph.output[0].name: new})
    assert optimize(proto, io_types={proto.graph.output[0].name: "int32"}, validation="require")


@pytest.mark.parametrize(
    "aside", ["d = Cast <to = 16> (x)", "d = Cast <to = 10> (x)", "h = Cast <to = 16> (x)  d = Shape(h)"]
)
def test_a_coarse_type_widens_only_the_tolerance_of_what_it_computes(aside):
    text = "(float[N] x) => (float[N] y) {{ {}  r = Relu(x)  y = Mul(r, k) }}"
    first, second = parse(text.format(""), k=np.float32(1)), parse(text.format(aside), k=np.float32(1.008))
    assert graphlathe.compare(first, second).validation.status == "failed"
    rounded = parse("(float[N] x) => (float[N] y) { h = Cast <to = 16> (x)  f = Cast <to = 1> (h)  y = Relu(f) }")
    assert graphlathe.compare(first, rounded).validation.status == "passed"


@pytest.mark.parametrize("types", ["v0:bfloat16", "v0:float16", "x:bfloat16"])
def test_io_types_widens_no_other_outputs_tolerance(inject, types):
    @inject("Tanh")
    def is_a_little_off(node, build):
        [x] = node.inputs
        return None if x.producer else build.like(node, build.op("Mul", x, 1.005))

    _, report = optimize(model("Exp(x), Tanh(x)"), io_types=types, validation="require")
    assert report.validation.dropped_rules == ["is_a_little_off"]


def test_compare_names_every_output_with_its_worst_difference():
    first = model("x * 1.0, Cast(x, to=INT64) + 0, x + 0.0, Sqrt(Abs(x) + 0.0)")
    second = model("x * 2.0, Cast(x, to=INT64) + 7, x + 0.0, Sqrt(Abs(x) - 9.0)")
    found = graphlathe.compare(first, second, samples=[np.full((1, 3), n) for n in (0.01, 50, 1)]).validation
    floats, integers, nans = found.reason.split("; ")
    assert (floats.split()[-1], integers.split()[-1], "NaN" in nans) == ("50", "7", True)
    assert [entry.error for entry in found.errors] == [50, 7, 0, None]
    assert [bool(output.max_abs_error) for output in found.runs[0].outputs] == [True, True, False, True]


FUNCTION = """(float[N,64] x) => (float[N,64] y) { y = local.dense(x, w) }
    <domain: "local", opset_import: ["": 18]> dense (a, b) => (c) { c = MatMul(a, b) }"""
WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32)
LAYER = parse("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=WEIGHT)
WITH_DEFAULT = parse("(float[N,64] x, float[64,64] w) => (float[N,64] y) { y = MatMul(x, w) }", w=WEIGHT)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (LAYER, {"samples": [np.ones((2, 64)), np.float32([[1] * 64, [np.nan] * 64])]}, "'sample 2' has a NaN in 'x'"),
        (parse(FUNCTION, w=WEIGHT), {"functions": "keep"}, "use functions=inline"),
        (EXAMPLES / "gate.onnxtxt", {}, "no layer with a weight"),
        (WITH_DEFAULT, {}, "add freeze_initializers"),
        (LAYER, {"keep_precision": "MatMul"}, "'y': keep_precision names it"),
        (LAYER, {"keep_precision": "MatMul", "precision": "fp16"}, "'y': keep_precision names it"),
        (model("x + 1", x="int64[N]"), {"precision": "fp16"}, "no float32 op"),
    ],
)
def test_a_precision_that_converts_nothing_is_refused(source, options, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        graphlathe.optimize(source, **{"precision": "int8"} | options)


@pytest.mark.parametrize("opset", [None, 11, 20])
def test_an_avoided_op_that_optimizing_removes_is_no_obstacle(opset):
    after, _ = optimize(EXAMPLES / "classifier.onnx", avoid="Cast", opset=opset)
    assert "Cast" not in ops(after)


@pytest.mark.parametrize(("op", "opset"), [("Transpose", 20), ("Neg", 21), ("Transpose", 13)])
def test_nor_is_it_for_other_ops(op, opset):
    assert ops(optimize(model(f"Relu({op}({op}(x)))"), avoid=op, opset=opset)[0]) == "Relu"


RULE = """<domain: "pattern", opset_import: ["": 18]> halve (x) => (y) { y = Softsign(x) }
<domain: "replacement", opset_import: ["": 18]> halve (x) => (y) {
    a = Abs(x)  one = Constant <value_float = 1.0> ()  d = Add(a, one)  y = Div(x, d) }"""


@pytest.mark.parametrize(
    ("code", "options", "runs"),
    [
        ("Softsign(x)", {}, True),
        ("Softsign(x)", {"exact": True}, False),
        ("Softsign(x)", {"level": 0}, False),
        ("Floor(Softsign(x) * 9.0)", {}, False),
    ],
)
def test_a_users_rule_counts_as_one_that_rounds(code, options, runs):
    after, report = optimize(model(code), rules=RULE, **options)
    assert ("Softsign" not in ops(after)) == runs
    assert any("did not run" in hint for hint in report.hints) == bool(options)


@pytest.mark.parametrize("code", ["Softmax({})", "Sigmoid({})", "Exp({})", "e = Exp({}); e / ReduceSum(e, [1])"])
def test_probabilities_have_the_tolerance_of_their_logits(code):
    def status(shift):
        logits = f"Tanh(x) + f32([-2] + [-12] * 30 + [{shift} - 2])"
        first, second = (
            model(code.format(each), x="float[N,32]") for each in (logits.replace(str(shift), "0"), logits)
        )
        return graphlathe.compare(first, second).validation.status

    assert (status(6e-4), status(6e-3)) == ("passed", "failed")
