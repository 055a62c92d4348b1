"""onnx's own inference, one node at a time, for the ops that have no rule here."""

from onnx import NodeProto, TensorProto, TypeProto, helper, shape_inference

from graphlathe.ir import Node, Tensor
from graphlathe.ir.attributes import store_attribute
from graphlathe.ir.declarations import declared_shape, store_type
from graphlathe.ir.dim import Poly
from graphlathe.ir.tensor import SMALL_BYTES
from graphlathe.ops import Guess
from graphlathe.ops.signature import Contradiction, output_dtypes
from graphlathe.ops.traits import UNRELIABLE_SIZES

Typed = tuple[int, Guess, TypeProto | None]
"""A dtype, a shape, and the type of what is no tensor."""
UNTYPED: Typed = (0, None, None)


def infer_with_onnx(node: Node) -> list[Typed]:
    operator = node.operator
    assert operator.schema is not None
    if not operator.is_standard:
        return [(dtype, None, None) for dtype in output_dtypes(node)]
    if not all(value.dtype or value.container for value in node.inputs if value):
        return [UNTYPED] * len(node.outputs)
    proto = NodeProto(op_type=operator.op_type, domain=operator.domain)
    proto.input.extend(f"in{index}" if value else "" for index, value in enumerate(node.inputs))
    proto.output.extend(f"out{index}" if value else "" for index, value in enumerate(node.outputs))
    for name, attribute in node.attrs.items():
        if isinstance(attribute, Tensor):
            attribute = helper.make_attribute(name, _tensor_proto(attribute))
        store_attribute(proto.attribute.add(), name, attribute)
    tokens: dict[Poly, str] = {}
    types, data = {}, {}
    for name, value in zip(proto.input, node.inputs, strict=True):
        if value:
            types[name] = TypeProto()
            store_type(types[name], value, lambda dim: tokens.setdefault(dim, f"d{len(tokens)}"))
            if value.const and value.const.nbytes < SMALL_BYTES:
                data[name] = _tensor_proto(value.const)
    try:
        inferred = shape_inference.infer_node_outputs(operator.schema, proto, types, data)
    except Exception as error:  # the C++ side raises several unrelated types
        raise Contradiction(" ".join(str(error).split())) from None
    symbols = {token: dim for dim, token in tokens.items()}

    def typed(inferred: TypeProto | None) -> Typed:
        if inferred is None or not inferred.WhichOneof("value"):
            return UNTYPED
        if not inferred.HasField("tensor_type"):
            return 0, None, without_shapes(inferred)
        declared = declared_shape(inferred)
        if declared is None:
            return inferred.tensor_type.elem_type, None, None
        if node.op in UNRELIABLE_SIZES:
            declared = [None] * len(declared)
        return (
            inferred.tensor_type.elem_type,
            tuple(symbols.get(d) if isinstance(d, str) else d for d in declared),
            None,
        )

    return [typed(inferred.get(name)) for name in proto.output]


def without_shapes(container: TypeProto) -> TypeProto:
    """The elements of a sequence differ in shape more often than its type admits."""
    result = inner = TypeProto()
    result.CopyFrom(container)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, str(kind)).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return result


def _tensor_proto(tensor: Tensor) -> TensorProto:
    proto = TensorProto(data_type=tensor.dtype, dims=tensor.shape)
    if isinstance(tensor.data, list):
        proto.string_data.extend(tensor.data)
    else:
        proto.raw_data = bytes(tensor.raw())
    return proto
