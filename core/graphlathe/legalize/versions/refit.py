"""Moving a node to another version of its op, by what the two schemas say."""

from typing import Any

import numpy as np
from onnx import AttributeProto, TypeProto

from graphlathe.ir import Node, Operator, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, rank_of, type_of
from graphlathe.ops.signature import Contradiction, check_signature, output_dtypes
from graphlathe.rewrite.rule import Mismatch, require

_INPUT_NAMES = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}
"""Where an attribute was renamed as it became an input."""
_HARMLESS = {"round_mode", "saturate", "seed", "sorted"}
"""Without one of these, an older version still gives a result that the newer allows, for the types that it has."""
_NEGATIVE_AXES = 11


def refit(node: Node, new: Operator, build: Decomposer) -> None:
    """Changes the node in place, or raises `Mismatch` and leaves it as it was."""
    old, inputs, attrs = node.operator, list(node.operands), dict(node.attrs)
    if old.since != new.since:
        attrs = {name: value for name, value in old.defaults.items() if new.defaults.get(name, value) != value} | attrs
        _inputs_to_attributes(node, new, inputs, attrs)
        _attributes_to_inputs(node, new, inputs, attrs, build)
    if build.opset < _NEGATIVE_AXES:
        _count_axes_from_the_front(node, attrs)
    while inputs and not inputs[-1] and not node.bodies:
        inputs.pop()
    trial = Node(new, (), attrs)
    trial.inputs, trial.outputs = inputs, node.outputs
    try:
        check_signature(trial)
    except Contradiction as cause:
        raise Mismatch(str(cause)) from None
    _check_types(trial)
    node.op, node.operator, node.attrs = node.op if node.is_broken else new.key, new, attrs
    build.set_inputs(node, [*inputs, *node.captured])


def _inputs_to_attributes(node: Node, new: Operator, inputs: list[Value], attrs: dict[str, Any]) -> None:
    for name, kind in new.attribute_types.items():
        index = node.operator.input_index.get(_INPUT_NAMES.get((new.op_type, name), name), len(inputs))
        if name not in node.operator.attribute_types and index < len(inputs) and inputs[index]:
            array = require(inputs[index].const, f"its {name} is computed, and would have to be an attribute").array()
            inputs[index], numbers = ABSENT, array.reshape(-1).tolist()
            if kind == AttributeProto.FLOAT:
                require(float(np.float32(numbers[0])) == numbers[0], f"its {name} needs more digits than float32 has")
                attrs[name] = float(numbers[0])
            elif numbers:
                attrs[name] = numbers[0] if kind == AttributeProto.INT else tuple(numbers)


def _attributes_to_inputs(
    node: Node, new: Operator, inputs: list[Value], attrs: dict[str, Any], build: Decomposer
) -> None:
    for name in [name for name in attrs if name not in new.attribute_types]:
        value = attrs.pop(name)
        if (index := new.input_index.get(_INPUT_NAMES.get((new.op_type, name), name))) is not None:
            assert new.schema is not None
            is_data = new.schema.inputs[index].type_str == new.schema.inputs[0].type_str
            array = np.array([value] if name == "k" else value)
            dtype = (
                type_of(inputs[0])
                if is_data
                else dtypes.FLOAT
                if array.dtype.kind == "f" and array.size
                else dtypes.INT64
            )
            inputs += [ABSENT] * (index + 1 - len(inputs))
            with np.errstate(over="ignore", under="ignore"):
                inputs[index] = build.const(array.astype(dtypes.to_numpy(dtype)))
        else:
            is_plain = value == node.operator.defaults.get(name) or (name == "dilations" and set(value) <= {1})
            require(is_plain or name in _HARMLESS, f"that opset has no {name}={value} for it")


def _count_axes_from_the_front(node: Node, attrs: dict[str, Any]) -> None:
    data = node.output if node.operator.op_type in ("OneHot", "Unsqueeze") else node.input(0)
    if attrs.get("axis", 0) < 0:
        attrs["axis"] += rank_of(data)
    if min(attrs.get("axes") or [0]) < 0:
        attrs["axes"] = tuple(axis % rank_of(data) for axis in attrs["axes"])


def _check_types(node: Node) -> None:
    """What the signature leaves open: sequences, and outputs whose type an attribute sets."""
    schema = node.operator.schema
    assert schema is not None
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for index, value in enumerate(values):
            name = _type_name(value.container) if value.container else f"tensor({dtypes.NAMES[value.dtype]})"
            is_allowed = "undefined" in name or name in formals[min(index, len(formals) - 1)].types
            require(is_allowed or _is_unread(value), f"that opset has it for no {name}")
    for value, dtype in zip(node.outputs, output_dtypes(node), strict=True):
        require(_is_unread(value) or not dtype or value.dtype in (0, dtype), "an output would get another type")


def _is_unread(value: Value) -> bool:
    """A value that a decomposition has just made has no name, and no readers yet."""
    return bool(value.name) and not value.users


def _type_name(kind: TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"seq({_type_name(kind.sequence_type.elem_type)})"
    if kind.HasField("optional_type"):
        return f"optional({_type_name(kind.optional_type.elem_type)})"
    return f"tensor({dtypes.NAMES.get(kind.tensor_type.elem_type, 'undefined')})"
