"""Keeping a model's inputs, outputs and pinned names in step with inference."""

from collections import Counter
from collections.abc import Iterator

from onnx import TensorShapeProto, ValueInfoProto

from graphlathe.analysis.infer import Inference, assign
from graphlathe.analysis.items import invent_items
from graphlathe.errors import InvalidModel, unknown_name
from graphlathe.ir import Endpoint, Graph, Model, Tensor, Value
from graphlathe.ir.declarations import contradicts, declared_dim, declared_shape, store_type
from graphlathe.ir.dim import unknown


def freeze_initializers(model: Model) -> None:
    graph = model.graph
    for value in graph.inputs:
        if isinstance(value.stored, Tensor):
            value.hold(value.stored)
            value.declared = None
    graph.inputs = [value for value in graph.inputs if value.stored is None]


def keep_names(model: Model, names: list[str]) -> bool:
    """Pin the values that the caller names, and those that other parts of the file refer to by name.

    Returns whether some weights turned out to be trained, and so not constant.
    """
    functions = {name for _, name, _ in model.functions}
    wanted = {*names, *_names_in_annotations(model)}
    if not wanted:
        return False
    known = set(functions)
    for graph in model.graphs():
        captures = set(graph.captures)
        for value in graph.values():
            known.add(value.name)
            if value.name in wanted and value not in captures:
                graph.kept.append(Endpoint(value, ValueInfoProto(name=value.name)))
    for name in names:
        if name not in known:
            raise unknown_name("value or function to keep", name, known)
    trained = {binding.key for training in model.source.training_info for binding in training.update_binding}
    for value in model.graph.initializers:
        if value.name in trained:
            value.const = value.items = None
    return bool(trained)


def _names_in_annotations(model: Model) -> Iterator[str]:
    for training in model.source.training_info:
        yield from (binding.key for binding in (*training.initialization_binding, *training.update_binding))
        yield from (name for node in training.algorithm.node for name in node.input)
    for graph in model.graphs():
        for note in getattr(graph.source, "quantization_annotation", ()):
            yield from (note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names))
        for node in graph.nodes if model.source.configuration else ():
            if node.source and node.source.device_configurations:
                yield from (value.name for value in (*node.inputs, *node.outputs) if value)


def redirect_output(graph: Graph, endpoint: Endpoint, value: Value) -> ValueInfoProto:
    """Let an output's name stand for a value that is computed from its old one. Returns its declaration, to change."""
    if (old := endpoint.value).name == endpoint.name and old.producer:
        old.name, old.declared = f"{old.name}_raw", None
    for same in (endpoint, *(kept for kept in graph.kept if kept.name == endpoint.name)):
        same.set_inputs([value])
    info = ValueInfoProto()
    info.CopyFrom(endpoint.info)
    endpoint.info = info
    return info


def declared_dims(value: Value) -> list[TensorShapeProto.Dimension]:
    return list(value.declared.type.tensor_type.shape.dim) if value.declared else []


def fix_output_shapes(model: Model) -> None:
    """Declare the output dims that fixed inputs have made concrete."""
    for endpoint in model.graph.outputs:
        dims, shape = endpoint.info.type.tensor_type.shape.dim, endpoint.value.shape
        for dim, size in zip(dims, shape, strict=True) if shape and len(shape) == len(dims) else ():
            if isinstance(size, int):
                dim.dim_value = size


def correct_output_shapes(model: Model) -> list[str]:
    """Mend the declared shapes that inference contradicts, and return those outputs' names.

    A body can hide such a mistake from onnx's checker, which finds it once the body is inlined.
    """
    corrected = []
    for endpoint in model.graph.outputs:
        declared, shape = declared_shape(endpoint.info.type), endpoint.value.shape
        if declared is None or shape is None or not contradicts(declared, shape):
            continue
        corrected.append(endpoint.name)
        if len(declared) != len(shape):
            endpoint.info.type.tensor_type.ClearField("shape")
            store_type(endpoint.info.type, endpoint.value)
        for dim, size in zip(endpoint.info.type.tensor_type.shape.dim, shape, strict=True):
            if isinstance(size, int) and isinstance(declared_dim(dim), int):
                dim.dim_value = size
    return corrected


def bind_inputs(model: Model, inference: Inference, trust_dim_names: bool) -> None:
    """Give the graph's inputs their declared types: the root of all that inference knows."""
    for value in model.graph.inputs if trust_dim_names else ():
        for name in map(declared_dim, declared_dims(value)):
            if isinstance(name, str) and name not in inference.named_dims:
                inference.named_dims[name] = unknown(name)
    for value in model.graph.inputs:
        assign(value, inference.declared(value))
        if not (value.dtype or value.container):
            raise InvalidModel(f"input {value.name!r} has no type")
        invent_items(value)


def repeated_dim_names(model: Model) -> list[str]:
    counts = Counter(declared_dim(dim) for value in model.graph.inputs for dim in declared_dims(value))
    return [name for name, count in counts.items() if isinstance(name, str) and count > 1]
