"""Running a model file in onnxruntime, with its optimizer off and the weights left where they are."""

import threading
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper

from graphlathe.analysis import runtime
from graphlathe.analysis.purity import RANDOM_OPS
from graphlathe.formats.skeleton import Skeleton, nodes_in
from graphlathe.ir import dtypes

Feed = dict[str, Any]

_LOOP_SECONDS = 60
_HANDED_OVER = dtypes.NATIVE | {0, dtypes.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}


def shapes_of(feed: Feed) -> dict[str, list[int]]:
    return {name: list(np.shape(array)) for name, array in feed.items()}


class RunFailed(Exception):
    """onnxruntime could not load or run a model."""

    def __init__(self, error: Exception) -> None:
        super().__init__(" ".join(str(error).rpartition("Status Message:")[2].split())[:600])


class Runnable:
    """A model as onnxruntime will be given it."""

    def __init__(self, skeleton: Skeleton, custom_op_library: Path | None = None) -> None:
        self.folder = skeleton.point_at_files()
        self.proto, self.library = skeleton.proto, custom_op_library
        nodes = list(nodes_in(self.proto))
        self.noise_sources = {node.output[0] for node in nodes if _draws_noise(node)}
        self.is_random = any(node.op_type in RANDOM_OPS or node.op_type == "Dropout" for node in nodes)
        """If so, a run depends on the runs before it, also where the model has its own seeds."""
        self.has_loop = any(node.op_type == "Loop" for node in nodes)

    def copy(self) -> ModelProto:
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def open(
        self, *, seed_by_name: bool = True, extra: Sequence[str] = (), proto: ModelProto | None = None
    ) -> "Session":
        """A fresh session, which also returns the `extra` values. Random ops start over from fixed seeds."""
        proto = proto or self.copy()
        for node in filter(_draws_noise, nodes_in(proto)) if self.noise_sources else ():
            seed = zlib.crc32(node.output[0].encode()) % 2**20 if seed_by_name else 1
            node.attribute.append(helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed)))
        outputs = {output.name for output in proto.graph.output}
        for name in dict.fromkeys(extra):
            if name not in outputs:
                proto.graph.output.add(name=name)
        renamed = _exchange_as_float(proto)
        options = runtime.plain_options()
        # The default order transposes every weight before it uses the first.
        options.execution_order, options.enable_mem_pattern = onnxruntime.ExecutionOrder.PRIORITY_BASED, False
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(self.folder))
        try:
            if self.library:
                options.register_custom_ops_library(str(self.library))
            return Session(runtime.open_session(proto.SerializeToString(), options), renamed, self.has_loop)
        except Exception as error:  # onnxruntime's errors share no other base class
            raise RunFailed(error) from None

    def load_complaint(self) -> str | None:
        try:
            self.open()
        except RunFailed as error:
            return f"does not load: {error}"
        return None


class Session:
    def __init__(self, session: Any, renamed: dict[str, str], may_never_end: bool) -> None:
        self._session, self._renamed, self._may_never_end = session, renamed, may_never_end
        original_names = {new: old for old, new in renamed.items()}
        self._inputs = {entry.name for entry in (*session.get_inputs(), *session.get_overridable_initializers())}
        self._outputs = [original_names.get(output.name, output.name) for output in session.get_outputs()]

    def run(self, values: Feed) -> dict[str, Any]:
        """Of the values, the model takes those that it has inputs for."""
        feed = {name: value for key, value in values.items() if (name := self._renamed.get(key, key)) in self._inputs}
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        alarm = threading.Timer(_LOOP_SECONDS, setattr, (options, "terminate", True))
        if self._may_never_end:
            alarm.start()
        try:
            results = self._session.run(None, feed, options)
        except Exception as error:
            raise RunFailed(error) from None
        finally:
            alarm.cancel()
        return dict(zip(self._outputs, results, strict=True))


def _draws_noise(node: NodeProto) -> bool:
    is_random = node.op_type in RANDOM_OPS or (node.op_type == "Dropout" and len(node.input) > 2)
    return is_random and node.domain in ("", "ai.onnx") and all(a.name != "seed" for a in node.attribute)


def _exchange_as_float(proto: ModelProto) -> dict[str, str]:
    """Wrap inputs and outputs of types that Python cannot exchange with onnxruntime, such as bfloat16, in Casts."""
    graph, renamed = proto.graph, {}
    weights = {tensor.name for tensor in graph.initializer}
    for is_input, infos in ((True, graph.input), (False, graph.output)):
        for info in infos:
            tensor = info.type.tensor_type
            if tensor.elem_type in _HANDED_OVER or (is_input and info.name in weights):
                continue
            inner, outer = info.name, f"{info.name} as float"
            if inner not in renamed:
                ends = ([outer], [inner]) if is_input else ([inner], [outer])
                graph.node.append(helper.make_node("Cast", *ends, to=tensor.elem_type if is_input else dtypes.FLOAT))
            info.name, tensor.elem_type, renamed[inner] = outer, dtypes.FLOAT, outer
    return renamed
