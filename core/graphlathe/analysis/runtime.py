"""What onnxruntime can do, and sessions that compute a model exactly as it is written."""

from collections import defaultdict
from functools import cache
from typing import Any

import onnxruntime
from onnxruntime.capi import _pybind_state

from graphlathe.ir import Operator, dtypes

onnxruntime.set_default_logger_severity(4)  # errors reach us as exceptions


def plain_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")  # it would copy every weight
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(model: bytes, options: Any) -> Any:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


@cache
def _kernels() -> dict[str, list[Any]]:
    kernels = defaultdict(list)
    for kernel in _pybind_state.get_all_opkernel_def():
        if not kernel.domain and kernel.provider == "CPUExecutionProvider":
            kernels[kernel.op_name].append(kernel)
    return kernels


def kernels_of(operator: Operator) -> list[Any]:
    def serves(first: int, last: int) -> bool:  # a range without an end covers only its first version
        return first == operator.since or first < operator.since <= last < 2**31 - 1

    return [kernel for kernel in _kernels().get(operator.op_type, ()) if serves(*kernel.version_range)]


def is_spelled_out(operator: Operator) -> bool:
    """Whether ONNX defines the op by simpler ones, which a runtime without a kernel for it runs instead."""
    schema: Any = operator.schema
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


@cache
def has_kernel(operator: Operator, dtype: int) -> bool:
    """Whether onnxruntime runs the op on data of this type."""
    if operator.schema is None or not dtype:
        return False
    formal = operator.schema.inputs[1 if operator.key == "Where" else 0]
    name = f"tensor({dtypes.NAMES[dtype]})"
    if name not in formal.types:
        return False
    if any(name in kernel.type_constraints.get(formal.type_str, [name]) for kernel in kernels_of(operator)):
        return True
    return dtype == dtypes.FLOAT16 and has_kernel(operator, dtypes.FLOAT)  # it inserts Casts by itself
