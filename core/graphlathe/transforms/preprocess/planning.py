"""What the options ask of each input and output, once the model has been seen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from graphlathe.analysis.channels import channel_axis
from graphlathe.errors import CannotConvert, InvalidOption
from graphlathe.ir import Graph, Value, dtypes
from graphlathe.matching.selection import by_name
from graphlathe.transforms.preprocess import PreprocessOptions

CHANNEL_AXES = {"NCHW": 1, "NHWC": 3}
_FROM = {1: (0, 2, 3, 1), 3: (0, 3, 1, 2)}


def to_other_layout(axis: int) -> tuple[int, ...]:
    """The permutation for an image that has its channels on this axis."""
    return _FROM[axis]


@dataclass(frozen=True)
class Preparation:
    """What the result does to one input, before the original's own nodes get it."""

    dtype: int
    axis: int | None
    """Where the original has the channels. None if they are all treated alike."""
    rank: int | None
    changes_layout: bool
    is_reversed: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Both are empty if they were not given."""

    @property
    def is_scaled(self) -> bool:
        return bool(self.mean or self.std)

    @property
    def channels(self) -> int | None:
        """How many there must be, if that matters."""
        count = max(len(self.mean), len(self.std), 3 * self.is_reversed)
        return count if count > 1 else None

    @property
    def new_axis(self) -> int:
        """Where the result has the channels."""
        assert self.axis is not None
        return to_other_layout(self.axis).index(self.axis) if self.changes_layout else self.axis

    @property
    def per_channel(self) -> tuple[int, ...]:
        """The shape in which a number for each channel broadcasts against the original's input."""
        return () if self.axis is None or self.rank is None else (-1, *[1] * (self.rank - 1 - self.axis))


@dataclass(frozen=True)
class Plan:
    inputs: Mapping[str, Preparation]
    outputs: Mapping[str, int]
    """The channel axis of each output that is to get the other layout."""
    unchanged: Mapping[str, str]
    """The inputs and outputs that have the wished layout already."""


def make_plan(graph: Graph, options: PreprocessOptions, states: Collection[str]) -> Plan:
    inputs = {value.name: value for value in graph.inputs}
    outputs = {endpoint.name: endpoint.value for endpoint in graph.outputs}
    free = {name: v for name, v in (outputs | inputs).items() if name not in states and v.stored is None}
    floats = {name for name, value in free.items() if value.dtype in dtypes.FLOATS}
    images = {name for name, value in free.items() if value.rank == 4}
    layouts = by_name(options.io_layouts, [*inputs, *outputs], images, "input or output in io_layouts")
    means = by_name(options.input_mean, inputs, floats, "input in input_mean")
    stds = by_name(options.input_std, inputs, floats, "input in input_std")
    flipped = by_name(dict.fromkeys(options.reverse_channels), inputs, images, "input in reverse_channels")
    asked = {"io_layouts": [*layouts], "input_mean": [*means], "input_std": [*stds], "reverse_channels": [*flipped]}
    for option, names in asked.items():
        for name in names:
            if cause := _objection(option, inputs.get(name), outputs.get(name), name in states):
                raise InvalidOption(f"{option}: {name!r} {cause}")
    prepared = {
        name: _preparation(value, layouts.get(name), name in flipped, means.get(name, []), stds.get(name, []))
        for name, value in inputs.items()
        if any(name in names for names in asked.values())
    }
    axes = {name: _image_axis(outputs[name], name, layouts[name]) for name in outputs if name in layouts}
    moved = {name: axis for name, axis in axes.items() if axis != CHANNEL_AXES[layouts[name]]}
    changed = {*moved, *(name for name, preparation in prepared.items() if preparation.changes_layout)}
    return Plan(prepared, moved, {name: layout for name, layout in layouts.items() if name not in changed})


def _objection(option: str, taken: Value | None, given: Value | None, is_state: bool) -> str | None:
    value = taken or given
    assert value is not None
    if is_state:
        return "is a state, which must come back as it went out"
    if taken and given:
        return "is both an input and an output"
    if taken and taken.stored is not None:
        return "has a default; add freeze_initializers, or leave it out"
    if value.dtype not in dtypes.NATIVE:
        return "is no tensor of integers or of float16, float32 or float64"
    if option in ("input_mean", "input_std") and value.dtype not in dtypes.FLOATS:
        return f"is {dtypes.NAMES[value.dtype]}, so it cannot take normalized numbers"
    return "is no image with four axes" if option == "io_layouts" and value.rank != 4 else None


def _image_axis(value: Value, name: str, layout: str, count: int | None = None) -> int:
    """If nothing shows the present layout, it is the one that was not asked for."""
    axis = channel_axis(value, count)
    if axis is not None and axis not in CHANNEL_AXES.values():
        raise CannotConvert(f"io_layouts: {name!r} has its channels on axis {axis}, so it is neither NCHW nor NHWC")
    return axis or next(other for other in CHANNEL_AXES.values() if other != CHANNEL_AXES[layout])


def _preparation(
    value: Value, layout: str | None, is_reversed: bool, mean: list[float], std: list[float]
) -> Preparation:
    name, needs = value.name, {"input_mean": len(mean), "input_std": len(std), "reverse_channels": 3 * is_reversed}
    counts = {option: count for option, count in needs.items() if count > 1}
    count = next(iter(counts.values()), None)
    axis = _image_axis(value, name, layout, count) if layout else channel_axis(value, count) if count else None
    for option, needed in counts.items():
        if axis is None:
            raise InvalidOption(
                f"{option}: neither the graph nor the shape of {name!r} shows an axis of {needed} channels; "
                "fix their number with input_shapes"
            )
        if (size := dim if isinstance(dim := value.dims[axis], int) else count) != needed:
            raise InvalidOption(f"{option} is for {needed} channels, but {name!r} has {size}")
    changes_layout = layout is not None and axis != CHANNEL_AXES[layout]
    return Preparation(value.dtype, axis, value.rank, changes_layout, is_reversed, tuple(mean), tuple(std))
