"""Stateful models in short ONNX text, and an interpreter that updates state in place."""

import re

import numpy as np
from onnx import numpy_helper

from graphs import parse

EFFECTS = r"\b(Load|Assign|UpdateState|Depend|MakeTuple|TupleGetItem)\b"
KERNEL = '<domain: "ai.graphlathe.kernel", opset_import: ["": 18, "ai.graphlathe": 1]> '


def stateful(nodes, *kernels, outputs="float[3] y"):
    """Inputs: x, the states s and r, and the token t. The last token is `end`. Kernels are named K, K2 and so on."""
    nodes = re.sub(r"\b(K\d?)\b", r"ai.graphlathe.kernel.\1", nodes)
    text = f"(float[3] x, float[3] s, float[3] r, bool t) => ({outputs}, bool end) {{ {nodes} }}"
    return parse(re.sub(EFFECTS, r"ai.graphlathe.\1", text + "".join(KERNEL + kernel for kernel in kernels)))


PLAIN = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Tanh": np.tanh,
    "Neg": np.negative,
    "Identity": lambda x: x,
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(),
    "Shape": np.shape,
    "Expand": np.broadcast_to,
    "UpdateState": lambda token, *_: token,
    "Depend": lambda value, *_: value,
    "MakeTuple": lambda *items: items,
    "Load": lambda state, token: state.copy(),
}


def interpret(model, feed, rng):
    """Run the nodes in a random valid order. Returns the outputs, and then the final states."""
    functions = {function.name: function for function in model.functions}

    def run(nodes, values):
        waiting = list(nodes)
        while waiting:
            node = waiting.pop(rng.choice([i for i, n in enumerate(waiting) if values.keys() >= set(n.input)]))
            given = [values[name] for name in node.input]
            if function := functions.get(node.op_type):
                inner = run(function.node, dict(zip(function.input, given, strict=True)))
                results = [inner[name] for name in function.output]
            elif node.op_type == "Assign":
                given[0][...] = given[1]
                results = [given[1]]
            elif node.op_type == "TupleGetItem":
                results = [given[0][node.attribute[0].i]]
            else:
                results = [PLAIN[node.op_type](*given)]
            values.update(zip(node.output, results, strict=False))
        return values

    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values = run(model.graph.node, values | {name: np.array(array) for name, array in feed.items()})
    return [values[info.name] for info in model.graph.output if info.name != "end"] + [values["s"], values["r"]]
