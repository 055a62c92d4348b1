"""How time and memory grow from 10,000 to 100,000 nodes: `python benchmarks/scaling.py`."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

TIMED = """
import sys, time, graphlathe.api
start = time.perf_counter()
graphlathe.optimize(sys.argv[1], validation="off")
print(time.perf_counter() - start)
"""
LAYER = """
    s{k} = Shape(v{k})  b{k} = Gather(s{k}, first)  n{k} = Gather(s{k}, second)
    split{k} = Concat <axis = 0> (b{k}, n{k}, heads)  m{k} = MatMul(v{k}, w)  a{k} = Add(m{k}, bias)
    r{k} = Reshape(a{k}, split{k})  q{k} = Transpose <perm = [0, 2, 1, 3]> (r{k})
    t{k} = Transpose <perm = [0, 1, 3, 2]> (q{k})  p{k} = MatMul(q{k}, t{k})  d{k} = Div(p{k}, two)
    e{k} = Softmax(d{k})  o{k} = MatMul(e{k}, q{k})  u{k} = Transpose <perm = [0, 2, 1, 3]> (o{k})
    j{k} = Reshape(u{k}, s{k})  i{k} = Identity(j{k})  z{k} = Add(i{k}, v{k})  h{k} = MatMul(z{k}, w)
    g{k} = Relu(h{k})  v{next} = LayerNormalization(g{k}, bias)
"""


def deep_chain(count):
    ops = ("Tanh", "Identity", "Neg", "Neg", "Relu")
    return " ".join(f"v{k + 1} = {ops[k % 5]}(v{k})" for k in range(count)) + f" y = Abs(v{count})"


def wide_graph(count):
    branches = " ".join(f"a{k} = Elu <alpha = {k}.0> (v0) b{k} = Identity(a{k})" for k in range(count // 2))
    return f"{branches} y = Sum({', '.join(f'b{k}' for k in range(count // 2))})"


def transformer_layers(count):
    return "".join(LAYER.format(k=k, next=k + 1) for k in range(count // 20)) + f" y = Abs(v{count // 20})"


def write(shape, count, path):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import numpy as np

    from graphs import parse

    weights = {"w": np.eye(8, dtype="f"), "bias": np.ones(8, "f"), "two": np.float32(2)}
    text = f"(float[B,S,8] v0) => (float[B,S,8] y) {{ {shape(count)} }}"
    path.write_bytes(parse(text, first=[0], second=[1], heads=[2, 4], **weights).SerializeToString())


def measure(shape, count):
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:  # a child's peak includes its parent's
        pool.submit(write, shape, count, path := Path(folder, "model.onnx")).result()
        process = subprocess.Popen([sys.executable, "-c", TIMED, path], stdout=subprocess.PIPE)
        return float(process.stdout.read()), os.wait4(process.pid, 0)[2].ru_maxrss / 1024


if __name__ == "__main__":
    for shape in (deep_chain, wide_graph, transformer_layers):
        (fast, small), (slow, large) = measure(shape, 10_000), measure(shape, 100_000)
        times, memory = f"{fast:.2f} -> {slow:.2f} s ({slow / fast:.1f}x)", f"{small:.0f} -> {large:.0f} MB"
        print(f"{shape.__name__:20} {times}, {memory} ({large / small:.1f}x)", flush=True)
