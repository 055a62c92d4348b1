"""Options that once broke each other."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import graphlathe
from graphlathe.runtime import Session
from graphs import assert_equivalent, model, ops, optimize, parse, session

EXAMPLES = Path(__file__).parents[2] / "examples"
RANDOM = np.random.default_rng(0)
ATTENTION = """
    heads = lambda perm: Transpose(Reshape(x @ (rand(64, 64) / 8) + rand(64), [0, 0, 4, 16]), perm=perm)
    q, k, v = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    Reshape(Transpose(Softmax(q @ k * 0.25) @ v, perm=[0, 2, 1, 3]), [0, 0, 64]) @ (rand(64, 64) / 8)
"""


@pytest.mark.parametrize("options", [{"opset": 18}, {"opset": 14}, {"target": "onnxruntime"}, {"avoid": "Gelu"}])
@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh"])
def test_a_bfloat16_model_is_not_widened_for_a_runtime_that_never_ran_it(options, activation):
    text = f"""(bfloat16[N,4] x, bfloat16[4,4] w) => (bfloat16[N,4] y) {{
        h = MatMul(x, w)  s = {activation}(h)  m = Mul(h, s)  y = MatMul(m, w) }}"""
    assert ops(optimize(parse(text, 17), validation="auto", **options)[0]) == f"MatMul {activation} Mul MatMul"


@pytest.mark.parametrize("opset", [None, 13, 23])
def test_a_targets_fusions_hide_no_layer_from_int8(opset):
    samples = [RANDOM.standard_normal((2, 12, 64)) for _ in range(6)]
    options = {"target": "onnxruntime", "precision": "int8", "max_error": 0.2, "opset": opset, "validation": "require"}
    after, report = optimize(model(ATTENTION, x="float[N,T,64]"), samples=samples, **options)
    assert (report.precision.kept, report.after.bytes < 0.35 * report.before.bytes) == ([], True)
    assert "MultiHeadAttention" in ops(after)


@pytest.mark.parametrize("code", ["Sigmoid(x) * x + x", "MS_Gelu(x) * x", "Tanh(MS_QuickGelu(x))"])
def test_a_kernel_imports_the_domains_of_its_ops(code):
    proto = model(code)
    after, _ = optimize(proto, target="onnxruntime", kernels=True)
    assert after.functions
    assert_equivalent(proto, after)


@pytest.mark.parametrize("options", [{"effects": "lower"}, {}, {"effects": "lower", "kernels": True}])
def test_a_flat_file_of_a_stateful_model_reads_back(options, tmp_path):
    with graphlathe.optimize(EXAMPLES / "sgd_step.onnxtxt", format="flat", **options) as result:
        result.save(tmp_path / "step.json")
        read = graphlathe.inspect(tmp_path / "step.json")
        assert (len(read.inputs), len(read.outputs)) == (len(result.report.input_mask), len(result.report.output_mask))


CELL = parse(
    "(float[N,64] x, float[N,64] s) => (float[N,64] y, float[N,64] s2)"
    "{ m = MatMul(s, w)  s2 = Add(m, x)  y = Tanh(s2) }",
    w=RANDOM.standard_normal((64, 64), np.float32) / 16,
)


@pytest.mark.parametrize(
    ("options", "output"),
    [
        ({"rename": "s2=b"}, ("b", 1)),
        ({"io_types": "s2:float16"}, ("s2", 10)),
        ({"io_types": "s*:float16", "rename": ["s=a", "s2=b"], "precision": "fp16"}, ("b", 10)),
        ({"rename": "s2=b", "precision": "int8"}, ("b", 1)),
    ],
)
def test_a_lowered_state_can_be_renamed_and_retyped(options, output):
    after, _ = optimize(CELL, state="s=s2", effects="lower", validation="require", **options)
    assert (after.graph.output[1].name, after.graph.output[1].type.tensor_type.elem_type) == output


@pytest.mark.parametrize(("precision", "op"), [("int8", "MatMulInteger"), ("fp16", "Cast")])
def test_a_model_that_stays_stateful_is_searched_too(precision, op):
    after, report = optimize(CELL, state="s=s2", precision=precision, validation="require")
    assert ({op, "Assign"} <= set(ops(after).split()), report.precision.error > 0) == (True, True)


@pytest.mark.parametrize(
    "replacement",
    [
        'k = Constant <value = float[2] {1, 1}> ()  r = Resize(x, "", k)',
        "k = Constant <value_float = 1.0> ()  r = Pow(x, k)",
        "k = Constant <value_float = 1.0> ()  r = Mul(x, k)",
    ],
)
def test_a_users_constant_takes_the_type_only_of_operands_that_share_it(replacement):
    rule = f"""<domain: "pattern", opset_import: ["": 18]> mine (x) => (y) {{ y = Abs(x) }}
        <domain: "replacement", opset_import: ["": 18]> mine (x) => (y) {{ {replacement}
        n = Neg(r)  y = Max(r, n) }}"""
    after, report = optimize(model("Abs(x)", x="float16[N,3]"), rules=rule, validation="require")
    assert ("Max" in ops(after), report.validation.dropped_rules) == (True, [])


@pytest.mark.parametrize("options", [{"tune": True}, {"precision": "fp16"}, {"tune": True, "precision": "fp16"}])
def test_a_later_search_keeps_the_reason_for_a_dropped_rule(inject, monkeypatch, options):
    @inject("Abs")
    def drop_abs(node, build):
        return node.inputs[0]

    monkeypatch.setattr(Session, "race", lambda *_: ([[2, 1]] * 20, 0.0))
    _, report = optimize(model("Conv(Abs(x), rand(4, 2, 3))", x="float[N,2,8]"), validation="require", **options)
    assert (report.validation.dropped_rules, "differs" in report.validation.reason) == (["drop_abs"], True)


@pytest.mark.parametrize(
    ("rows", "note"), [(100, "4 samples calibrated"), (2, "1 samples calibrated"), (1, "fewer than two")]
)
def test_one_sample_of_many_rows_calibrates(rows, note):
    proto = model("x @ rand(64, 64)", x="float[N,64]")
    _, report = optimize(proto, precision="int8", validation="require", samples=RANDOM.standard_normal((rows, 64)))
    assert any(note in each for each in report.validation.assumptions)
    assert sum(run.shapes["x"][0] for run in report.validation.runs) == rows


@pytest.mark.parametrize("opset", [11, 12, 13])
def test_int8_fits_the_older_opset_that_the_result_will_have(opset):
    proto = model("Flatten(Relu(Conv(x, rand(16, 16, 3, 3) / 12, rand(16)))) @ rand(64, 32)", x="float[N,16,4,4]")
    samples = [RANDOM.standard_normal((8, 16, 4, 4)) for _ in range(6)]
    after, report = optimize(proto, precision="int8", opset=opset, samples=samples, validation="require", max_error=0.2)
    onnx.checker.check_model(after, full_check=True)
    assert (after.opset_import[0].version, report.precision.converted, bool(session(after))) == (opset, 2, True)


def test_a_state_that_stays_keeps_its_type():
    with pytest.raises(graphlathe.InvalidOption, match="'s' is a state or a token, so it needs effects=lower"):
        optimize(CELL, state="s=s2", io_types="s:float16")


def test_a_budget_is_judged_as_written_if_the_runtimes_optimizer_breaks_the_original():
    proto = model("MaxPool(Pad(x, [0, 0, 1, 2, 0, 0, 1, 0]), kernel_shape=[2, 2])", x="float[N,3,H,4]")
    assert optimize(proto, metric="*:relative", validation="require")[1].validation.errors[0].error == 0


def test_fp16_may_lose_probabilities_that_it_cannot_hold():
    proto = model("Softmax(Cast(x, to=FLOAT))", x="uint8[N,3]")
    assert optimize(proto, precision="fp16", validation="require")[1].precision.converted == 1


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "int8"},
        {"precision": "int8", "activations": "static"},
        {"precision": "int4"},
        {"precision": "fp16"},
    ],
)
@pytest.mark.parametrize("layer", ["MatMul(past, w)", "Gemm <transB = 1> (past, w)"])
def test_a_state_that_feeds_a_layer_can_be_calibrated(layer, options):
    text = f"""(float[2,32] x, float[2,32] past) => (float[2,32] y, float[2,32] present) {{
        h = {layer}  present = Add(h, x)  y = Tanh(present)
    }}"""
    samples = [{name: RANDOM.standard_normal((2, 32), np.float32) for name in ("x", "past")} for _ in range(6)]
    proto = parse(text, w=RANDOM.standard_normal((32, 32), np.float32) / 8)
    _, report = optimize(proto, state="past=present", samples=samples, max_error=0.3, validation="require", **options)
    assert report.validation.status == "passed"


@pytest.mark.parametrize(
    ("op", "x"), [("Relu", "int64"), ("Softsign", "double"), ("Elu", "double"), ("Softplus", "double")]
)
def test_an_op_that_ran_only_as_a_function_still_runs_at_an_older_opset(op, x):
    proto = model(f"{op}(x)", x=f"{x}[N,3]", opset=18)
    assert_equivalent(proto, optimize(proto, opset=17)[0])


@pytest.mark.parametrize(
    "code", ["Transpose(x) @ rand(2, 512)", "Reshape(x, [1, 64]) @ rand(64, 32)", "(x + rand(2, 32)) @ rand(32, 32)"]
)
def test_one_sample_stays_whole_if_the_original_needs_all_its_rows(code):
    samples = [{"x": RANDOM.standard_normal((2, 32), np.float32)}]
    _, report = optimize(model(code, x="float[N,32]"), precision="int8", samples=samples, validation="require")
    assert report.validation.status == "passed"


@pytest.mark.parametrize(
    ("call", "opset"), [("Slice(v, one, last, one, two)", 9), ("Slice(v, last, one, one, back)", 9)]
)
def test_a_kept_function_of_unknown_types_is_refused_where_it_needs_a_constant(call, opset):
    proto = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[N,8] x) => (float[?,?] y, float[?,?] m)
        <int64[1] a = {{1}}, int64[1] b = {{7}}, int64[1] c = {{2}}, int64[1] d = {{-2}}, int32[1] n = {{1}}>
        {{ y = local.F(x, a, b, c, d)  m = local.F(x, n, n, n, n) }}
        <domain: "local", opset_import: ["" : 18]> F (v, one, last, two, back) => (r) {{ r = {call} }}""")
    with pytest.raises(graphlathe.InvalidOption, match=r"out of reach for Slice.*inline the function"):
        optimize(proto, opset=opset, functions="keep")


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, k)  r = Reshape(c, rows)  t = Concat<axis = 0>(s, r)",
        "r = Reshape(x, rows)  t = MatMul(r, w)",
        "r = Reshape(x, rows)  m = MatMul(r, w)  t = Concat<axis = 0>(s, m)",
    ],
)
def test_int8_can_watch_the_value_that_a_state_is_given(body):
    proto = parse(
        f"(float[N,4,8,8] x, float[P,32] s) => (float[?,32] s2) {{ {body}  s2 = Identity(t) }}",
        k=RANDOM.standard_normal((32, 4, 3, 3), np.float32),
        w=RANDOM.standard_normal((32, 32), np.float32),
        rows=[-1, 32],
    )
    samples = [{"x": RANDOM.standard_normal((2, 4, 8, 8)), "s": np.zeros((1, 32))} for _ in range(4)]
    _, report = optimize(
        proto, state="s=s2", precision="int8", activations="static", samples=samples, validation="auto"
    )
    assert (report.validation.status, report.precision.converted) == ("passed", 1)


