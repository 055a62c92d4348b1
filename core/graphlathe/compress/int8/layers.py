"""Layers: a weight with all who read it. Each is stored once, in one of a few encodings."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphlathe.compress.int8.weights import Kind, Use
from graphlathe.ir import Array, Scratch, Tensor
from graphlathe.ir.storage import transposed_matrix
from graphlathe.rewrite.integers import Activations


@dataclass(frozen=True)
class Encoding:
    """One way to have a layer in int8."""

    weight: Tensor
    scales: Array
    axis: int
    """That of the weight along which the scales run."""
    activations: Activations = "float"
    is_aligned: bool = True
    """Whether that is the axis of every reader's channels. If not, the weight has the layout of its source."""
    by_row: bool = False
    """Whether each row of the activations gets a scale of its own, which is slower and finer."""
    smoothing: Array | None = None
    """What each input channel is multiplied by. The weight is divided by it."""
    centre: Array | None = None
    """What is taken from each input channel first."""
    offset: Array | None = None
    """What that centre adds to the result."""

    def prepared(self, x: Array) -> Array:
        x = x if self.centre is None else x - self.centre
        return x if self.smoothing is None else x * self.smoothing

    def __str__(self) -> str:
        extras = {"row scales": self.by_row, "centred": self.centre is not None, "smoothed": self.smoothing is not None}
        return ", ".join(["int8", *filter(extras.__getitem__, extras)])


@dataclass(eq=False)
class Layer:
    uses: list[Use]
    activations: Activations = "float"
    encodings: list[Encoding] = field(default_factory=list)
    """From the fastest to the finest."""
    errors: list[float] = field(default_factory=list)
    reason: str | None = None
    """Why it stays in float whatever the budget."""
    has_twins: bool = False
    """Whether some uses read a transposed copy of the weight."""

    @property
    def tensor(self) -> Tensor:
        return self.uses[0].tensor

    @property
    def is_aligned(self) -> bool:
        axis = self.uses[0].source_axis
        return self.has_twins or all(use.is_plain and use.source_axis == axis for use in self.uses)

    @property
    def kind(self) -> Kind:
        """A product may share its weight with tables. Any other mixture has no integer kernel."""
        kinds = {use.kind for use in self.uses}
        if kinds == {"quantizer"}:
            return "quantizer"
        kinds -= {"table"} if "product" in kinds else set()
        return kinds.pop() if len(kinds) == 1 and self.is_aligned else "other"

    @property
    def is_looked_up(self) -> bool:
        return any(use.kind == "table" for use in self.uses)

    @property
    def computing(self) -> list[Use]:
        """The uses that have activations."""
        return [use for use in self.uses if use.kind != "table"]

    def rows(self) -> Array:
        """The weight in float32 with one row for each channel, in the order in which the kernel adds."""
        array, axis = self.tensor.array().astype(np.float32, copy=False), self.uses[0].source_axis
        if array.ndim == 2:
            return transposed_matrix(array) if axis else array
        array = np.moveaxis(array, axis, 0)
        return (np.moveaxis(array, 1, -1) if self.kind == "conv" else array).reshape(len(array), -1)

    def stored(self, integers: Array, scratch: Scratch) -> tuple[Tensor, int]:
        """Such rows in the layout that their readers take best, and the axis of the channels there."""
        first = self.uses[0]
        shape, axis = list(self.tensor.shape), first.source_axis
        if len(shape) == 2:
            if self.is_aligned:
                axis = 0 if self.is_looked_up else 1 if self.kind == "product" else first.axis or 0
            return Tensor.of(transposed_matrix(integers) if axis else integers, scratch), axis
        channels = shape.pop(axis)
        if self.kind == "conv":
            integers = np.moveaxis(integers.reshape(channels, *shape[1:], shape[0]), -1, 1)
        return Tensor.of(np.moveaxis(integers.reshape(channels, *shape), 0, axis), scratch), axis


def layers_of(uses: Sequence[Use]) -> list[Layer]:
    by_weight: dict[Tensor, Layer] = {}
    for use in uses:
        by_weight.setdefault(use.tensor, Layer([])).uses.append(use)
    layers = list(by_weight.values())
    for table in [layer for layer in layers if layer.kind == "table"]:
        if head := next((layer for layer in layers if _is_transposed_copy(layer, table)), None):
            table.uses, table.has_twins = table.uses + head.uses, True
            layers.remove(head)
    return layers


def _is_transposed_copy(head: Layer, table: Layer) -> bool:
    """Exporters write a tied embedding twice: as a table, and transposed for the product that makes the logits."""
    if head.tensor.shape != table.tensor.shape[::-1] or head.kind != "product" or head.is_looked_up:
        return False
    if head.uses[0].source_axis == table.uses[0].source_axis:
        return False
    ours, theirs = table.tensor.array(), head.tensor.array()
    return np.array_equal(ours[0], theirs[:, 0]) and np.array_equal(ours, transposed_matrix(theirs))
