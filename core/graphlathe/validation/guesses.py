"""Making up inputs. A style is one theory of what the model accepts; the search tries them in turn."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TypeProto

from graphlathe.analysis.roles import Role, role_of
from graphlathe.errors import TooLarge
from graphlathe.ir import Array, Model, Value, dtypes
from graphlathe.ir.declarations import declared_shape
from graphlathe.ir.dim import unknowns_in
from graphlathe.limits import Limits
from graphlathe.runtime import Feed
from graphlathe.validation.sizes import image_steps, required_sizes

_LARGEST_RETRY = 1 << 26
"""Elements. A guess after the first is not worth more."""
_SIZES = {
    "small": (5, 7, 9, 11, 6, 13, 10, 15, 12),
    "blocks": (64, 96, 32, 128, 160),
    "large": (512, 256, 384, 640),
    "images": (224,),
    "audio": (16000, 8000, 12000),
    "ones": (1,),
}
_BATCHES, _HEAVY_BATCHES = (2, 3, 4), (2, 1, 1)
_HEAVY_ROW = 100_000
"""Elements. One such row tests every weight many times over, and two sizes of batch show one that is baked in."""
_WORDS = np.array(["a", "Monday", "cat", "7", "two words", "über"], object)
_FAIR = ("small", "blocks", "large")
_IMAGE_MULTIPLES = (2, 3, 4)
LOUDNESSES = (4, 16, 255)


class CannotGuess(Exception):
    """No input of this kind can be made up."""


@dataclass(frozen=True)
class Style:
    sizes: str = "small"
    ties: str = "none"
    """Which dims are equal besides those of one name: `none`, those in the same `place`, or `all`.
    With `total`, a mask is as long as the other sequences together, as with a KV cache."""
    single_batch: bool = False
    is_gentle: bool = False
    """Positive floats and the smallest integers, for models that take logarithms or index with them."""
    loudness: float = 1
    """The scale of floats. Detectors find nothing in quiet noise."""
    is_ragged: bool = False
    """Whether images have sizes that their strides do not divide."""
    has_empty_cache: bool = False
    has_one_row: bool = False


STYLES = list(
    dict.fromkeys(
        [
            Style(),
            Style(ties="total"),
            *(Style(loudness=loudness) for loudness in LOUDNESSES),
            *(Style(sizes, ties) for sizes in _FAIR for ties in ("none", "place")),
            *(Style(sizes, "place", is_gentle=True) for sizes in _FAIR),
            *(Style(sizes, ties, True) for ties in ("place", "total", "all") for sizes in _SIZES),
            *(Style(sizes, "all", single, True) for single in (False, True) for sizes in _SIZES),
        ]
    )
)


class Guesser:
    def __init__(self, model: Model, seed: int, limits: Limits) -> None:
        self.seed, self.limits = seed, limits
        self.inputs = [value for value in model.graph.inputs if value.stored is None]
        self.roles = {value: role_of(value, model) for value in self.inputs}
        self.required, self.image_steps = required_sizes(model), image_steps(model)
        rows = (math.prod(dim for dim in value.dims[1:] if isinstance(dim, int)) for value in self.inputs)
        self.batches = _HEAVY_BATCHES if max(rows, default=0) >= _HEAVY_ROW else _BATCHES

    def variant(self, style: Style, run: int, runs: int) -> Style | None:
        """A harder form of a style, which some models reject: ragged images second, and an empty cache last."""
        has_cache = any(role.cache_axis is not None for role in self.roles.values())
        harder = replace(
            style, is_ragged=run == 1 and bool(self.image_steps), has_empty_cache=has_cache and run == runs - 1
        )
        return harder if run and harder != style else None

    def _sizes_from_the_graph(self, value: Value, style: Style, run: int) -> Iterator[tuple[int, int]]:
        """Axes and their sizes."""
        for axis, dim in enumerate(value.shape or ()):
            atom = next(unknowns_in(dim), None)
            if atom is None:
                continue
            if style.has_empty_cache and axis == self.roles[value].cache_axis:
                yield axis, 0
            elif atom in self.required and not style.single_batch:  # the last resorts trust nothing
                yield axis, self.required[atom]
            elif atom in self.image_steps and style.sizes == "small" and value.rank == 4:
                multiple = _IMAGE_MULTIPLES[(run + axis * (style.ties == "none")) % len(_IMAGE_MULTIPLES)]
                yield axis, self.image_steps[atom] * multiple + style.is_ragged * (2 * axis - 1)

    def shapes(self, style: Style, run: int, fixed: Mapping[str, Sequence[int]]) -> dict[Value, tuple[int, ...]]:
        labelled = {value: self._labels(value, style, fixed.get(value.name)) for value in self.inputs}
        sizes: dict[Hashable, int] = {}
        for value, labels in labelled.items():
            sizes.update(zip(labels, fixed.get(value.name, ()), strict=False))
        for value, labels in labelled.items():
            for axis, size in self._sizes_from_the_graph(value, style, run):
                sizes.setdefault(labels[axis], size)
        batches = itertools.count(run)
        lengths = itertools.count(run * 2 if style.sizes == "small" else run)
        leading = {labels[0] for labels in labelled.values() if len(labels) > 1}
        for label in itertools.chain.from_iterable(labelled.values()):
            if isinstance(label, int):
                sizes[label] = label
            elif label not in sizes and label in leading:
                is_single = style.single_batch or style.has_one_row or style.sizes == "ones"
                sizes[label] = 1 if is_single else self.batches[(run if style.ties == "all" else next(batches)) % 3]
            elif label not in sizes:
                choices = _SIZES[style.sizes]
                sizes[label] = choices[(run if style.ties == "all" else next(lengths)) % len(choices)]
        if style.ties == "total":
            others = {label for value, labels in labelled.items() if not self.roles[value].is_mask for label in labels}
            total = sum(sizes[label] for label in others - leading if not isinstance(label, int))
            for value, labels in labelled.items():
                if self.roles[value].is_mask and labels[-1] not in others and not isinstance(labels[-1], int):
                    sizes[labels[-1]] = total
        return {
            value: tuple(fixed.get(value.name, [sizes[label] for label in labels]))
            for value, labels in labelled.items()
        }

    @staticmethod
    def _labels(value: Value, style: Style, fixed: Sequence[int] | None) -> list[Hashable]:
        """For each axis its size, or a label that it shares with the axes that must be equal."""
        declared = declared_shape(_element_type(value))
        if declared is None:
            declared = [None] * (len(fixed) if fixed is not None else 4 if style.sizes in ("blocks", "images") else 2)
        places = itertools.count()
        labels: list[Hashable] = []
        for dim in declared:
            place = None if isinstance(dim, int) else next(places)
            labels.append(dim if dim is not None else (value if style.ties == "none" else None, place))
        return labels

    def feed(self, style: Style, run: int, fixed: Mapping[str, Sequence[int]]) -> Feed:
        shapes = self.shapes(style, run, fixed)
        if style != STYLES[0] and sum(map(math.prod, shapes.values())) > _LARGEST_RETRY:
            raise CannotGuess("its inputs would be huge")
        size = sum(math.prod(shape) * _exchanged(value).itemsize for value, shape in shapes.items())
        try:
            self.limits.check("max_validation_size", size, "the bytes of one run's inputs")
        except TooLarge as error:
            raise CannotGuess(str(error)) from None
        random = np.random.default_rng([self.seed, run])
        longest = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=3)
        feed = {}
        for index, (value, shape) in enumerate(shapes.items()):
            dtype = _element_type(value).tensor_type.elem_type
            draws = (_draw(random, dtype, shape, self.roles[value], style, run, index, longest) for _ in range(2))
            feed[value.name] = list(draws) if _is_sequence(value) else next(draws)
        return feed


def _exchanged(value: Value) -> np.dtype[Any]:
    dtype = _element_type(value).tensor_type.elem_type
    return dtypes.to_numpy(dtype if dtype in dtypes.NATIVE else dtypes.FLOAT)


def _is_sequence(value: Value) -> bool:
    declared = value.container
    return declared is not None and any(
        t.HasField("sequence_type") for t in (declared, declared.optional_type.elem_type)
    )


def _element_type(value: Value) -> TypeProto:
    assert value.declared is not None
    declared = value.declared.type
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, str(kind)).elem_type
    if kind != "tensor_type":
        raise CannotGuess(f"input {value.name!r} is not a tensor")
    return declared


def _draw(
    random: np.random.Generator,
    dtype: int,
    shape: tuple[int, ...],
    role: Role,
    style: Style,
    run: int,
    index: int,
    longest: int,
) -> Array:
    data: Any
    is_single = math.prod(shape) == 1
    if dtype == dtypes.STRING:
        return _with_categories(np.asarray(random.choice(_WORDS, shape), object), role, random)
    if role.is_mask and shape:
        data = _padded_mask(shape, run)
    elif dtype == dtypes.BOOL:
        data = (run + (run >> 1) * index) % 2 == 0 if is_single else random.random(shape) < 0.5
    elif is_single and role.landmarks and not role.table_size:
        nearby = [number for mark in role.landmarks for number in (mark, mark // 2 if mark > 1 else mark + 1)]
        nearby += [mark + step for mark in role.landmarks for step in (1, -1)]
        data = nearby[run % len(nearby)]
    elif role.is_scale:
        data = np.where(np.arange(math.prod(shape)).reshape(shape) < math.prod(shape) - 2, 1, (2, 1.5, 3)[run % 3])
    elif role.is_position and not (role.table_size or role.is_size or style.is_gentle):
        data = random.integers(1, 1000, shape[:-1] + (1,) * bool(shape)) + (
            np.arange(shape[-1]) if len(shape) > 1 else 0
        )
    elif dtype not in dtypes.INTEGERS:
        data = _floats(random, shape, role, style, run)
    elif role.is_trip_count:
        data = (3, 1, 0, 5)[run % 4]
    elif role.table_size:
        data = random.integers(0, min(role.table_size, 2) if style.is_gentle else role.table_size, shape)
    elif style.is_gentle:
        data = int(style.ties == "place")
    elif role.is_length:
        data = np.maximum(1, longest - np.arange(math.prod(shape)).reshape(shape) % 3)
    elif dtypes.bits(dtype) == 8 and dtype in dtypes.NATIVE:
        data = random.integers(0, 256, shape)  # int8 wraps around
    elif role.is_plain_number and run:
        data = random.integers(1, 1000, shape) * (random.choice([-1, 1], shape) if dtype in dtypes.SIGNED else 1)
    else:
        data = random.integers(1, 5, shape)
    exchanged = dtypes.to_numpy(dtype) if dtype in dtypes.NATIVE else np.dtype(np.float32)
    return _with_categories(np.array(np.broadcast_to(np.asarray(data).astype(exchanged), shape)), role, random)


def _floats(random: np.random.Generator, shape: tuple[int, ...], role: Role, style: Style, run: int) -> Array:
    if role.is_size:
        return np.asarray(random.integers(6, 16, shape))
    if style.is_gentle:
        return np.asarray(random.uniform(0.1, 0.9, shape))
    # Later runs lean to one side, to reach the branches that a sum or a mean decides.
    return np.asarray((random.standard_normal(shape, np.float32) + (0, 0, 0, 2, -2)[run % 5]) * style.loudness)


def _with_categories(data: Array, role: Role, random: np.random.Generator) -> Array:
    for column, known in role.categories.items():
        place = data if column is None else data[..., column]
        place[...] = random.choice(np.array(known, object), place.shape)
    return data


def _padded_mask(shape: tuple[int, ...], run: int) -> Array:
    """Rows that are padded on the right, padded on the left and whole, in turn."""
    mask = np.ones(shape, np.int64)
    padding = shape[-1] // 3
    for row in range(shape[0]) if len(shape) > 1 and padding else ():
        if (row + run) % 3 < 2:
            mask[row][..., slice(padding) if (row + run) % 3 else slice(-padding, None)] = 0
    return mask
