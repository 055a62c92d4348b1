import numpy as np
import pytest

import graphlathe
from graphs import model, ops, optimize, parse, runs, session

TEXT = {"x": "float[B,S,8]"}
MIXED = "h = CumSum(x, 1); "


def assert_last_positions_agree(before, after, cut=(0,), feeds=None):
    for feed, wanted in runs(before, feeds):
        if feed["x"].shape[1]:
            for index, (want, got) in enumerate(zip(wanted, session(after).run(None, feed), strict=True)):
                np.testing.assert_allclose(got, want[:, -1:] if index in cut else want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("code", "left"),
    [
        (MIXED + "Tanh(h @ rand(8, 8) + h) @ rand(8, 20)", "CumSum Gather MatMul Add Tanh MatMul"),
        (MIXED + "k = h @ rand(8, 8); Tanh(k) @ rand(8, 20), k", "CumSum MatMul Gather Tanh MatMul"),
        (MIXED + "a, b = Split(h, [4, 4], axis=2, n=2); a * b @ rand(4, 20)", "CumSum Gather Split Mul MatMul"),
        (MIXED + "Reshape(Softmax(Reshape(h, [0, 0, 2, 4])), [0, 0, 8])", "CumSum Gather Reshape Softmax Reshape"),
        ("Softmax(x @ Transpose(x, perm=[0, 2, 1])) @ x", "Transpose Gather MatMul Softmax MatMul"),
        ("Softmax(x @ rand(8, 20), axis=1)", "MatMul Softmax Gather"),
        ("Tanh(Expand(ReduceMean(x, [1]), Shape(x)))", None),
    ],
)
def test_only_what_the_last_position_needs_is_computed(code, left):
    before = model(code, **TEXT)
    after, report = optimize(before, last_token=True, validation="require")
    assert left in (None, ops(after))
    assert after.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
    assert not report.validation.dropped_rules
    assert_last_positions_agree(before, after)


def test_each_branch_of_a_merged_decoder_is_cut():
    before = parse(
        """(float[B,S,8] x, bool[1] first) => (float[B,S,20] logits, float[B,S,8] present) {
            logits, present = If(first) <
                then_branch = a () => (float[B,S,20] y, float[B,S,8] k) {k = Neg(x) y = MatMul(k, w)},
                else_branch = b () => (float[B,S,20] z, float[B,S,8] v) {v = Tanh(x) z = MatMul(v, w)}>
        }""",
        w=np.random.default_rng(0).standard_normal((8, 20), "f"),
    )
    after, _ = optimize(before, last_token=True, validation="require")
    assert "If{Neg Gather MatMul}{Tanh Gather MatMul}" in ops(after)
    assert_last_positions_agree(
        before, after, feeds=[{"x": np.eye(8, dtype="f")[None], "first": np.array([b])} for b in (True, False)]
    )


@pytest.mark.parametrize(
    ("code", "x", "message"),
    [
        ("ReduceMean(x, [1], keepdims=0)", "float[B,S,8]", "no output has the shape of logits"),
        ("Tanh(x), -x", "float[B,S,8]", "the logits may be"),
        ("Tanh(x)", "float[B,1,8]", "only one position already"),
    ],
)
def test_a_model_without_clear_logits_is_refused(code, x, message):
    with pytest.raises(graphlathe.CannotConvert, match=message):
        optimize(model(code, x=x), last_token=True)
