"""The checks that need no run: a valid file with the original's interface."""

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, checker

from graphlathe import runtime
from graphlathe.contract import Contract
from graphlathe.formats.skeleton import refer, tensors_in
from graphlathe.ir import Model
from graphlathe.ir.declarations import declared_shape
from graphlathe.validation.runnable import Runnable


def checker_complaint(model: Runnable, full_check: bool) -> str | None:
    proto = model.copy()
    for tensor, _ in tensors_in(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            refer(tensor, location="#")  # the checker's mark for data that is not to be looked up
    try:  # in the child process, since onnx's inference can crash too
        runtime.call(checker.check_model, proto.SerializeToString(), full_check)
    except runtime.RunFailed as error:
        return str(error)[:400]
    return None


def interface_complaint(expected: Model, result: ModelProto, contract: Contract) -> str | None:
    inputs = [value.declared or ValueInfoProto() for value in expected.graph.inputs]
    outputs = [endpoint.info for endpoint in expected.graph.outputs]
    for side, before, after in (("input", inputs, _inputs(result)), ("output", outputs, list(result.graph.output))):
        wanted = [_as_promised(info, contract) for info in before]
        if (names := [info.name for info in wanted]) != [info.name for info in after]:
            return f"its {side}s are {[info.name for info in after]} instead of {names}"
        for old, want, got in zip(before, wanted, after, strict=True):
            is_fixed = contract.frees_dims and _outline(want) == _outline(got)
            is_corrected = side == "output" and old.name in contract.corrected and _outline(want)[0] == _outline(got)[0]
            if want.type != got.type and not (is_fixed or is_corrected):
                return f"the type of its {side} {old.name!r} changed"
    return None


def _as_promised(declared: ValueInfoProto, contract: Contract) -> ValueInfoProto:
    info = ValueInfoProto(name=declared.name, type=declared.type)
    for adapter in contract.adapters:
        adapter.declared(info)
    return info


def _inputs(model: ModelProto) -> list[ValueInfoProto]:
    graph: GraphProto = model.graph
    weights = {tensor.name for tensor in graph.initializer} if model.ir_version < 4 else set()
    return [info for info in graph.input if info.name not in weights]


def _outline(info: ValueInfoProto) -> tuple[int, int]:
    return info.type.tensor_type.elem_type, len(declared_shape(info.type) or ())
