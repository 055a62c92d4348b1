import re
import subprocess
import sys

import fuzzer
from fuzzing.judge import fault_in
from fuzzing.shrinking import shrunk
from graphs import model


def test_a_quick_run_finds_no_miscompile():
    done = subprocess.run([sys.executable, fuzzer.__file__, "0", "300"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    graphs, rules = map(int, re.search(r"(\d+) graphs compared, 0 faults. (\d+) of", done.stdout).groups())
    assert graphs > 290
    assert rules > 50


def test_a_wrong_rule_is_found_and_shrunk(inject):
    inject("Abs")(lambda node, build: node.inputs[0])
    proto = model("Tanh(Exp(Abs(x * 2.0)) + x)")
    assert "differs" in fault_in(proto)
    assert [node.op_type for node in shrunk(proto).graph.node] == ["Abs"]


def test_an_exact_rule_may_not_change_the_sign_of_a_zero(inject):
    inject("Neg")(lambda node, build: build.op("Sub", 0.0, node.inputs[0]))
    assert "differs" in fault_in(model("Neg(Relu(x))"))
