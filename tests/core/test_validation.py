import json

import numpy as np
import onnx
import pytest

import graphlathe
from graphlathe.targets.portable import registry
from graphlathe.validation.compare import Tolerance, compare
from graphs import assert_equivalent, fired, model, ops, optimize, parse


def validate(proto, **options):
    return optimize(proto, validation="auto", **options)[1].validation


def test_a_wrong_rule_is_caught_named_and_dropped(inject):
    @inject("Abs")
    def drop_abs(node, build):
        """Right for inputs from [0, 1)"""
        return node.inputs[0]

    proto = model("Exp(Abs(Transpose(Transpose(x + 0.0))))")
    after, report = optimize(proto, validation="auto")
    assert (report.validation.status, report.validation.dropped_rules) == ("passed", ["drop_abs"])
    assert ops(after) == "Abs Exp"
    assert_equivalent(proto, after)


def test_two_wrong_rules_are_both_found_and_a_checked_level_names_the_pass(inject):
    @inject("Floor", exact=False)
    def drop_floor(node, build):
        return node.inputs[0]

    @inject("Tanh")
    def break_shape(node, build):
        return build.op("Unsqueeze", node.inputs[0], axes=[0])

    validation = validate(model("Floor(Identity(x)), Tanh(x + 0.0)"), level=-2)
    assert (validation.status, validation.dropped_rules) == ("passed", ["break_shape", "drop_floor"])
    assert "after the pass simplify" in validation.reason


def test_a_rule_that_is_wrong_only_for_padded_masks_or_unequal_dims_is_caught(inject):
    @inject("Mul")
    def ignore_mask(node, build):
        return node.inputs[0]

    @inject("Shape")
    def swap_dims(node, build):
        return None if node.inputs[0].producer else build.op("Shape", build.op("Transpose", node.inputs[0]))

    proto = model("x * Cast(Cast(seen, to=BOOL), to=FLOAT), Shape(x)", x="float[B,S]", seen="int64[B,S]")
    assert validate(proto, skip=["shapes"]).dropped_rules == [
        "ignore_mask",
        "swap_dims",
    ]


def test_a_result_that_cannot_be_mended_is_never_returned(monkeypatch):
    monkeypatch.setattr(
        "graphlathe.formats.encoder.store_attribute",
        lambda proto, name, _: proto.CopyFrom(onnx.helper.make_attribute(name, 0.9)),
    )
    with pytest.raises(graphlathe.ValidationFailed, match="differ") as caught:
        graphlathe.optimize(model("LeakyRelu(Identity(x), alpha=0.1)"))
    assert (caught.value.report.validation.status, caught.value.report.files) == ("failed", [])


def test_a_chaotic_model_keeps_its_exact_rules():
    proto = model("Sin(Exp(Abs(Identity(Conv(x, rand(4, 4, 3, 3)) * 0.3)) + 14.0))", x="float[N,4,5,5]")
    _, report = optimize(proto, validation="auto")
    assert (report.validation.status, report.validation.dropped_rules) == ("passed", ["fold_into_earlier_weights"])
    assert "remove_identity" in fired(report)


def test_a_near_tie_is_no_fault_but_a_real_difference_before_a_decision_is(inject):
    tied = (
        "c = Conv(x, w := rand(4, 4, 3, 3)); Where(Greater(Conv(Abs(x), w) * 0.3, Conv(Abs(x), w * f32(0.3))), c, -c)"
    )
    validation = validate(model(tied, x="float[N,4,5,5]"), skip=["merge_common_subexpressions"])
    assert (validation.status, validation.dropped_rules) == ("passed", [])
    assert any("near-tie flips Greater" in note for note in validation.assumptions)

    @inject("Abs")
    def drop_abs(node, build):
        return node.inputs[0]

    assert validate(model("ArgMax(Abs(x), axis=1)")).dropped_rules == ["drop_abs"]


def test_random_ops_get_the_same_noise(inject):
    proto = model("Identity(x) + RandomNormalLike(x) - RandomNormalLike(x), Dropout(x, 0.5, True)")
    assert validate(proto).status == "passed"

    @inject("Sub")
    def cancel_noise(node, build):
        return build.graph.inputs[0]

    assert validate(proto).dropped_rules == ["cancel_noise"]


def test_a_model_with_its_own_seed_is_compared_fairly_after_rejected_guesses():
    text = "(float[N,1,H,W] x) => (float[N,?,?,?] y) {r = RandomNormalLike <seed = 1.0> (x) "
    validation = validate(parse(text + "y = SpaceToDepth <blocksize = 32> (r)}"))
    assert (validation.status, validation.dropped_rules) == ("passed", [])


def test_an_original_that_cannot_run_is_optimized_but_unverified():
    proto = parse("(float[3] x) => (float[3] y) {t = Identity(x) y = vendor.Magic(t)}")
    after, report = optimize(proto, validation="auto")
    assert (ops(after), report.validation.status) == ("Magic", "unverified")
    assert "Magic" in report.validation.reason
    with pytest.raises(graphlathe.ValidationFailed, match="Magic"):
        graphlathe.optimize(proto, validation="require")


def test_runs_of_nothing_but_nan_prove_nothing():
    validation = validate(model("Sqrt(-1.0 - Abs(x))"))
    assert validation.status == "unverified"
    assert "NaN" in validation.reason


def test_sizes_differ_between_dims_and_runs():
    shapes = [run.shapes["x"] for run in validate(model("Relu(x)", x="float[A,B,C]")).runs]
    assert len(shapes) == 3
    assert all(len(set(sizes)) == 3 and min(sizes) > 1 for sizes in (*shapes, *zip(*shapes, strict=True)))


