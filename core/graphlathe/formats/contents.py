"""What a model's file names, found without reading its weights. A file that is no model names nothing."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from onnx import ModelProto, TensorProto

from graphlathe.errors import GraphlatheError
from graphlathe.formats.archives import is_bundle, unpack
from graphlathe.formats.data_files import data_entry
from graphlathe.formats.skeleton import graphs_in, nodes_in, scan, tensors_in
from graphlathe.formats.source import as_onnx_file
from graphlathe.ir import Scratch
from graphlathe.limits import LOCAL_LIMITS


def data_files(model: Path) -> list[Path]:
    """The external data beside a model, whether or not it is whole. A zip or a tar has its data inside."""
    if not (model.is_file() and os.access(model, os.R_OK)) or is_bundle(model):
        return []
    external = (tensor for tensor, _ in tensors_in(_proto(model)) if tensor.data_location == TensorProto.EXTERNAL)
    locations = {os.fsdecode(e.value) for tensor in external for e in tensor.external_data if e.key == "location"}
    paths = (data_entry(model.parent, location) for location in sorted(locations))
    return list(filter(os.path.lexists, paths))


def inner_names(model: Path) -> set[str]:
    """The names of the values at any depth, and of the functions."""
    proto = _proto(model)
    names = {name for node in nodes_in(proto) for name in node.output}
    for graph in graphs_in(proto):
        names.update(value.name for value in graph.input)
        names.update(tensor.name for tensor in (*graph.initializer, *(s.values for s in graph.sparse_initializer)))
    return names.union(*([function.name, *function.input] for function in proto.functions))


def _proto(model: Path) -> ModelProto:
    with tempfile.TemporaryDirectory(prefix="graphlathe-") as name, suppress(GraphlatheError):
        scratch = Scratch(Path(name))
        return scan(as_onnx_file(unpack(model, scratch, LOCAL_LIMITS)[0], scratch)).proto
    return ModelProto()
