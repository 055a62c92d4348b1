"""What an error inside a model does to its outputs."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from graphlathe.compress.calibration import Calibration
from graphlathe.ir import Array
from graphlathe.runtime import Feed
from graphlathe.validation.budgets import Budget, Gauge, value_behind, worst_error


class Perturbation:
    """The model with an input that is added to each of some values."""

    def __init__(self, calibration: Calibration, names: Sequence[str], feed: Feed) -> None:
        [model], wanted, validator = calibration.runner.parts, set(names), calibration.validator
        # This is one step, so a state's error must count here.
        states = dict.fromkeys(calibration.runner.feedback.values(), Budget(None, validator.options.max_error))
        budgets = {**validator.lossy_judge({}).budgets, **states}
        proto = model.copy()
        for node in list(proto.graph.node):
            if (name := node.output[0]) in wanted:
                node.output[0] = f"{name} unperturbed"
                proto.graph.node.append(helper.make_node("Add", [node.output[0], f"{name} perturbation"], [name]))
                proto.graph.input.append(helper.make_tensor_value_info(f"{name} perturbation", TensorProto.FLOAT, None))
        self._feed = feed | {f"{name} perturbation": np.zeros((), np.float32) for name in names}
        self._open = partial(model.open, proto=proto, optimize=True)
        self._session, self._is_random = self._open(), model.is_random
        calm = self._session.run(self._feed)
        outputs, adapters = validator.target.graph.outputs, calibration.runner.adapters
        self._gauges = [Gauge(end.name, value_behind(end, adapters), [calm[end.name]]) for end in outputs]
        # One small error seldom moves a top class, so a smooth measure stands in for that one.
        self._budgets = {n: Budget("relative", b.limit) if b.measure == "top1" else b for n, b in budgets.items()}

    def effect(self, errors: Mapping[str, Array]) -> float:
        added = {f"{name} perturbation": error.astype(np.float32) for name, error in errors.items()}
        results = (self._open() if self._is_random else self._session).run(self._feed | added)
        return worst_error([e for g in self._gauges for e in g.errors([results[g.name]], self._budgets[g.name])])
