"""ONNX text for control flow, kept short."""

import numpy as np

WEIGHTS = {
    "w": np.random.default_rng(0).standard_normal((3, 3)).astype("f"),
    "go": True,
    "zero": 0,
    "one": np.float32(1),
}


def branch(flag, then, otherwise, kind="float[N,3]"):
    """An If whose branches each end by defining `r`."""
    head = f"() => ({kind} r)"
    return f"If ({flag}) <then_branch = a {head} {{ {then} }}, else_branch = b {head} {{ {otherwise} }}>"


def loop(body, inputs="n, go, x", carried="float[N,3] s", results="float[N,3] s2", level=""):
    """A Loop whose body has the counter `i` and hands its condition on."""
    ends = f"(int64 i{level}, bool c{level}, {carried}) => (bool d{level}, {results})"
    return f"Loop ({inputs}) <body = step {ends} {{ d{level} = Identity(c{level}) {body} }}>"


def graph(nodes, outputs="float[N,3] y"):
    return f"(float[N,3] x, int64 n, bool flag) => ({outputs}) {{ {nodes} }}"


def trips(*counts):
    x = np.random.default_rng(1).standard_normal((2, 3)).astype("f")
    return [{"x": x, "n": np.array(count), "flag": np.array(bool(count % 2))} for count in counts]
