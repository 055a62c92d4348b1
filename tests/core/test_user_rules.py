from pathlib import Path

import numpy as np
import pytest

import graphlathe
from graphs import assert_equivalent, fired, model, ops, optimize, parse
from loops import WEIGHTS, branch, graph, loop
from parsers.seeds import rule

QUICK_GELU = Path(__file__).parents[2] / "examples/quick_gelu.rules"


def checked(proto, rules, **options):
    return optimize(proto, rules=rules, validation="require", **options)


@pytest.mark.parametrize("code", ["x * Sigmoid(x * 1.702)", "Sigmoid(1.702 * x) * x"])
@pytest.mark.parametrize("kind", ["float[N,3]", "float16[N,3]"])
def test_a_rule_fires_either_way_round_and_is_counted(code, kind):
    after, report = checked(model(code, x=kind), [QUICK_GELU])
    assert (ops(after), report.validation.dropped_rules) == ("QuickGelu", [])
    assert [step.rules["quick_gelu"] for step in report.passes if "quick_gelu" in step.rules] == [1]


def test_it_fires_inside_bodies():
    gate = "a = Mul({0}, k) b = Sigmoid(a) {1} = Mul({0}, b)"
    nodes = "z = " + loop(gate.format("s", "s2")) + " y = " + branch("flag", gate.format("z", "r"), "r = Neg(z)")
    after, report = checked(parse(graph(nodes), k=np.float32(1.702), **WEIGHTS), QUICK_GELU.read_text())
    assert (ops(after).count("QuickGelu"), "Sigmoid" in ops(after), report.validation.dropped_rules) == (2, False, [])


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("x * Sigmoid(x * 1.7)", "the constant 1.70"),
        ("x * Sigmoid(Exp(x) * 1.702)", "the same input 0"),
        ("g = Sigmoid(x * 1.702); x * g, g", "is also read by the output"),
    ],
)
def test_it_does_not_fire_on_a_look_alike_and_explain_says_why(code, reason):
    _, report = checked(model(code), [QUICK_GELU], explain="quick_gelu")
    assert "quick_gelu" not in fired(report)
    assert reason in report.explanations[0].reason


def test_attributes_bind_and_those_not_named_must_have_their_defaults():
    pattern, replacement = "n = Neg(x) y = ArgMax <axis: int = @axis> (n)", "y = ArgMin <axis: int = @axis> (x)"
    rules = rule("least", pattern, replacement, "<axis> (x) => (y)")
    after, _ = checked(model("ArgMax(-x, axis=1), ArgMax(-Exp(x), axis=1, keepdims=0)"), rules)
    assert sorted(ops(after).split()) == ["ArgMax", "ArgMin", "Exp", "Neg"]


@pytest.mark.parametrize("opset", [13, 18])
def test_a_parameter_matches_whether_the_model_has_it_as_an_attribute_or_an_input(opset):
    axes = "a = Constant <value_ints = [-1]> () "
    rules = rule("l1", axes + "m = Abs(x) y = ReduceSum(m, a)", axes + "y = ReduceL1(x, a)")
    rules += rule("peak", axes + "n = Neg(x) y = ReduceMin(n, a)", axes + "m = ReduceMax(x, a) y = Neg(m)")
    reduce = "ReduceMin(-x, [-1])" if opset == 18 else "ReduceMin(-x, axes=[-1])"
    _, report = checked(model(f"ReduceSum(Abs(x), [-1]), {reduce}", opset), rules)
    assert ({"l1", "peak"} - fired(report), report.validation.dropped_rules) == (set(), [])


def test_a_rule_that_spells_out_what_ours_fuse_has_the_last_word():
    rules = rule("no_mish", "y = Mish(x)", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)")
    after, report = checked(model("Mish(x)"), rules)
    assert (ops(after), report.validation.dropped_rules) == ("Softplus Tanh Mul", [])


@pytest.mark.parametrize(
    ("rules", "dropped", "cause"),
    [
        (rule("wrong", "y = Abs(x)", "y = Relu(x)"), ["wrong"], "differs"),
        (rule("retyped", "y = Abs(x)", "y = Cast <to = 11> (x)"), ["retyped"], "double in place of float"),
        (rule("reshaped", "y = Abs(x)", "y = ReduceL1 <keepdims = 0> (x)"), ["reshaped"], "the shape []"),
        (rule("grows", "y = Abs(x)", "n = Neg(x) y = Abs(n)"), ["grows"], "never ends"),
        (
            rule("there", "y = Abs(x)", "n = Neg(x) y = Max(x, n)")
            + rule("back", "n = Neg(x) y = Max(x, n)", "y = Abs(x)"),
            ["back", "there"],
            "never ends, because of back and there",
        ),
    ],
    ids=["values", "type", "shape", "loop", "two undo each other"],
)
def test_a_faulty_rule_is_named_and_dropped_and_the_job_goes_on(rules, dropped, cause):
    proto = model("Exp(Abs(Identity(x)))")
    after, report = checked(proto, [rules, QUICK_GELU])
    assert (ops(after), report.validation.dropped_rules) == ("Abs Exp", dropped)
    assert cause in report.validation.reason
    assert_equivalent(proto, after)


GOOD = rule("fine", "y = Abs(x)", "y = Abs(x)")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (GOOD + rule("r", "y = Abs(x", "y = Abs(x)"), 6, "Expected character"),
        (GOOD + rule("r", "y = Abs(x)", "\n y = Abss(x)"), 9, "no op Abss"),
        (GOOD + rule("r", "y = Abs(z)", "y = Abs(x)"), 6, "reads 'z'"),
        (GOOD + rule("r", "y = Abs(x)", "y = Elu <alpha: float = @a> (x)"), 8, "does not bind @a"),
        (GOOD + rule("r", "y = Abs <axis = 1> (x)", "y = Abs(x)"), 6, "no attribute axis"),
        (GOOD + rule("r", "y = Abs(x)", "y = Abs(x)").split('<domain: "repl')[0], 6, "r has no replacement"),
        (GOOD + rule("r", "y = Abs(x)", "y = Abs(x)", "(x, w) => (y)"), 8, "does not use 'w'"),
        (GOOD.replace('"replacement"', '"replace"'), 4, "not 'pattern' or 'replacement'"),
        (GOOD.replace("fine", "fuse_gelu"), 2, "already a rule"),
    ],
)
def test_a_mistake_gets_its_line_and_its_cause(tmp_path, text, line, cause):
    (tmp_path / "my.rules").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    with pytest.raises(graphlathe.InvalidOption, match=f"my.rules, line {line}: .*{cause}"):
        optimize(model("Abs(x)"), rules=tmp_path / "my.rules")
