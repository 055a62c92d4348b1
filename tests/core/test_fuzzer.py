import re
import subprocess
import sys

import numpy as np
import pytest

import fuzzer
from fuzzing import seeds
from fuzzing.judge import fault_in
from fuzzing.mutations import random_model
from fuzzing.shrinking import shrunk
from graphlathe.ir import dtypes
from graphs import model, optimize

SEEDS = 300


def test_a_quick_run_finds_no_miscompile():
    done = subprocess.run([sys.executable, fuzzer.__file__, "0", "300"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    graphs, rules = map(int, re.search(r"(\d+) graphs compared, 0 faults. (\d+) of", done.stdout).groups())
    assert graphs > 280
    assert rules > 50


def test_a_wrong_rule_is_found_and_shrunk(inject):
    inject("Abs")(lambda node, build: node.inputs[0])
    proto = model("Tanh(Exp(Abs(x * 2.0)) + x)")
    assert "differs" in fault_in(proto)
    assert [node.op_type for node in shrunk(proto).graph.node] == ["Abs"]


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


@pytest.fixture(scope="module")
def graphs():
    return [random_model(seed) for seed in range(SEEDS) if seed % 100 != 99]


def test_each_planted_rule_is_caught(inject, graphs):
    """One test, so that the graphs are made once."""
    planted, missed = {}, []
    for rule, op, exact in PLANTED:

        def guarded(node, build, rule=rule):
            return (rule in planted and rule(node, build)) or None

        guarded.__name__ = rule.__name__
        inject(op, exact=exact)(guarded)
    for rule, op, _ in PLANTED:
        planted = {rule}
        if not any(fault_in(proto) for proto in graphs if any(node.op_type == op for node in proto.graph.node)):
            missed.append(rule.__name__)
    assert missed == []


def test_a_seed_keeps_its_graph_when_a_case_is_added(monkeypatch):
    before = [random_model(seed) for seed in range(20)]
    more = seeds.all_cases() | {f"new{index}": model("Cosh(x)") for index in range(1000)}
    monkeypatch.setattr(seeds, "all_cases", lambda: more)
    seeds.pool.cache_clear()
    try:
        assert [random_model(seed) for seed in range(20)] == before
        assert any(b"Cosh" in random_model(seeds.FIRST_OPEN_SEED + k).SerializeToString() for k in range(5))
    finally:
        seeds.pool.cache_clear()
