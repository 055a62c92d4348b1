import functools
import random
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import fuzzer
import graphlathe
from fuzzing import seeds
from fuzzing.case import case_of
from fuzzing.drawing import DRAWS, random_options
from fuzzing.editing import IN_BFLOAT16, copied, set_options
from fuzzing.judge import fault_in, fault_of
from fuzzing.mutations import cases_that_take, is_network, random_model
from fuzzing.networks import random_text_network
from fuzzing.shrinking import shrunk
from graphlathe.ir import dtypes
from graphs import model, optimize

SEEDS = 2000
"""The most that are tried for a planted rule."""


def test_a_quick_run_finds_no_miscompile():
    done = subprocess.run([sys.executable, fuzzer.__file__, "0", "300"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    graphs, rules = map(int, re.search(r"(\d+) graphs compared, 0 faults. (\d+) of", done.stdout).groups())
    assert graphs > 250
    assert rules > 50


def test_a_quick_run_of_networks_finds_no_broken_budget():
    counts, networks = Counter(), filter(is_network, range(seeds.FIRST_OPEN_SEED, seeds.FIRST_OPEN_SEED + 300))
    assert [seed for seed in networks if fault_of(case_of(random_model(seed)), counts)] == []
    assert counts["budgets"] > 3
    assert counts["option state"] > 1


def test_each_option_is_drawn(monkeypatch):
    assert sorted(DRAWS) == sorted(graphlathe.Options.model_fields)
    for name, (chance, value_for) in DRAWS.items():  # so that few seeds show the rare ones too
        monkeypatch.setitem(DRAWS, name, (chance and 0.3, value_for))
    proto = recurrent_model()
    proto.graph.input.append(
        helper.make_tensor_value_info(proto.graph.initializer[0].name, TensorProto.FLOAT, [32, 32])
    )
    proto.functions.add(name="Unused", domain="local")
    image = model("Conv(x, rand(4, 3, 3, 3))", x="float[N,3,6,7]")
    models = proto, model(DENSE, x=ROWS), image, random_text_network(random.Random(0))
    requests = (random_options(each, seed) for each in models for seed in range(60))
    assert {name for request in requests for name in graphlathe.Options.parse(request).asked} == DRAWS.keys()


def test_a_wrong_rule_is_found_and_shrunk(inject):
    inject("Abs")(lambda node, build: node.inputs[0])
    proto = model("Tanh(Exp(Abs(x * 2.0)) + x)")
    assert "differs" in fault_in(proto)
    assert [node.op_type for node in shrunk(proto, fault_in(proto)).graph.node] == ["Abs"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("Abs(x)", "int64[N,3]"),
        ("Abs(x) * 1e-5", "float[N,3]"),
        ("Concat(Abs(x), x * 0.0 - 1e9, x * 0.0 - 1e9, axis=1)", "float[N,3]"),
        ("Concat(Abs(x), Sin(Exp(Tanh(x) + 20.0)) * 1e6, axis=1)", "float[N,3]"),
    ],
    ids=["integers", "tiny outputs", "beside a mask", "beside an ill-conditioned column"],
)
def test_neither_the_judge_nor_validation_is_blind(inject, code, kind):
    @inject("Abs", exact=False)
    def drop_abs(node, build):
        return node.inputs[0]

    assert "differs" in fault_in(model(code, x=kind))
    assert "drop_abs" in optimize(model(code, x=kind), validation="auto")[1].validation.dropped_rules


def is_float(node):
    return node.output.dtype == dtypes.FLOAT


def loses_the_sign_of_zero(node, build):
    x = node.inputs[0]
    is_new = is_float(node) and x.producer is None and not x.const and build.opset >= 9
    return is_new and build.like(node, build.op("Mul", build.op("Abs", x), build.op("Sign", x)))


def loses_nan(node, build):
    [x] = node.inputs
    return is_float(node) and build.opset >= 9 and build.op("Where", build.op("Greater", x, 0.0), x, 0.0)


def changes_a_last_bit(node, build):
    x, divisor = node.inputs
    return is_float(node) and divisor.const and build.op("Mul", x, 1 / divisor.const.array())


def rounds_halves_up(node, build):
    return is_float(node) and build.op("Floor", build.op("Add", node.inputs[0], 0.5))


def floors_instead_of_truncating(node, build):
    [x] = node.inputs
    is_new = x.dtype == dtypes.FLOAT and node.output.dtype in dtypes.SIGNED and not x.made_by("Floor")
    return is_new and build.like(node, build.op("Floor", x))


def forgets_negative_integers(node, build):
    [x] = node.inputs
    is_new = x.dtype == dtypes.INT64 and x.producer is None and is_float(node)
    return is_new and build.like(node, build.op("Abs", x))


def fails_on_an_empty_batch(node, build):
    x = node.inputs[0]
    if x.producer or not x.shape or isinstance(x.shape[0], int) or build.opset < 10:
        return None
    rows = build.op("Gather", x, [0]), build.op("Slice", x, [1], [2**62], [0])
    return build.like(node, build.op("Concat", *rows, axis=0))


def squeezes_a_batch_of_one(node, build):
    x = node.inputs[0]
    is_new = x.producer is None and x.shape and 1 not in x.shape
    return is_new and build.like(node, build.op("Squeeze", x))


def is_off_by_a_thousandth(node, build):
    [x] = node.inputs
    return is_float(node) and not x.made_by("Mul") and build.like(node, build.op("Mul", x, 1.001))


def adds_an_epsilon(node, build):
    x, factor = node.inputs
    is_tiny = is_float(node) and factor.const and 0 < np.abs(factor.const.array()).max() < 1e-4
    return is_tiny and build.op("Add", build.op("Div", x, 1 / factor.const.array()), 1e-7)


def swaps_two_operands(node, build):
    a, b = node.inputs[0], node.inputs[-1]
    is_new = len(node.inputs) == 2 and a.shape == b.shape and a.name < b.name and b.name
    return is_new and build.like(node, b, a)


PLANTED = [
    (loses_the_sign_of_zero, "Transpose", True),
    (loses_nan, "Relu", True),
    (changes_a_last_bit, "Div", True),
    (rounds_halves_up, "Round", True),
    (floors_instead_of_truncating, "Cast", True),
    (forgets_negative_integers, "Cast", True),
    (fails_on_an_empty_batch, "Transpose", True),
    (squeezes_a_batch_of_one, "Exp", True),
    (is_off_by_a_thousandth, "Tanh", False),
    (adds_an_epsilon, "Mul", False),
    (swaps_two_operands, "Concat", True),
]


def test_each_planted_rule_is_caught(inject):
    """One test, so that the graphs are made once."""
    made = functools.cache(random_model)
    planted, missed = {}, []
    for rule, op, exact in PLANTED:

        def guarded(node, build, rule=rule):
            return (rule in planted and rule(node, build)) or None

        guarded.__name__ = rule.__name__
        inject(op, exact=exact)(guarded)
    for rule, op, _ in PLANTED:
        planted = {rule}
        graphs = (made(seed) for seed in range(SEEDS) if seed % 100 != 99)
        if not any(fault_in(proto) for proto in graphs if any(node.op_type == op for node in proto.graph.node)):
            missed.append(rule.__name__)
    assert missed == []


ROWS, DENSE = "float[N,32]", "Tanh(x @ (rand(32, 32) / 6)) @ rand(32, 40)"
DETECTOR = "Concat(Abs(x @ rand(32, 4)) * 1000.0, Sigmoid(x @ (rand(32, 36) / 6)), axis=1)"
MASKED = "Where(np.arange(40) % 5 == 0, -1e4, x @ rand(32, 40))"
INT8 = {"precision": "int8", "validation": "auto"}


def recurrent_model():
    proto = model("x @ rand(32, 32) + past, Tanh(past @ (rand(32, 32) / 6))", x=ROWS, past="float[1,32]")
    proto.graph.node[-1].output[0] = proto.graph.output[-1].name = "present"
    return proto


def with_options(proto, **options):
    set_options(proto := copied(proto), options)
    return proto


def asks_for(**changes):
    """A fault that changes the request. An option that is None is dropped."""

    def fault(real, proto, **options):
        return real(proto, **{name: value for name, value in (options | changes).items() if value is not None})

    return fault


def scales_what_is_read_by(op, slot, factor):
    """A fault that validation did not see, in the last node of an op."""

    def fault(real, proto, **options):
        result = real(proto, **options)
        graph = (after := result.to_proto()).graph
        index, node = [(index, node) for index, node in enumerate(graph.node) if node.op_type == op][-1]
        graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
        name, node.input[slot] = node.input[slot], "scaled"
        graph.node.insert(index, helper.make_node("Mul", [name, "factor"], ["scaled"]))
        result.to_proto = lambda: after
        return result

    return fault


def flatters_the_error(real, proto, **options):
    result = real(proto, **options)
    for entry in result.report.validation.errors:
        entry.error /= 2
    return result


def clips_the_samples(real, proto, samples, **options):
    return real(proto, samples=[{name: x.clip(0, 127) for name, x in s.items()} for s in samples], **options)


def refuses(message):
    """Only the first request is refused, since the judge may ask again to test the reason."""

    def fault(real, proto, **options):
        if not asked:
            asked.append(options)
            raise graphlathe.InvalidOption(message)
        return real(proto, **options)

    asked = []
    return fault


def plant(monkeypatch, fault):
    real = graphlathe.optimize
    monkeypatch.setattr(graphlathe, "optimize", lambda proto, **options: fault(real, proto, **options))


def metric(measure, budget):
    return {"metric": [{"output": "v4", "measure": measure, "budget": budget}]}


LOSSY_FAULTS = {
    "max_error is ignored": (DENSE, INT8 | {"max_error": 0.002}, asks_for(max_error=None), "budget is broken"),
    "absolute is ignored": (DENSE, INT8 | metric("absolute", 0.01), asks_for(metric=None), "budget is broken"),
    "kl is ignored": (DENSE, INT8 | metric("kl", 1e-6), asks_for(metric=None), "budget is broken"),
    "cosine is ignored": (DENSE, INT8 | metric("cosine", 1e-6), asks_for(metric=None), "budget is broken"),
    "the top class moves": (
        f"Relu({DENSE})",
        INT8 | {"metric": [{"output": "v5", "measure": "top1", "budget": 0.2}]},
        scales_what_is_read_by("Relu", 0, -1),
        "budget is broken",
    ),
    "int8 is ignored": (DENSE, INT8, asks_for(precision=None), "precision is not honoured"),
    "the error is understated": (DENSE, INT8, flatters_the_error, "understates"),
    "scores beside boxes": (DETECTOR, INT8, scales_what_is_read_by("Concat", 1, 0.64), "budget is broken"),
    "logits beside a mask": (MASKED, INT8, scales_what_is_read_by("Where", 2, 1.3), "budget is broken"),
    "a state that drifts": (
        None,
        INT8 | {"state": {"past": "present"}, "effects": "lower"},
        scales_what_is_read_by("Tanh", 0, -1),
        "budget is broken",
    ),
    "float16 is a tenth off": (
        f"Exp(Tanh({DENSE}))",
        {"precision": "fp16", "keep_precision": ["Exp"], "validation": "auto"},
        scales_what_is_read_by("Exp", 0, 1.1),
        "differs",
    ),
}


@pytest.mark.parametrize(("code", "options", "fault", "complaint"), LOSSY_FAULTS.values(), ids=LOSSY_FAULTS)
def test_a_fault_in_the_lossy_path_is_caught(monkeypatch, code, options, fault, complaint):
    proto = with_options(model(code, x=ROWS) if code else recurrent_model(), **options)
    assert fault_in(proto) is None
    plant(monkeypatch, fault)
    assert complaint in fault_in(proto)


@pytest.mark.parametrize(
    "options",
    [
        {"unpad": "mask"},
        {"last_token": True},
        {"input_mean": {"x": [0.5]}},
        {"input_std": {"x": [0.5]}},
        {"postprocess": {"logits": ["first_token", "l2"]}},
    ],
    ids=str,
)
def test_processing_that_is_left_out_is_caught(monkeypatch, options):
    networks = (random_text_network(random.Random(seed)) for seed in range(9))
    proto = with_options(next(n for n in networks if b"Gather" not in n.SerializeToString()), **options)
    assert fault_in(proto) is None
    plant(monkeypatch, asks_for(**dict.fromkeys(options)))
    assert "differs" in fault_in(proto)


def test_samples_that_are_rewritten_to_fit_are_caught(monkeypatch):
    proto = with_options(model("Abs(x)", x="int64[N,3]"), io_types={"x": "int8"}, validation="auto")
    assert fault_in(proto) is None
    plant(monkeypatch, clips_the_samples)
    assert "does not fit io_types" in fault_in(proto)


def test_a_wrong_rule_is_found_in_bfloat16(inject):
    proto = model("Abs(x) * 0.3")
    proto.doc_string = IN_BFLOAT16
    assert fault_in(proto) is None
    inject("Abs")(lambda node, build: node.inputs[0] if node.output.dtype == dtypes.BFLOAT16 else None)
    assert "differs" in fault_in(proto)


FALSE_REFUSALS = [
    ({"opset": 13}, "for no reason that the judge knows"),
    ({"opset": 13}, "opset 13 is out of reach for Tanh node 'v2': that opset has no such op"),
    ({"opset": 13}, "opset 13 is out of reach for Gelu node 'v2': that opset has no such op"),
    ({"avoid": ["Erf"]}, "at opset 18 there is no way to avoid Erf node 'v2'"),
    ({"avoid": ["Relu"]}, "at opset 18 there is no way to avoid Relu node 'v5'"),
    ({"outputs": ["v2"]}, "cannot cut at 'v2': its rank is neither inferred nor declared"),
    (INT8, "precision=int8 would convert nothing"),
    (INT8 | {"precision": "int4", "opset": 21}, "precision=int4 would convert nothing"),
    ({"target": "webgpu"}, "WebGPU 1 does not take it; Tanh node 'v2': WebGPU 1 has no such op"),
    ({"target": "webgpu"}, "WebGPU 1 does not take it; Loop node 'v2': WebGPU 1 has no such op"),
    ({"target": "tensorrt"}, "TensorRT 1 does not take it; Relu node 'v5': TensorRT takes it only with 4 axes"),
    (INT8, "precision=int8 needs opset 11 or later"),
    (INT8 | {"max_error": 0.5}, "no layer can be in int8 within max_error=0.5"),
    ({"precision": "fp16", "validation": "auto"}, "precision=fp16 would convert nothing"),
    ({"precision": "fp16", "validation": "auto", "max_error": 0.1}, "no part of this model works in fp16"),
    ({"io_types": {"x": "float16"}, "validation": "auto"}, "in the sample '1', the input 'x' has the value 1.0, which"),
    ({"validation": "require"}, "the result is not verified"),
]


@pytest.mark.parametrize(("options", "message"), FALSE_REFUSALS)
def test_a_refusal_that_the_model_does_not_bear_out_is_a_fault(monkeypatch, options, message):
    plant(monkeypatch, refuses(message))
    assert fault_in(with_options(model(f"Relu({DENSE})", x=ROWS), **options)) == f"refused: {message}"


def forget_cases():
    seeds.pool.cache_clear()
    cases_that_take.cache_clear()


def test_a_seed_keeps_its_graph_when_a_case_is_added(monkeypatch):
    before = [random_model(seed) for seed in range(20)]
    more = seeds.all_cases() | {f"new{index}": model("Cosh(x)") for index in range(1000)}
    monkeypatch.setattr(seeds, "all_cases", lambda: more)
    forget_cases()
    try:
        assert [random_model(seed) for seed in range(20)] == before
        assert any(b"Cosh" in random_model(seeds.FIRST_OPEN_SEED + k).SerializeToString() for k in range(5))
    finally:
        forget_cases()
