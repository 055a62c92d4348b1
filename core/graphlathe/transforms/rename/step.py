"""Renaming inputs and outputs. It comes last, so all else goes by the old names."""

from collections import Counter
from collections.abc import Mapping

from onnx import ValueInfoProto

from graphlathe.contract import Adapter, Contract
from graphlathe.errors import InvalidOption, unknown_name
from graphlathe.ir import Model
from graphlathe.passes.manager import PassManager
from graphlathe.runtime import Feed
from graphlathe.transforms.rename import RenameOptions
from graphlathe.transforms.transform import Transform


class Step(Transform[RenameOptions]):
    phase = "labels"

    def check(self, model: Model) -> None:
        names, graph = self.options.rename, model.graph
        known = list(dict.fromkeys([*(value.name for value in graph.inputs), *(end.name for end in graph.outputs)]))
        for old in names.keys() - known:
            raise unknown_name("input or output to rename", old, known)
        for new, count in Counter(names.get(name, name) for name in known).items():
            if new.encode(errors="replace").decode() != new:
                raise InvalidOption(f"rename: {new!r} is not UTF-8 text")
            if count > 1 or not new:
                raise InvalidOption(f"rename: {count} inputs and outputs would be named {new!r}")

    def apply(self, manager: PassManager, contract: Contract) -> None:
        """An inner value that has one of the new names gets another when the model is written."""
        self.check(manager.context.model)
        names, graph = self.options.rename, manager.context.model.graph
        contract.adapters.append(Renamed(names))
        for kept in graph.kept:
            if kept.name in names.values() and kept.name not in names:
                raise InvalidOption(f"rename: {kept.name!r} is the name of a value that must be kept")
        for value in graph.inputs:
            value.name = names.get(value.name, value.name)
        for endpoint in graph.outputs:
            if endpoint.name in names:
                info = ValueInfoProto()
                info.CopyFrom(endpoint.info)
                info.name = endpoint.name = names[endpoint.name]
                endpoint.info = info


class Renamed(Adapter):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names, self.originals = names, {new: old for old, new in names.items()}

    def to_model(self, values: Feed) -> Feed:
        hidden = self.originals.keys() - self.names.keys()
        return {self.names.get(name, name): value for name, value in values.items() if name not in hidden}

    def from_model(self, values: Feed) -> Feed:
        return {self.originals.get(name, name): value for name, value in values.items()}

    def declared(self, info: ValueInfoProto) -> None:
        info.name = self.names.get(info.name, info.name)
