"""Computing a node whose inputs are all constant."""

import numpy as np
from onnx import ModelProto, helper

from graphlathe import runtime
from graphlathe.ir import Array, Node, Scratch, Tensor, dtypes
from graphlathe.ir.attributes import store_attribute
from graphlathe.ops import facts
from graphlathe.ops.definition import Kernel
from graphlathe.ops.parameters import perm_of, static_shape
from graphlathe.ops.traits import VIEW

_IR_VERSION = 10
_MOST_UNROUNDED = 1 << 14


def evaluate(node: Node, scratch: Scratch) -> list[Tensor] | None:
    """A tensor for each output that is present, or None if the node fails: its branch may never run."""
    outputs = [value for value in node.outputs if value]
    if known := [value.const for value in outputs if value.const]:
        return known if len(known) == len(outputs) else None
    if node.op in ("Cast", "Identity") and node.inputs[0].dtype == node.output.dtype == dtypes.FLOAT16:
        return [node.inputs[0].const] if node.inputs[0].const else None
    if node.op in VIEW and (source := node.inputs[0].const) and (shape := static_shape(node.output)) is not None:
        return [source.reshaped(shape)]
    if node.op == "Transpose" and perm_of(node) == [1, 0] and (x := node.inputs[0].const) and (flip := x.flipped()):
        return [flip]
    arrays = [value.const.array() if value.const else None for value in node.inputs]
    if kernel := facts(node).move:
        results = run_kernel(kernel, node, arrays)
    elif not all(value.dtype in dtypes.NATIVE for value in (*node.inputs, *outputs) if value):
        return None
    elif node.op not in ("BitCast", "Cast", "CastLike") and all(value.dtype == dtypes.FLOAT16 for value in outputs):
        return _evaluate_half(node, arrays, scratch)
    else:
        results = _compute(node, arrays)
    return None if results is None else [Tensor.of(result, scratch) for result in results]


def _compute(node: Node, arrays: list[Array | None]) -> list[Array] | None:
    kernel = facts(node).compute
    if kernel is None and node.output.dtype not in dtypes.FLOATS:
        kernel = facts(node).compute_integers
    return run_kernel(kernel, node, arrays) if kernel else _run_in_onnxruntime(node, arrays)


def _evaluate_half(node: Node, arrays: list[Array | None], scratch: Scratch) -> list[Tensor] | None:
    """onnxruntime runs a chain of float16 ops in float32 and rounds once, at its end. So does a chain of folds."""
    for index, value in enumerate(node.inputs):
        if (tensor := value.const) and tensor.dtype == dtypes.FLOAT16:
            arrays[index] = tensor.array().astype(np.float32) if tensor.unrounded is None else tensor.unrounded
    tensors = []
    for result in _compute(node, arrays) or ():
        with np.errstate(over="ignore"):
            rounded = result.astype(np.float16)
        if (np.isinf(rounded) & np.isfinite(result)).any():
            return None  # the next op may bring it back into range
        tensors.append(Tensor.of(rounded, scratch))
        tensors[-1].unrounded = result.astype(np.float32) if result.size <= _MOST_UNROUNDED else None
    return tensors or None


def run_kernel(kernel: Kernel, node: Node, arrays: list[Array | None]) -> list[Array] | None:
    try:
        with np.errstate(all="ignore"):
            result = kernel(node, *arrays)
    except (IndexError, ValueError, OverflowError):
        return None
    return None if result is None else result if isinstance(result, list) else [np.asarray(result)]


def _run_in_onnxruntime(node: Node, arrays: list[Array | None]) -> list[Array] | None:
    operator = node.operator
    if any(isinstance(value, Tensor) for value in node.attrs.values()):
        return None
    model = ModelProto(ir_version=_IR_VERSION)
    model.opset_import.add(domain=operator.domain, version=max(operator.since, 1 if operator.domain else 7))
    proto = model.graph.node.add(op_type=operator.op_type, domain=operator.domain)
    for name, value in node.attrs.items():
        store_attribute(proto.attribute.add(), name, value)
    feed = {f"in{index}": array for index, array in enumerate(arrays) if array is not None}
    proto.input.extend(f"in{index}" if value else "" for index, value in enumerate(node.inputs))
    proto.output.extend(f"out{index}" if value else "" for index, value in enumerate(node.outputs))
    for name, array in feed.items():
        model.graph.input.append(helper.make_tensor_value_info(name, dtypes.from_numpy(array.dtype), array.shape))
    for name in filter(None, proto.output):
        model.graph.output.add(name=name)
    try:
        return runtime.run_once(model.SerializeToString(), feed)
    except runtime.RunFailed:
        return None
