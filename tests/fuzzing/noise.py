"""How far rounding alone can move each element of a model's results.

The model is run many times with every operand of every node off by a few units in the last place. An ill-conditioned
element moves far, and so is excused. Its neighbours are not.
"""

import functools
import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner

from fuzzing.editing import nodes_in
from fuzzing.reference import run
from graphs import session

FLOAT_NOISE, HALF_NOISE, BFLOAT16_NOISE = 5e-7, 2e-3, 8e-3
_RUNS, _PHASES = 24, 97
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_ONLY_FIRST_OPERAND = {"Clip", "Dropout", "Loop", "OneHot", "Pad", "Pow", "Resize", "Scan", "Upsample"}
_NO_OPERAND = {"Range", "Shape", "Size"}
_STEPS = {"Ceil", "Floor", "Mod", "Round"}
_KEEP_ELEMENTS = _STEPS | {"Abs", "Add", "Cast", "Div", "Identity", "Mul", "Neg", "Reshape", "Sub", "Transpose"}


def _before_steps(graph, types):
    """The values that law 2 protects: they reach a step through plain arithmetic, so no rule may round them."""
    protected = set()
    for node in reversed(graph.node):
        is_step = node.op_type in _STEPS or (node.op_type == "Cast" and types.get(node.output[0]) not in _FLOATS)
        if is_step or (node.op_type in _KEEP_ELEMENTS and node.output[0] in protected):
            protected.update(name for name in node.input if types.get(name) in _FLOATS)
    return protected


def _noise(name, dtype, tag):
    """Nodes that multiply a value by a hash of itself and of the run, since random ops lack kernels from opset 22."""
    steps = [("Cast", [], {"to": TensorProto.FLOAT}), ("Abs", [], {}), ("Add", ["~tiny"], {}), ("Min", ["~huge"], {})]
    steps += [("Log", [], {}), ("Mul", ["~mix"], {}), ("Add", [f"~phase{tag % _PHASES}"], {}), ("Sin", [], {})]
    steps += [("Mul", ["~share"], {}), ("Add", ["~one"], {}), ("Cast", [], {"to": dtype}), ("Mul", [name], {})]
    names = [name, *(f"~{tag}.{index}" for index in range(len(steps)))]
    return [
        helper.make_node(op, [names[k], *rest], [names[k + 1]], **attrs) for k, (op, rest, attrs) in enumerate(steps)
    ]


def _shake(graph, types, spares_steps, ids):
    types = types | {i.name: i.type.tensor_type.elem_type for i in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    protected, nodes = _before_steps(graph, types) if spares_steps else (), []
    for node in graph.node:
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            _shake(body, types, spares_steps, ids)
        count = 0 if node.op_type in _NO_OPERAND else 1 if node.op_type in _ONLY_FIRST_OPERAND else None
        for slot, name in enumerate(node.input[:count]):
            if (dtype := types.get(name)) in _FLOATS and name not in protected:
                nodes += _noise(name, dtype, next(ids))
                node.input[slot] = nodes[-1].output[0]
        nodes.append(node)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(nodes)


def shaker(proto, share):
    """A function like `_spreads` of a feed and its results. Operands are off by up to this share of their size."""
    shaken = onnx.shape_inference.infer_shapes(inliner.inline_local_functions(proto) if proto.functions else proto)
    _shake(shaken.graph, {}, share == FLOAT_NOISE, itertools.count())
    numbers = {"~tiny": 1e-30, "~huge": 1e30, "~mix": 1000, "~one": 1, "~share": share}
    random, phases = np.random.default_rng(0), [f"~phase{index}" for index in range(_PHASES)]
    read = {name for node in nodes_in(shaken) for name in node.input}
    shaken.graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in (*numbers, *phases) if name in read
    )
    draws = [numbers | dict(zip(phases, random.uniform(0, 2 * np.pi, _PHASES), strict=True)) for _ in range(_RUNS)]
    draws = [{name: np.array(number, np.float32) for name, number in draw.items() if name in read} for draw in draws]
    return functools.partial(_spreads, session(shaken), draws, 5 * (b"Loop" in proto.SerializeToString()))


def _spreads(runner, draws, seconds, feed, wanted):
    """For each output, the most that each element moved. Infinite where it changed its kind or the shape changed."""
    moved = [np.zeros(want.shape) for want in wanted]
    for draw in draws:
        try:
            results = run(runner, feed | draw, seconds)
        except Exception:  # a decision flipped, and led to an index out of range or the like
            return [spread + np.inf for spread in moved]
        for index, (want, got) in enumerate(zip(wanted, results, strict=True)):
            moved[index] = np.maximum(moved[index], distance(want, got) if want.shape == got.shape else np.inf)
    return moved


def distance(want, got):
    if want.dtype.kind != "f":
        return np.where(want == got, 0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.abs(want.astype(np.float64) - got)
    return np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, np.where(np.isnan(gap), np.inf, gap))
