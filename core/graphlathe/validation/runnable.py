"""A model file as validation gives it to onnxruntime."""

import copy
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from graphlathe.formats.skeleton import Skeleton, nodes_in
from graphlathe.ir import dtypes
from graphlathe.ops.traits import RANDOM
from graphlathe.runtime import Feed, RunFailed, Session, Settings

_LOOP_SECONDS = 60
_MOST_COPIED_BYTES = 1 << 26
"""Copying the weights of a larger model into onnxruntime's own layout takes longer than all runs."""
_LARGEST_MESSAGE = 2**31 - 1
_HANDED_OVER = dtypes.NATIVE | {0, dtypes.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}


def shapes_of(feed: Feed) -> dict[str, list[int]]:
    return {name: list(np.shape(array)) for name, array in feed.items()}


class Runnable:
    def __init__(self, skeleton: Skeleton, custom_op_library: Path | None = None) -> None:
        self.path, folder = skeleton.path, skeleton.point_at_files()
        self.proto, self.library = skeleton.proto, custom_op_library
        self.size = self.path.stat().st_size + skeleton.data_bytes
        self.is_large_single_file = not skeleton.data_bytes and _MOST_COPIED_BYTES < self.size < _LARGEST_MESSAGE
        """If so, mapping its weights is far quicker than loading it, and onnxruntime is only stricter about them."""
        self._settings = Settings(
            data_folder=str(folder), custom_op_library=str(self.library.absolute()) if self.library else None
        )
        nodes = list(nodes_in(self.proto))
        self.noise_sources = {node.output[0] for node in nodes if _draws_noise(node)}
        self.is_random = any(node.op_type in RANDOM or node.op_type == "Dropout" for node in nodes)
        """If so, a run depends on the runs before it, also where the model has its own seeds."""
        self._has_blocks = any(node.op_type == "MatMulNBits" or _is_blocked(node) for node in nodes)
        """If so, onnxruntime rounds activations only if it may copy the weights, and validation must see that."""
        self._seconds = _LOOP_SECONDS if any(node.op_type == "Loop" for node in nodes) else None

    def copy(self) -> ModelProto:
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def open(
        self,
        *,
        seed_by_name: bool = True,
        extra: Sequence[str] = (),
        proto: ModelProto | None = None,
        optimize: bool = False,
    ) -> Session:
        """A fresh session that maps the weights where they lie, and also returns the `extra` values.

        Random ops start over from fixed seeds.
        """
        proto = copy.deepcopy(proto or self.proto)
        for node in filter(_draws_noise, nodes_in(proto)) if self.noise_sources else ():
            seed = zlib.crc32(node.output[0].encode()) % 2**20 if seed_by_name else 1
            node.attribute.append(helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed)))
        outputs = {output.name for output in proto.graph.output}
        for name in dict.fromkeys(extra):
            if name not in outputs:
                proto.graph.output.add(name=name)
        renamed = _exchange_as_float(proto)
        settings = self._as_a_user_has_them() if optimize else self._settings
        return Session(proto.SerializeToString(), settings, self.size, self._seconds, renamed)

    def open_file(self, *, optimize: bool) -> Session:
        """A session on the very file, by its path."""
        settings = replace(self._as_a_user_has_them() if optimize else self._settings, data_folder=None)
        return Session(str(self.path), settings, self.size, self._seconds)

    def open_for_timing(self, threads: int, profile_prefix: Path | None = None) -> Session:
        proto, prefix = self.copy(), str(profile_prefix) if profile_prefix else None
        renamed = _exchange_as_float(proto)
        settings = replace(self._settings, optimize=True, prepack=True, threads=threads, profile_prefix=prefix)
        return Session(proto.SerializeToString(), settings, self.size, aliases=renamed)

    def for_the_child(self, proto: ModelProto | None = None) -> tuple[bytes, Settings]:
        """For code that opens the model, or a changed copy, in onnxruntime's own process."""
        folder = Path(self._settings.data_folder or "").absolute()
        return (proto or self.proto).SerializeToString(), replace(self._settings, data_folder=str(folder))

    def _as_a_user_has_them(self) -> Settings:
        return replace(self._settings, optimize=True, prepack=self._has_blocks or self.size <= _MOST_COPIED_BYTES)

    @property
    def takes_plain_feeds(self) -> bool:
        """Whether Python can exchange all its inputs and outputs with onnxruntime."""
        graph = self.proto.graph
        return all(info.type.tensor_type.elem_type in _HANDED_OVER for info in (*graph.input, *graph.output))

    def load_complaint(self) -> str | None:
        try:
            self.open()
        except RunFailed as error:
            return f"does not load: {error}"
        return None


def _is_blocked(node: NodeProto) -> bool:
    return node.op_type == "DequantizeLinear" and any(a.name == "block_size" and a.i for a in node.attribute)


def _draws_noise(node: NodeProto) -> bool:
    is_random = node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)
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
