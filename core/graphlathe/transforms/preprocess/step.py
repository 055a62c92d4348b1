"""Adding preprocessing, and telling which of the two models a sample is meant for."""

from collections.abc import Collection
from functools import partial

import numpy as np

from graphlathe.contract import Contract
from graphlathe.errors import InvalidOption
from graphlathe.ir import Array, Model
from graphlathe.ir.declarations import DeclaredDim, declared_shape, fits, set_dim
from graphlathe.passes.interface import declared_dims
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.runtime import Feed
from graphlathe.transforms.preprocess import PreprocessOptions
from graphlathe.transforms.preprocess.adapters import Preprocessed, Turned
from graphlathe.transforms.preprocess.nodes import PREPROCESS, add_preprocessing
from graphlathe.transforms.preprocess.planning import Preparation, make_plan, to_other_layout
from graphlathe.transforms.transform import Transform

_USUAL_SPREAD = (0.1, 10)
"""The standard deviation of normalized numbers lies between these."""


class Step(Transform[PreprocessOptions]):
    phase = "interface"

    def study(self, model: Model, states: Collection[str]) -> None:
        self.plan = make_plan(model.graph, self.options, states)
        self.adapter = Preprocessed(self.plan.inputs)
        self._dims: dict[str, list[DeclaredDim] | None] = {}
        self._readings: dict[tuple[str, bool], None] = {}
        for value in model.graph.inputs:
            if (how := self.plan.inputs.get(value.name)) and value.declared:
                if how.channels and how.axis is not None:  # some exporters leave their number free
                    set_dim(declared_dims(value)[how.axis], how.channels)
                self._dims[value.name] = declared_shape(value.declared.type)

    def apply(self, manager: PassManager, contract: Contract) -> None:
        contract.adapters += [self.adapter, *[Turned(self.plan.outputs)] * bool(self.plan.outputs)]
        Pass(PREPROCESS, partial(add_preprocessing, plan=self.plan))(manager)
        contract.hints += [f"{name!r} is {layout} already" for name, layout in self.plan.unchanged.items()]

    def passed_on(self, feed: Feed) -> Feed:
        return self.adapter.to_model(feed)

    def taken_back(self, feed: Feed) -> Feed:
        return self.adapter.to_original(feed)

    def feeds_of(self, sample: Feed, label: str) -> list[Feed]:
        feed = dict(sample)
        for name in (name for name in self.plan.inputs if name in sample and sample[name].dtype.kind in "biuf"):
            if is_raw := self._is_for_the_result(name, sample[name], label):
                feed[name] = self.adapter.prepared(name, sample[name])
            self._readings[name, is_raw] = None
        return [feed]

    def notes_on_samples(self) -> list[str]:
        forms = {True: "the result's input, not yet preprocessed", False: "the original's input, preprocessed already"}
        return [f"arrays for {name!r} were taken as {forms[is_raw]}" for name, is_raw in self._readings]

    def _is_for_the_result(self, name: str, array: Array, label: str) -> bool:
        """It is, unless its shape or its numbers show that it is for the original."""
        how, dims = self.plan.inputs[name], self._dims[name]
        if dims is None or how.axis is None:
            return not self._is_normalized(name, array)
        new_dims = [dims[axis] for axis in to_other_layout(how.axis)] if how.changes_layout else dims
        fits_old, fits_new = (_fits(array, dims, how.axis), _fits(array, new_dims, how.new_axis))
        if fits_old != fits_new and (fits_new or not how.is_scaled or array.dtype.kind == "f"):
            return fits_new
        if not fits_new:
            raise InvalidOption(
                f"samples: {label!r} has {array.dtype} of the shape {list(array.shape)} for {name!r}, but the result "
                f"takes {new_dims}, and the original {_as_the_original_takes(how)}{dims}"
            )
        return not self._is_normalized(name, array)

    def _is_normalized(self, name: str, array: Array) -> bool:
        """Whether it has the spread of normalized numbers, and would lose that if it were normalized again."""
        low, high = _USUAL_SPREAD
        if not (self.plan.inputs[name].is_scaled and array.size) or np.array_equal(array, np.rint(array)):
            return False
        spread = array.std(dtype=np.float64)
        return bool(low <= spread <= high and spread / min(self.plan.inputs[name].std or [1]) < low)


def _as_the_original_takes(how: Preparation) -> str:
    return "normalized floats of the shape " if how.is_scaled else ""


def _fits(array: Array, dims: list[DeclaredDim], axis: int) -> bool:
    """By its channels alone. Other options may change the other sizes, which are checked later."""
    return fits(array.shape, [dim if place == axis else None for place, dim in enumerate(dims)])
