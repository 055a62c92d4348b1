"""Giving inputs and outputs other types, with no Cast that a neighbour could do without."""

from collections.abc import Mapping

import numpy as np
from onnx import ValueInfoProto

from graphlathe.errors import CannotConvert, InvalidOption, unknown_name
from graphlathe.ir import Graph, Node, Value, dtypes, order
from graphlathe.matching.selection import wildcard
from graphlathe.ops.traits import COMPARISON, MOVEMENT, SELECTS, SHAPE_ONLY
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.transforms.io_types.ranges import range_of

CHANGE_TYPES = "change_io_types"
"""Asked for by an option, so it is not in the catalogue."""
_SPELLINGS = {
    "bf16": "bfloat16",
    "float32": "float",
    "float64": "double",
    "fp16": "float16",
    "fp32": "float",
    "half": "float16",
}
_TYPES = {dtypes.NAMES[dtype]: dtype for dtype in (*dtypes.NATIVE, dtypes.BFLOAT16)}
_LONGEST_WALK = 16
_BFLOAT16_OPSET = 13


def new_types(graph: Graph, wishes: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """The old and the new type of each input and output that changes. A later entry wins over an earlier one.

    A wildcard passes over floats if it asks for an integer, and the other way round.
    """
    infos = [*(value.declared for value in graph.inputs if value.declared), *(end.info for end in graph.outputs)]
    own, found = {info.name: info.type.tensor_type.elem_type for info in infos if wishes}, dict[str, tuple[int, int]]()
    for pattern, spelled in wishes.items():
        if (dtype := _TYPES.get(_SPELLINGS.get(spelled.lower(), spelled.lower()))) is None:
            raise unknown_name("type in io_types", spelled, {*_TYPES, *_SPELLINGS})
        names = [pattern] if pattern in own else list(filter(wildcard(pattern).fullmatch, own))
        if not names:
            raise unknown_name("input or output in io_types", pattern, own)
        if pattern in own and own[pattern] not in _TYPES.values():
            raise InvalidOption(f"io_types: {pattern!r} is no tensor of numbers")
        found |= {name: (own[name], dtype) for name in names if name == pattern or _kind(own[name]) == _kind(dtype)}
    return {name: (old, new) for name, (old, new) in found.items() if old != new}


def holds_old_integers(old: int, new: int) -> bool:
    """Whether an input of integers gets a wider type. It is taken to hold the same numbers as before."""
    return old in dtypes.INTEGERS and dtypes.holds_every(old, new)


def _check_outputs_fit(graph: Graph, types: Mapping[str, tuple[int, int]]) -> None:
    """Validation sees a few classes or places, but the graph may show that there are more than the new type holds."""
    for endpoint in graph.outputs:
        old, new = types.get(endpoint.name, (0, 0))
        for number in (old in dtypes.INTEGERS and range_of(endpoint.value)) or ():
            if not dtypes.holds_up_to(new, number):
                raise CannotConvert(
                    f"io_types: the output {endpoint.name!r} can reach {number}, which {dtypes.NAMES[new]} cannot hold"
                )


def _kind(dtype: int) -> str:
    is_float = dtype in (*dtypes.FLOATS, dtypes.BFLOAT16)
    return "float" if is_float else "integer" if dtype in dtypes.INTEGERS else dtypes.NAMES.get(dtype, "")


def change_types(graph: Graph, context: Context, types: Mapping[str, tuple[int, int]]) -> None:
    _check_outputs_fit(graph, types)
    build = Builder(graph, context)
    if graph.opset < _BFLOAT16_OPSET and any(new == dtypes.BFLOAT16 for _, new in types.values()):
        raise CannotConvert(f"io_types: opset {graph.opset} has no bfloat16; add opset={_BFLOAT16_OPSET}")
    for index, old in enumerate(graph.inputs):
        if old.name in types:
            if old.stored is not None:
                raise InvalidOption(f"io_types: {old.name!r} has a default; add freeze_initializers, or leave it out")
            graph.inputs[index] = new = Value(old.name)
            new.dtype, new.shape, new.declared = (
                types[old.name][1],
                old.shape,
                _retyped(old.declared, types[old.name][1]),
            )
            old.name, old.declared = "", None
            _widen(old, new, build)
    inputs = {value.name: value for value in graph.inputs}  # an output of the same name is that input
    for endpoint in graph.outputs:
        if endpoint.name in types:
            dtype, build.position = types[endpoint.name][1], len(graph.nodes)
            endpoint.info, source = _retyped(endpoint.info, dtype), endpoint.value
            build.release([source])
            endpoint.set_inputs([inputs.get(endpoint.name) or _cast(source, dtype, build)])
    build.sweep()
    order.sort(graph)
    context.inference.graph(graph)
    context.count(CHANGE_TYPES, times=len(types))


def _retyped(declared: ValueInfoProto | None, dtype: int) -> ValueInfoProto:
    info = ValueInfoProto()
    info.MergeFrom(declared or info)
    info.type.tensor_type.elem_type = dtype
    return info


def _cast(x: Value, dtype: int, build: Builder) -> Value:
    while (inner := x.made_by("Cast")) and x.dtype != dtype and dtypes.holds_every(inner.inputs[0].dtype, x.dtype):
        x = inner.inputs[0]
    return x if x.dtype == dtype else build.op("Cast", x, to=dtype)


def _widen(wide: Value, narrow: Value, build: Builder) -> None:
    """Let each reader of a value read another that holds the same numbers, through a Cast only if it must."""
    is_lossless = dtypes.holds_every(narrow.dtype, wide.dtype) or holds_old_integers(wide.dtype, narrow.dtype)
    for reader in list(wide.users):
        build.position = reader.position
        if reader.op in SHAPE_ONLY or (is_lossless and _takes_as_it_is(reader, wide, narrow.dtype, build)):
            operands = [
                narrow if value is wide else _narrowed(reader, value, narrow.dtype, build) for value in reader.inputs
            ]
            build.set_inputs(reader, operands)
            if reader.op == "Cast" and reader.output.dtype == narrow.dtype:
                build.replace(reader.output, narrow)
        elif is_lossless and _passes_it_on(reader, wide, narrow.dtype, build):
            for old, new in zip(reader.outputs, build.remake(reader, narrow), strict=True):
                _widen(old, new, build)
    if wide.users:
        wide.replace_with(build.op("Cast", narrow, to=wide.dtype))
    build.release([wide])


def _narrowed(reader: Node, value: Value, dtype: int, build: Builder) -> Value:
    return build.const(value.tensor.array().astype(dtypes.to_numpy(dtype))) if reader.op in COMPARISON else value


def _takes_as_it_is(reader: Node, value: Value, dtype: int, build: Builder) -> bool:
    if reader.op in COMPARISON and dtype in dtypes.NATIVE and build.can(reader.op, dtype):
        others = [other.const for other in reader.inputs if other is not value]
        with np.errstate(all="ignore"):
            return all(t and np.array_equal(t.array().astype(dtypes.to_numpy(dtype)), t.array()) for t in others)
    if reader.op == "Cast" and dtype in dtypes.FLOATS and value.dtype in dtypes.INTEGERS:
        to = reader.attr("to")  # an integer wraps around in a narrower one, and a float does not
        return to in dtypes.FLOATS or dtypes.holds_every(value.dtype, to)
    is_index = reader.op in ("Gather", "GatherElements") and dtype == dtypes.INT32 and reader.inputs[0] is not value
    return is_index or reader.op in ("Cast", *SHAPE_ONLY)


def _passes_it_on(reader: Node, value: Value, dtype: int, build: Builder, reach: int = _LONGEST_WALK) -> bool:
    """Whether it only moves the elements, to readers that all need no Cast either."""
    is_move = reader.op in MOVEMENT and reader.op in SELECTS and value not in reader.inputs[1:]
    return (is_move and reach > 0 and build.can(reader.op, dtype)) and all(
        _takes_as_it_is(user, result, dtype, build) or _passes_it_on(user, result, dtype, build, reach - 1)
        for result in reader.outputs
        for user in result.users
    )