@pytest.mark.parametrize(
    "proto",
    [
        parse("(int64[B,S] i) => (float[B,S] y) {y = Gather(w, i)}", w=np.float32([1, 2])),
        parse("(float[?,3] a, float[?,3] b) => (float[?,3] y) {y = Add(a, b)}"),
        parse("(float[N,16,H,W] x) => (float[N,?,?,?] y) {y = SpaceToDepth <blocksize = 32> (x)}"),
        parse(
            "(float[B,P] past, float[B,S] x, float[B,T] mask) => (float[B,T] y) "
            "{c = Concat <axis = 1> (past, x) y = Mul(c, mask)}"
        ),
        parse("(string[N] x) => (string[N] y) {y = Identity(x)}"),
        parse("(bfloat16[N] x) => (bfloat16[N] y) {y = Identity(x)}"),
        parse("(seq(float[N]) x) => (float[?] y) {y = ConcatFromSequence <axis = 0> (x)}"),
    ],
    ids=["indices", "unnamed equal dims", "multiples of 32", "cache and mask", "strings", "bfloat16", "sequence"],
)
def test_inputs_are_made_without_help(proto):
    validation = validate(proto)
    assert (validation.status, len(validation.runs)) == ("passed", 3)


@pytest.mark.parametrize("condition", ["c = Equal(n, rate)", "s = ReduceMin <keepdims = 0> (x) c = Greater(s, zero)"])
def test_both_sides_of_an_if_are_run(condition):
    text = f"""(float[3] x, int64 n) => (float[3] y) {{ {condition}
        y = If (c) <then_branch = a () => (float[3] p) {{p = Neg(x)}},
                    else_branch = b () => (float[3] q) {{q = Abs(x)}}> }}"""
    validation = validate(parse(text, rate=16000, zero=np.float32(0)))
    assert (validation.status, validation.assumptions) == ("passed", [])
    sample = {"x": [1, 2, 3], "n": 16000}
    [note] = validate(parse(text, rate=16000, zero=np.float32(0)), samples=sample).assumptions
    assert note == "only the then branch of If node 'y' was run"


def test_samples_and_test_shapes_help_where_guessing_fails(tmp_path):
    proto = parse("(float[N] x) => (float[?,?] y) {y = Reshape(x, shape)}", shape=[-1, 1009])
    assert "send `samples`" in validate(proto).reason
    np.savez(tmp_path / "one.npz", x=np.ones(1009))
    assert [run.shapes for run in validate(proto, samples=[tmp_path / "one.npz"]).runs] == [{"x": [1009]}]
    assert [run.shapes for run in validate(proto, test_shapes=[{"x": [2018]}]).runs] == [{"x": [2018]}]


@pytest.mark.parametrize(
    ("want", "got", "agrees"),
    [
        (np.float32([1, 1, 1, 1e-9]), np.float32([1, 1, 1.00001, 2e-9]), True),
        (np.float32([1e-9, 1e-9]), np.float32([1e-9, 2e-9]), False),
        (np.float32([1, 1, -3e38, -3e38, -3e38]), np.float32([1, 1.1, -3e38, -3e38, -3e38]), False),
        (np.float16([1]), np.float16([1.002]), True),
        (np.float64([1]), np.float64([1.00001]), False),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([np.nan, 1]), np.float32([1, 1]), False),
        (np.float32([np.inf]), np.float32([-np.inf]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.int64([1]), np.int32([1]), False),
    ],
)
def test_comparison(want, got, agrees):
    assert (compare("y", want, got, Tolerance(None, None, 0)).mismatch is None) == agrees


def test_three_wrong_rules_in_a_row_are_found_where_the_error_starts(inject):
    attempts = []

    def plant(op):
        def is_off(node, build):
            return None if node.inputs[0].made_by("Mul") else build.like(node, build.op("Mul", node.inputs[0], factor))

        is_off.__name__, factor = f"wrong_{op}", {"Tanh": 1.01, "Sin": 1.3, "Erf": 30.0}[op]
        inject(op)(is_off)

    for op in ("Tanh", "Sin", "Erf"):
        plant(op)
    inject("Softplus")(lambda node, build: attempts.append(build.context) and None)
    code = "t = Transpose(Transpose(Identity(x))) + 0.0; Softplus(Erf(Neg(Neg(Cos(Sin(Cos(Tanh(Exp(t))))))))"
    assert validate(model(code + ")")).dropped_rules == ["wrong_Erf", "wrong_Sin", "wrong_Tanh"]
    assert len(set(map(id, attempts))) <= 12


def test_a_search_that_runs_out_of_time_keeps_the_exact_rules_and_says_so(inject, monkeypatch):
    @inject("Floor", exact=False)
    def drop_floor(node, build):
        return node.inputs[0]

    monkeypatch.setattr("graphlathe.pipeline.job.Job.is_short_of_time", lambda _: True)
    after, report = optimize(model("Floor(Identity(x)), x * 2.0 * 3.0"), validation="auto")
    assert (report.validation.status, sorted(ops(after).split())) == ("passed", ["Floor", "Mul", "Mul"])
    assert any("only exact rules are kept" in hint for hint in report.hints)


def test_made_up_inputs_keep_the_original_in_a_sane_range():
    found = graphlathe.compare(
        model("Exp(x * 30.0) * 1.0", x="float[N,64]"), model("Exp(x * 30.0) * 2.0", x="float[N,64]")
    )
    assert 1 < found.validation.errors[0].error < 1e12


def test_the_kernels_that_are_written_down_are_the_installed_ones():
    assert json.dumps(registry.registry()) == json.dumps(registry.installed_registry()), "run `make kernels`"
