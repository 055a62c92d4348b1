"""The map of what became of each node, held against the two files themselves."""

from pathlib import Path

import onnx
import pytest

import graphlathe
from graphs import model, optimize, parse

EXAMPLES = Path(__file__).parents[2] / "examples"
CLASSIFIER = onnx.load(EXAMPLES / "classifier.onnx")
DECODER = onnx.parser.parse_model((EXAMPLES / "decoder.onnxtxt").read_text())
BRANCHING = parse("""(float[N] x, bool c) => (float[N] y) {
    y = If(c) <then_branch = a () => (float[N] p) {t = Neg(x) u = Neg(t) p = Sin(u)},
               else_branch = b () => (float[N] q) {q = Cos(x)}>
}""")


def marks(changes):
    return {(change.op, change.kind, *change.rules) for change in changes}


@pytest.mark.parametrize(
    ("proto", "options"),
    [
        (CLASSIFIER, {}),
        (CLASSIFIER, {"precision": "fp16", "opset": 12}),
        (CLASSIFIER, {"outputs": ["active"], "rename": {"image": "in"}}),
        (DECODER, {"opset": 23}),
        (DECODER, {"target": "onnxruntime"}),
        (model("Tanh(x @ rand(64, 64) / 8.0)", x="float[N,64]"), {"precision": "int8", "validation": "auto"}),
        (model("Identity(x), Neg(Neg(x))"), {}),
        (BRANCHING, {}),
    ],
)
def test_the_nodes_without_a_mark_are_the_same_on_both_sides(proto, options):
    result, report = optimize(proto, trace=True, **options)
    unmarked = []
    for graph, changes in ((proto.graph, report.changes.before), (result.graph, report.changes.after)):
        nodes = {node.output[0]: node.op_type for node in graph.node if node.op_type != "Constant"}
        assert [nodes.pop(change.value) for change in changes] == [change.op for change in changes]
        unmarked.append(sorted(nodes.values()))
    assert unmarked[0] == unmarked[1]
    assert report.changes.before
    assert all(change.rules for change in report.changes.before)


def test_each_kind_of_change_names_its_rule():
    changes = optimize(CLASSIFIER, trace=True, precision="fp16")[1].changes
    assert marks(changes.before) >= {
        ("BatchNormalization", "fused", "fold_into_earlier_weights"),
        ("Transpose", "removed", "merge_transposes"),
        ("Shape", "removed", "constant_reshape_target"),
    }
    assert marks(changes.after) == {
        ("Conv", "fused", "fold_into_earlier_weights"),
        ("Reshape", "changed", "constant_reshape_target"),
        ("Cast", "new", "convert_precision"),
    }
    assert marks(optimize(DECODER, trace=True, opset=23)[1].changes.after) == {
        ("Attention", "fused", "fuse_attention", "move_cache_into_attention")
    }
    [branch] = optimize(BRANCHING, trace=True)[1].changes.after
    assert (branch.op, branch.kind, bool(branch.rules)) == ("If", "changed", True)


@pytest.mark.parametrize(
    ("code", "options", "unchanged"),
    [
        ("Relu(x)", {}, True),
        ("Relu(x)", {"target": "onnxruntime"}, True),
        ("Neg(Neg(Relu(x)))", {}, False),
        ("Relu(x)", {"rename": {"x": "z"}}, False),
        ("Relu(x)", {"opset": 13}, False),
    ],
)
def test_a_run_says_if_it_changed_nothing(code, options, unchanged):
    assert optimize(model(code), **options)[1].unchanged is unchanged


def test_a_join_marks_each_model_under_its_own_names():
    first = parse("(float[N] x) => (float[N] y) {t = Sin(x) y = Neg(t)}")
    second = parse("(float[N] y) => (float[N] z) {t = Neg(y) z = Cos(t)}")
    with graphlathe.join(first, second, trace=True) as result:
        changes = result.report.changes
    assert [[change.value for change in side] for side in (changes.before, changes.other)] == [["y"], ["t"]]


def test_inspect_searches_bodies_and_functions():
    [value] = graphlathe.inspect(BRANCHING, search="Sin").values
    assert (value.name, value.op, value.place) == ("p", "Sin", "then_branch of If node 'y'")
    assert [value.place for value in graphlathe.inspect(BRANCHING, search="x").values] == [None]
    assert "Cos" in graphlathe.inspect(BRANCHING, search="Coss").nearest
    called = parse("(float[N] x) => (float[N] y) {y = local.F(x)}")
    called.functions.append(
        onnx.parser.parse_function('<domain: "local", opset_import: ["": 18]> F (a) => (b) {b = Exp(a)}')
    )
    assert [value.place for value in graphlathe.inspect(called, search="Exp").values] == ["function 'F'"]
