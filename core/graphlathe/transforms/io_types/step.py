"""Giving inputs and outputs other types, and feeding a model that has them."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from onnx import ValueInfoProto

from graphlathe.contract import Adapter, Contract
from graphlathe.errors import InvalidOption
from graphlathe.ir import Array, Model, dtypes
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.runtime import Feed
from graphlathe.transforms.io_types import IoTypeOptions
from graphlathe.transforms.io_types.casts import CHANGE_TYPES, change_types, holds_old_integers, new_types
from graphlathe.transforms.transform import Source, Transform
from graphlathe.wording import once


class Step(Transform[IoTypeOptions]):
    phase = "boundary"

    def __init__(self, options: IoTypeOptions, source: Source) -> None:
        super().__init__(options, source)
        self.adapter = Retyped({})

    def check(self, model: Model) -> None:
        self.adapter = Retyped(new_types(model.graph, self.options.io_types))

    def apply(self, manager: PassManager, contract: Contract) -> None:
        types = new_types(manager.context.model.graph, self.options.io_types)
        contract.adapters.append(Retyped(types))  # first, since a negative level validates right after the pass
        Pass(CHANGE_TYPES, partial(change_types, types=types))(manager)
        narrowed = {name: new for name, (old, new) in types.items() if not dtypes.holds_every(old, new)}
        inputs = {value.name for value in manager.context.model.graph.inputs}
        narrowed |= {name: old for name, (old, new) in types.items() if name in inputs and holds_old_integers(old, new)}
        for kind in dict.fromkeys(narrowed.values()):
            names = (name for name in narrowed if narrowed[name] == kind)
            contract.assumptions += once(names, f"the values of {{}} fit {dtypes.NAMES[kind]}")

    def admit(self, feed: Feed, label: str) -> None:
        if complaint := self.adapter.complaint(feed):
            raise InvalidOption(f"io_types: in the sample {label!r}, {complaint}")

    def fit(self, feed: Feed) -> Feed:
        return self.adapter.from_model(self.adapter.to_model(feed))


class Retyped(Adapter):
    def __init__(self, types: Mapping[str, tuple[int, int]]) -> None:
        self.types = types

    def to_model(self, values: Feed) -> Feed:
        return values | {name: _as(values[name], new) for name, (_, new) in self.types.items() if name in values}

    def from_model(self, values: Feed) -> Feed:
        return values | {name: _as(values[name], old) for name, (old, _) in self.types.items() if name in values}

    def declared(self, info: ValueInfoProto) -> None:
        if info.name in self.types:
            info.type.tensor_type.elem_type = self.types[info.name][1]

    def rounded_to(self) -> Mapping[str, int]:
        return {name: new for name, (_, new) in self.types.items()}

    def complaint(self, feed: Feed) -> str | None:
        """The first number that its input's new type cannot hold. A float may be rounded, but must not overflow."""
        for name in (name for name in feed if name in self.types and feed[name].dtype.kind in "biuf"):
            old, new = self.types[name]
            given, kept = np.asarray(feed[name]), _as(feed[name], new)
            if old not in dtypes.INTEGERS and kept.dtype.kind == "f":
                is_lost = np.isfinite(given) & ~np.isfinite(kept)
            else:
                is_lost = (_as(kept, old) != given) | ((kept < 0) != (given < 0))
            if is_lost.any():
                return f"the input {name!r} has the value {given[is_lost][0]!s}, which {dtypes.NAMES[new]} cannot hold"
        return None


def _as(array: Array, dtype: int) -> Array:
    """Types that Python cannot exchange with onnxruntime travel as float32."""
    with np.errstate(all="ignore"):
        rounded = np.asarray(array).astype(dtypes.to_numpy(dtype))
    return rounded if dtype in dtypes.NATIVE else rounded.astype(np.float32)
