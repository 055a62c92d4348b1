"""Looking inside an optimized model while it runs: what each layer sees, and what an error there does to the
outputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from graphlathe.ir import Array
from graphlathe.runtime import Feed
from graphlathe.validation.errors import relative_error
from graphlathe.validation.runner import Runnable

_VALUES_AT_ONCE = 400


def observe(model: Runnable, names: Sequence[str], feeds: Sequence[Feed]) -> Iterator[dict[str, Any]]:
    """Some of the named values on one feed, until all have been given on all. That bounds the memory."""
    for start in range(0, len(names), _VALUES_AT_ONCE):
        group = names[start : start + _VALUES_AT_ONCE]
        session = model.open(extra=group)
        for feed in feeds:
            values = feed | session.run(feed)
            yield {name: values[name] for name in group}


class Disturbance:
    """The model with an input that is added to each of some values."""

    def __init__(self, model: Runnable, names: Sequence[str], feed: Feed, outputs: Sequence[str]) -> None:
        proto, wanted, self.outputs = model.copy(), set(names), outputs
        for node in list(proto.graph.node):
            if (name := node.output[0]) in wanted:
                node.output[0] = f"{name} undisturbed"
                proto.graph.node.append(helper.make_node("Add", [node.output[0], f"{name} disturbance"], [name]))
                proto.graph.input.append(helper.make_tensor_value_info(f"{name} disturbance", TensorProto.FLOAT, None))
        self.feed = feed | {f"{name} disturbance": np.zeros((), np.float32) for name in names}
        self.session = model.open(proto=proto, optimize=True)
        self.calm = self.session.run(self.feed)

    def effect(self, errors: Mapping[str, Array]) -> float:
        added = {f"{name} disturbance": error.astype(np.float32) for name, error in errors.items()}
        return relative_error([self.calm], [self.session.run(self.feed | added)], self.outputs)
