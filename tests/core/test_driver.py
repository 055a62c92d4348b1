"""The driver trusts no rule, and says what the rules did and did not do."""

import gc

import onnx
import pytest

import graphlathe
from graphs import model, ops, optimize

ATTENTION = "Softmax(q @ Transpose(q, perm=[0, 1, 3, 2]) * 0.5) @ q"


def test_a_rule_that_raises_is_left_out_even_without_validation(inject):
    @inject("Abs")
    def stumbles(node, build):
        return node.inputs[7]

    after, report = optimize(model("Abs(Identity(x))"))
    assert (ops(after), report.validation.dropped_rules) == ("Abs", ["stumbles"])
    assert "stumbles raised IndexError on Abs node" in report.validation.reason


def test_a_trace_lists_each_firing_in_order():
    _, report = optimize(model("Relu(Identity(Transpose(Transpose(x))))"), trace=True)
    assert [(firing.rule, firing.node) for firing in report.trace] == [
        ("merge_transposes", "Transpose node 'v1'"),
        ("remove_identity", "Identity node 'v2'"),
    ]
    assert optimize(model("Identity(Relu(x))"))[1].trace == []


@pytest.mark.parametrize(
    ("code", "options", "reason"),
    [
        (ATTENTION, {}, "the pattern matched, but it needs opset 23"),
        (ATTENTION, {"opset": 23, "exact": True}, "the rule is switched off"),
        (ATTENTION.replace("0.5)", "0.5, axis=2)"), {}, "its Softmax is not over the keys"),
        (ATTENTION.replace("* 0.5", "- 0.5"), {}, "has Sub node"),
        (f"Floor({ATTENTION})", {"opset": 23}, "reaches a quantizer or a step"),
        (ATTENTION, {"opset": 23}, "it fired 1 times"),
    ],
)
def test_explain_names_what_stopped_a_rule(code, options, reason):
    [found] = optimize(model(code, q="float[B,2,S,4]"), explain="fuse_attention", **options)[1].explanations
    assert reason in found.reason


@pytest.mark.parametrize("kind", ["float", "float16", "double"])
def test_a_hint_is_given_only_where_its_option_then_fuses(kind):
    proto = model(ATTENTION, q=f"{kind}[B,2,S,4]")
    is_promised = "opset=23 would fuse 1 Attention blocks" in optimize(proto)[1].hints
    assert is_promised == ("Attention" in ops(optimize(proto, opset=23)[0]))


@pytest.mark.download
def test_minilm_is_told_that_its_attention_needs_opset_23(download):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    found = graphlathe.optimize(path, explain="fuse_attention", validation="off").report.explanations
    assert [each.reason for each in found] == ["the pattern matched, but it needs opset 23"] * 6
    assert {each.node for each in found} <= {node.name for node in onnx.load(path).graph.node}


def test_the_hosts_garbage_collector_stays_on(inject):
    seen = []
    inject("Abs")(lambda node, build: seen.append(gc.isenabled()))
    optimize(model("Abs(x)"))
    assert set(seen) == {True}
