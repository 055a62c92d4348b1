"""Two ways that serve any op: computing in a wider type, and the function by which ONNX defines the op."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto

from graphlathe.formats.reader import read_function
from graphlathe.ir import Node, Tensor, Value, dtypes, find_operator
from graphlathe.ir.attributes import store_attribute
from graphlathe.ir.clone import clone_graph
from graphlathe.ir.declarations import store_type
from graphlathe.legalize.decomposer import Decomposer
from graphlathe.ops.signature import Contradiction, solve_types
from graphlathe.ops.traits import COMPARISON, MOVEMENT, QUANTIZER
from graphlathe.rewrite.rule import Mismatch, require
from graphlathe.rewrite.splicing import inline

_WIDE_TYPES = (dtypes.INT32, dtypes.INT64, dtypes.FLOAT, dtypes.DOUBLE)
_PICKING = {
    "Abs",
    "ArgMax",
    "ArgMin",
    "Clip",
    "Max",
    "MaxPool",
    "Min",
    "NonZero",
    "ReduceMax",
    "ReduceMin",
    "Relu",
    "TopK",
    "Where",
}
"""They compute no new number, so integers may go through floats."""
_BOUND_TO_BITS = ("Bit", "Cast", "Dequantize", "QLinear")


def in_wider_type(node: Node, build: Decomposer) -> Sequence[Value] | None:
    op, schema = node.op, node.operator.schema
    if not (schema and node.inputs and node.operator.is_standard) or node.bodies or op in build.context.target.avoided:
        return None
    if op in QUANTIZER or op.startswith(_BOUND_TO_BITS) or not find_operator("", op, build.opset).is_standard:
        return None
    first = 1 if op == "Where" else 0
    narrow, formals = node.inputs[first].dtype, schema.inputs
    is_data = [formals[min(i, len(formals) - 1)].type_str == formals[first].type_str for i in range(len(node.inputs))]
    # float64 would only hide what a runtime does wrongly in float32, and be far slower.
    for wide in _WIDE_TYPES[:-1] if build.context.target.illegal(node) else _WIDE_TYPES:
        is_kindred = (wide in dtypes.INTEGERS) == (narrow in dtypes.INTEGERS or narrow == dtypes.BOOL)
        if (
            wide != narrow
            and dtypes.holds_every(narrow, wide)
            and (is_kindred or op in _PICKING | MOVEMENT | COMPARISON)
        ):
            pairs = list(zip(node.inputs, is_data, strict=True))
            with suppress(Mismatch, Contradiction):
                solve_types(
                    node.operator, tuple((wide if d else v.dtype) if v else -1 for v, d in pairs), len(node.outputs)
                )
                results = build.remake(node, *(build.op("Cast", v, to=wide) if v and d else v for v, d in pairs))
                require(len(results) == len(node.outputs), "its decomposition lacks an output")
                return [
                    build.op("Cast", new, to=old.dtype) if old and new.dtype != old.dtype else new
                    for old, new in zip(node.outputs, results, strict=True)
                ]
    return None


def by_function_body(node: Node, build: Decomposer) -> Sequence[Value] | None:
    proto = _function_of(node, build.opset) if node.operator.is_standard and not node.bodies else None
    if proto is None or not proto.node:
        return None
    proto.output[:] = [name for name, value in zip(proto.output, node.outputs, strict=False) if value]
    body = clone_graph(read_function(proto, build.context.scratch.folder), node.operator.defaults | node.attrs)
    for value in body.values():
        value.name = ""
    for inner in body.nodes:
        inner.name, inner.source = "", None
    results = iter(inline(body, node.inputs, (), build))
    return [next(results) if value else value for value in node.outputs]


def _function_of(node: Node, opset: int) -> FunctionProto | None:
    schema: Any = node.operator.schema
    if schema is None:
        return None
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    if not versions:
        return None
    version = min(versions, key=lambda version: abs(version - opset))
    if schema.has_function:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    call = NodeProto(
        op_type=node.op,
        input=[f"in{index}" if value else "" for index, value in enumerate(node.inputs)],
        output=[f"out{index}" if value else "" for index, value in enumerate(node.outputs)],
    )
    for name, value in (node.operator.defaults | node.attrs).items():
        if not isinstance(value, Tensor):
            store_attribute(call.attribute.add(), name, value)
    types = [TypeProto() for _ in node.inputs]
    for kind, value in zip(types, node.inputs, strict=True):
        if value.dtype or value.container:
            store_type(kind, value)
    made = schema.get_context_dependent_function_with_opset_version(
        version, call.SerializeToString(), [kind.SerializeToString() for kind in types]
    )
    return FunctionProto.FromString(made)
