"""The same steps in numpy, which validation holds the nodes against."""

from collections.abc import Mapping

import numpy as np
from onnx import ValueInfoProto

from graphlathe.contract import Adapter
from graphlathe.errors import InvalidOption
from graphlathe.ir import Array, dtypes
from graphlathe.ir.declarations import permute_dims
from graphlathe.runtime import Feed
from graphlathe.transforms.preprocess.planning import Preparation, to_other_layout


class Preprocessed(Adapter):
    def __init__(self, inputs: Mapping[str, Preparation]) -> None:
        self.inputs = inputs

    def to_model(self, values: Feed) -> Feed:
        return values | {name: self._raw(name, values[name]) for name in self.inputs if name in values}

    def to_original(self, values: Feed) -> Feed:
        return values | {name: self.prepared(name, values[name]) for name in self.inputs if name in values}

    def declared(self, info: ValueInfoProto) -> None:
        if (how := self.inputs.get(info.name)) and how.changes_layout and how.axis is not None:
            permute_dims(info, to_other_layout(how.axis))

    def prepared(self, name: str, raw: Array) -> Array:
        """What the original must be given, for what the result is given."""
        how = self.inputs[name]
        array = np.moveaxis(raw, how.new_axis, how.axis) if how.changes_layout and how.axis else raw
        array = np.flip(array, how.axis) if how.is_reversed else array
        if how.is_scaled:
            mean, std = self._statistics(name, array)
            array = ((array - mean) / std).astype(dtypes.to_numpy(how.dtype))
        return np.array(array, order="C")

    def _raw(self, name: str, array: Array) -> Array:
        how = self.inputs[name]
        if how.is_scaled:
            mean, std = self._statistics(name, array)
            raw, eps = array * std + mean, float(np.finfo(dtypes.to_numpy(how.dtype)).eps)
            # A pixel must come back as the whole number that it was, or a Cast to uint8 would make it one less.
            noise = eps * np.abs(raw - mean) + 4 * min(eps, 2.0**-23) * (np.abs(raw) + np.abs(mean))
            with np.errstate(all="ignore"):
                is_whole = np.abs(raw - np.rint(raw)) <= noise
                array = np.where(is_whole, np.rint(raw), raw).astype(dtypes.to_numpy(how.dtype))
        array = np.flip(array, how.axis) if how.is_reversed else array
        return np.array(
            np.moveaxis(array, how.axis, how.new_axis) if how.changes_layout and how.axis else array, order="C"
        )

    def _statistics(self, name: str, array: Array) -> tuple[Array, Array]:
        how = self.inputs[name]
        if how.axis is not None and how.channels not in (None, count := array.shape[how.axis]):
            raise InvalidOption(f"the options are for {how.channels} channels, but {name!r} was given {count}")
        mean, std = np.array(how.mean or [0.0]), np.array(how.std or [1.0])
        return mean.reshape(how.per_channel), std.reshape(how.per_channel)


class Turned(Adapter):
    """Outputs in the other layout."""

    def __init__(self, old_axes: Mapping[str, int]) -> None:
        self.old_axes, self.remade = old_axes, dict.fromkeys(old_axes, "")
        self.channel_axes = {name: 3 if axis == 1 else 1 for name, axis in old_axes.items()}

    def expected(self, feed: Feed, values: Feed) -> Feed:
        moves = ((name, axis, self.channel_axes[name]) for name, axis in self.old_axes.items())
        return values | {name: np.moveaxis(values[name], old, new) for name, old, new in moves}

    def declared(self, info: ValueInfoProto) -> None:
        if info.name in self.old_axes:
            permute_dims(info, to_other_layout(self.old_axes[info.name]))
