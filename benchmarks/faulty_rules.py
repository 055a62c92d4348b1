"""How long the search for rules at fault takes: `python benchmarks/faulty_rules.py`.

A residual network of 100 MB is optimized twice as a whole process: as it is, and with three wrong rules of a user's,
each of which spoils a layer at another depth.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LAYERS, WIDTH, ROUNDS = 24, 1024, 3
SPOILT = {4: ("Softsign", 1.02), 12: ("Erf", 1.5), 20: ("Atan", -9.0)}


def network():
    random, lines, weights = np.random.default_rng(0), [], []
    for n in range(LAYERS):
        weights.append(numpy_helper.from_array(random.standard_normal((WIDTH, WIDTH), "f") / 32, f"w{n}"))
        lines.append(
            f"t{n} = Transpose(w{n})  m{n} = MatMul(h{n}, t{n})  s{n} = Mul(m{n}, half)  i{n} = Identity(s{n}) "
            f"a{n} = {SPOILT.get(n, ['Tanh'])[0]}(i{n})  h{n + 1} = Add(h{n}, a{n})"
        )
    header = f'<ir_version: 8, opset_import: ["": 17]> g (float[N,T,{WIDTH}] h0) => (float[N,T,{WIDTH}] h{LAYERS})'
    model = onnx.parser.parse_model(f"{header} <float half = {{0.5}}> {{ {' '.join(lines)} }}")
    model.graph.initializer.extend(weights)
    return model


def wrong_rule(op, factor):
    head = '<domain: "{}", opset_import: ["": 17]> wrong_' + op + " (x) => (y) "
    scaled = f"{{ k = Constant <value_float = {factor}> ()  s = Sin(x)  y = Mul(s, k) }}"
    return f"{head.format('pattern')}{{ y = {op}(x) }}\n{head.format('replacement')}{scaled}\n"


def seconds(folder, *flags):
    start = time.perf_counter()
    command = ["graphlathe", "optimize", "in.onnx", "out.onnx", "--report", "report.json", *flags]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as name:
    onnx.save(network(), Path(name, "in.onnx"))
    Path(name, "wrong.rules").write_text("".join(wrong_rule(*entry) for entry in SPOILT.values()))
    clean, faulty = np.min([(seconds(name), seconds(name, "--rules", "wrong.rules")) for _ in range(ROUNDS)], 0)
    dropped = json.loads(Path(name, "report.json").read_text())["validation"]["dropped_rules"]
    print(f"clean {clean:.2f} s, faulty {faulty:.2f} s, {faulty / clean:.2f} times; dropped {dropped}")