@pytest.mark.parametrize(
    ("old", "new"), [("float", "double"), ("int32", "int64"), ("float16", "float"), ("float", "float16")]
)
def test_an_input_that_is_also_an_output_keeps_its_name_in_a_new_type(old, new):
    after, _ = optimize(parse(f"({old}[N] x) => ({old}[N] x, {old}[N] y) {{ y = Abs(x) }}"), io_types={"x": new})
    assert [after.graph.input[0], "y"] == [after.graph.output[0], after.graph.output[1].name]


@pytest.mark.parametrize("avoided", ["ReduceMean", "Sqrt"])
def test_a_refusal_names_no_op_that_only_the_targets_fusions_made(avoided):
    proto = model("x * Reciprocal(Sqrt(ReduceMean(x * x, [1, 2]) + 0.001))", x="float[N,3,3]")
    with pytest.raises(graphlathe.CannotConvert, match=f"no way to avoid {avoided} node"):
        optimize(proto, target="onnxruntime", avoid=[avoided, "Pow"])


@pytest.mark.parametrize("reduction", ["add", "mul"])
@pytest.mark.parametrize("code", ["ScatterND(h, [[0], [0]], h, {})", "ScatterElements(h, [[0, 1, 0]] * 2, h, {})"])
def test_fp16_keeps_a_scatter_that_combines_values_in_float32(code, reduction):
    proto = model("h = Tanh(x @ rand(3, 3)); " + code.format(f"reduction={reduction!r}"), x="float[2,3]")
    after, report = optimize(proto, precision="fp16")
    assert ["as it scatters" in entry.reason for entry in report.precision.kept] == [True]
    assert session(after).run(None, {"x": np.ones((2, 3), np.float32)})[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("dtype", "node"),
    [("bfloat16", "Where(c, a, a)"), ("bfloat16", "LeakyRelu(a)"), ("int8", "Add(a, a)"), ("int32", "Relu(a)")],
)
def test_a_kept_function_is_converted_for_the_types_that_its_calls_give(dtype, node):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    proto = parse(
        f"""({dtype}[N] x, bool[N] flags) => ({dtype}[N] y) {{ y = local.Outer(x, flags) }}
        {header} Inner (a, c) => (b) {{ b = {node} }}
        {header} Outer (a, c) => (b) {{ b = local.Inner(a, c) }}"""
    )
    after, _ = optimize(proto, opset=13, functions="keep")
    onnx.checker.check_model(after, full_check=True)
    assert len(after.functions) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": "s=s2", "target": "tensorrt"}, "state needs effects=lower"),
        ({"precision": "int4", "format": "text", "validation": "auto"}, "int4 needs another format"),
    ],
)
def test_a_result_that_could_not_be_used_is_refused_at_once(options, message):
    with pytest.raises(graphlathe.InvalidOption, match=message):
        optimize(CELL, **options)


