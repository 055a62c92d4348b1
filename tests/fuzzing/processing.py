"""The original with the steps that options put around it. It then computes what the result should."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzzing.editing import copied, rename

PROCESSING = ("io_layouts", "reverse_channels", "input_mean", "input_std", "unpad", "last_token", "postprocess")
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class _Chain:
    """Nodes of which each reads the one before."""

    def __init__(self, graph, name):
        self.graph, self.name, self.nodes = graph, name, []

    def add(self, op, *operands, before=(), **attributes):
        others = [*map(self._constant, operands)]
        self.nodes.append(helper.make_node(op, [*before, self.name, *others], [f"{self.name}~"], **attributes))
        self.name += "~"

    def _constant(self, array):
        name = f"constant~{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name


def _prepare(graph, info, options):
    chain, dims = _Chain(graph, info.name), info.type.tensor_type.shape.dim
    dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    if info.name in options.get("io_layouts", ()):
        chain.add("Transpose", perm=_TO_NCHW)
        moved = onnx.TensorShapeProto(dim=[dims[axis] for axis in _TO_NHWC])
        info.type.tensor_type.shape.CopyFrom(moved)
    if info.name in options.get("reverse_channels", ()):
        chain.add("Gather", [2, 1, 0], axis=1)
    for op, option in (("Sub", "input_mean"), ("Div", "input_std")):
        if numbers := options.get(option, {}).get(info.name):
            chain.add(op, np.array(numbers, dtype).reshape((-1, 1, 1) if len(numbers) > 1 else ()))
    if chain.nodes:
        rename(graph, info.name, chain.name)
        for index, node in enumerate(chain.nodes):
            graph.node.insert(index, node)


def _finish(graph, info, options):
    chain, rank = _Chain(graph, f"{info.name}~raw"), len(info.type.tensor_type.shape.dim)
    is_cut = options.get("last_token") and info.name == "logits"
    if (mask := options.get("unpad")) and not is_cut:  # a position that is read keeps its value
        (rows := _Chain(graph, mask)).add("Unsqueeze", [2])
        rows.nodes[0].output[0] = f"{info.name}~real"
        graph.node.extend(rows.nodes)
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
        chain.add("Where", zero, before=rows.nodes[0].output)
    if is_cut:
        chain.add("Gather", [-1], axis=1)
    for step in options.get("postprocess", {}).get(info.name, ()):
        match step:
            case "softmax" | "l2":
                chain.add("Softmax" if step == "softmax" else "LpNormalization", axis=rank - 1)
            case "sigmoid":
                chain.add("Sigmoid")
            case "argmax":
                chain.add("ArgMax", axis=rank - 1, keepdims=0)
            case "first_token":
                chain.add("Gather", 0, axis=1)
        rank -= step in ("argmax", "first_token")
    if chain.nodes:
        rename(graph, info.name, f"{info.name}~raw")
        chain.nodes[-1].output[0] = info.name
        graph.node.extend(chain.nodes)
        info.ClearField("type")


def processed(proto, options):
    """The outputs need their types beforehand, and those that change lose them."""
    if not options.keys() & PROCESSING:
        return proto
    graph = (result := copied(proto)).graph
    for info in graph.input:
        _prepare(graph, info, options)
    for info in graph.output:
        _finish(graph, info, options)
    return result
