"""Which ops and types onnxruntime has kernels for."""

from functools import cache
from typing import Any

from onnx import ModelProto, helper

from graphlathe.ir import Node, Operator, dtypes
from graphlathe.runtime import RunFailed, Session, Settings
from graphlathe.targets.portable.registry import registry


def kernels_of(operator: Operator) -> list[dict[str, str]]:
    """The types that each takes."""
    kernels = registry().get(f"{operator.domain}::{operator.op_type}", ())
    return [types for first, last, types in kernels if first <= operator.since <= last]


def is_spelled_out(operator: Operator) -> bool:
    """Whether ONNX defines the op by simpler ones, which a runtime without a kernel for it runs instead."""
    schema: Any = operator.schema
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


def data_input(operator: Operator) -> int:
    """The input whose type is the one that the op computes in."""
    return {"Where": 1, "com.microsoft::EmbedLayerNormalization": 2}.get(operator.key, 0)


@cache
def has_kernel(operator: Operator, dtype: int) -> bool:
    """Whether onnxruntime runs the op on data of this type."""
    if operator.schema is None or not dtype:
        return False
    formal = operator.schema.inputs[data_input(operator)]
    name = dtypes.NAMES[dtype]
    if f"tensor({name})" not in formal.types:
        return False
    if any(name in types.get(formal.type_str, name).split() for types in kernels_of(operator)):
        return True
    return dtype == dtypes.FLOAT16 and has_kernel(operator, dtypes.FLOAT)  # it inserts Casts by itself


def lack_of(operator: Operator, node: Node) -> str | None:
    """Why onnxruntime could not run the node as this version of its op."""
    if not kernels_of(operator):
        is_known = not operator.is_standard or operator.key == "Constant" or is_spelled_out(operator)
        return None if is_known else f"onnxruntime has no kernel for its version {operator.since}"
    dtype = node.input(data_input(operator)).dtype
    if (operator.key, dtype) == ("MeanVarianceNormalization", dtypes.FLOAT16):
        return "onnxruntime spells it out with float32 constants, and then refuses those"
    is_missing = (
        dtype and not node.bodies and operator.schema and operator.schema.inputs and not has_kernel(operator, dtype)
    )
    return f"onnxruntime has no {dtypes.NAMES[dtype]} kernel for it there" if is_missing else None


def loads_opset(opset: int, ir_version: int) -> bool:
    x, y = ([helper.make_tensor_value_info(name, dtypes.FLOAT, [])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", x, y)
    probe = ModelProto(graph=graph, ir_version=ir_version, opset_import=[helper.make_opsetid("", opset)])
    try:
        Session(probe.SerializeToString(), Settings(threads=1))
    except RunFailed:
        return False
    return True