@pytest.mark.parametrize("steps", ["softmax,argmax", "sigmoid,argmax"])
def test_scores_that_tie_by_rounding_are_no_fault_with_a_state_either(steps):
    proto = parse(
        "(float[N,8] x, float[1] s) => (float[N,8] y, float[1] s2) { m = Mul(x, tiny)  y = Add(m, s)  s2 = Neg(s) }",
        tiny=np.float32(1e-8),
    )
    samples = [{"x": RANDOM.standard_normal((64, 8)), "s": np.float32([0])}]
    _, report = optimize(proto, state="s=s2", postprocess=f"y:{steps}", samples=samples, validation="require")
    assert "counts as right if the original scores it" in str(report.validation.assumptions)


@pytest.mark.parametrize("names", [["s=t"], ["s=x", "x=s"], ["s=m"], ["s=t", "y=z"]])
def test_a_state_can_be_renamed(names):
    _, report = optimize(CELL, state="s=s2", rename=names, validation="require")
    assert (report.validation.status, report.validation.dropped_rules) == ("passed", [])


@pytest.mark.parametrize(("dtype", "opset"), [("bfloat16", 12), ("float8e4m3fn", 18), ("int4", 20), ("uint4", 13)])
def test_an_output_that_repeats_an_input_needs_an_opset_with_its_type(dtype, opset):
    proto = parse(f"({dtype}[N] x) => ({dtype}[N] y) {{ y = Identity(x) }}", 21)
    assert ops(optimize(proto)[0]) == "Identity"
    with pytest.raises(graphlathe.CannotConvert, match=f"opset {opset} has no {dtype}"):
        optimize(proto, opset=opset)


@pytest.mark.parametrize(
    "code", ["x - 14.0", "Neg(Abs(x)) * 9.0 - 12.0", "x @ rand(3, 8) - 20.0", "Tanh(x) * 3.0 - 15.0"]
)
def test_an_added_sigmoid_passes_where_all_its_values_are_tiny(code):
    proto = model(code)
    _, report = optimize(proto, postprocess=f"{proto.graph.output[0].name}:sigmoid", validation="require")
    assert report.validation.status == "passed"


@pytest.mark.parametrize("code", ["x @ rand(32, 40)", "Gemm(x, rand(32, 40))", "Tanh(x @ rand(32, 32)) @ rand(32, 40)"])
@pytest.mark.parametrize("counts", [(0, 8, 8), (8, 0, 8)])
def test_int4_takes_a_sample_without_rows(code, counts):
    samples = [RANDOM.standard_normal((count, 32)) for count in counts]
    proto = model(f"{code}, ReduceSum(x)", x="float[N,32]")
    _, report = optimize(proto, precision="int4", max_error=0.3, samples=samples, validation="require")
    assert min(layer.error for layer in report.precision.layers) > 0
