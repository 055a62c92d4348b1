"""Holding a node against its schema, which also gives most output types."""

from functools import cache, lru_cache
from typing import Any

from onnx import AttributeProto, defs

from graphlathe.ir import Graph, Node, Operator, Tensor, dtypes

_OMITTED = -1
_SINGLE = defs.OpSchema.FormalParameterOption.Single
_SCALAR_TYPES = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    Tensor: AttributeProto.TENSOR,
    Graph: AttributeProto.GRAPH,
}
_LIST_TYPES = {int: AttributeProto.INTS, float: AttributeProto.FLOATS, str: AttributeProto.STRINGS}


class Contradiction(Exception):
    """The node cannot run, whatever its inputs hold."""


def output_dtypes(node: Node) -> tuple[int, ...]:
    """The dtype of each output, or 0 where the input types do not decide it."""
    inputs = tuple([value.dtype if value else _OMITTED for value in node.operands])
    return solve_types(node.operator, inputs, len(node.outputs))


@lru_cache(maxsize=1 << 16)
def solve_types(operator: Operator, inputs: tuple[int, ...], output_count: int) -> tuple[int, ...]:
    schema = operator.schema
    assert schema is not None
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise Contradiction(f"it cannot have {len(inputs)} inputs")
    if not schema.min_output <= output_count <= schema.max_output:
        raise Contradiction(f"it cannot have {output_count} outputs")
    formal_inputs, formal_outputs = schema.inputs, schema.outputs
    bound: dict[str, int] = {}
    for index, dtype in enumerate(inputs):
        formal = formal_inputs[min(index, len(formal_inputs) - 1)]
        if (
            dtype == _OMITTED
            and formal.option != defs.OpSchema.FormalParameterOption.Optional
            and formal.is_homogeneous
        ):
            raise Contradiction(f"its input {formal.name} is missing")
        if dtype <= 0:
            continue
        if f"tensor({dtypes.NAMES[dtype]})" not in formal.types:
            raise Contradiction(f"its input {formal.name} cannot be {dtypes.NAMES[dtype]}")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype:
            raise Contradiction(f"it mixes {dtypes.NAMES[bound[formal.type_str]]} and {dtypes.NAMES[dtype]} inputs")

    def dtype_of(formal: defs.OpSchema.FormalParameter) -> int:
        if len(formal.types) == 1 and (only := next(iter(formal.types))).startswith("tensor("):
            return dtypes.NUMBERS[only[len("tensor(") : -1]]
        return bound.get(formal.type_str, 0) if formal.is_homogeneous else 0

    return tuple(dtype_of(formal_outputs[min(index, len(formal_outputs) - 1)]) for index in range(output_count))


def check_signature(node: Node) -> None:
    output_dtypes(node)
    attributes, outputs = _required(node.operator)
    for name in attributes:
        if name not in node.attrs:
            raise Contradiction(f"its attribute {name} is missing")
    for index, name in outputs:
        if not node.outputs[index]:
            raise Contradiction(f"its output {name} is missing")
    for name, value in node.attrs.items():
        expected = node.operator.attribute_types.get(name)
        if expected is not None and expected != _attribute_type(value):
            raise Contradiction(f"its attribute {name} must be {AttributeProto.AttributeType.Name(expected).lower()}")
    if node.op == "Cast" and not dtypes.NAMES.get(node.attrs["to"], "").removeprefix("undefined"):
        raise Contradiction(f"there is no type {node.attrs['to']}")


@cache
def _required(operator: Operator) -> tuple[list[str], list[tuple[int, str]]]:
    assert operator.schema is not None
    return (
        [name for name, spec in operator.schema.attributes.items() if spec.required],
        [(index, formal.name) for index, formal in enumerate(operator.schema.outputs) if formal.option == _SINGLE],
    )


def _attribute_type(value: Any) -> int:
    if isinstance(value, AttributeProto):
        return value.type
    if isinstance(value, tuple):
        return _LIST_TYPES[type(value[0]) if value else int]
    return _SCALAR_TYPES.get(type(value), AttributeProto.GRAPHS)
