"""What the pipeline and validation ask of a transform. The defaults do nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar, Generic, Literal, TypeVar

from graphlathe.contract import Contract
from graphlathe.ir import Model
from graphlathe.option_types import BaseOptions
from graphlathe.passes.manager import PassManager
from graphlathe.runtime import Feed
from graphlathe.transforms import TransformOptions

Own = TypeVar("Own", bound=BaseOptions)
Phase = Literal["interface", "restructure", "boundary", "labels"]


@dataclass(frozen=True)
class Source:
    """What the front end has made of the model."""

    trusts_dim_names: bool
    is_cut: bool
    is_stateful: bool


class Transform(Generic[Own]):
    phase: ClassVar[Phase]
    """Where in `pipeline/phases.py` it is applied."""
    keeps_training_info = False
    """Whether a training graph, which reads values by name, type and shape, still fits afterwards."""

    def __init__(self, options: Own, source: Source) -> None:
        self.options, self.source = options, source

    def declare(self, model: Model, *, is_final: bool) -> None:
        """Changes declarations before inference. For a cut, that runs before the cut and again after it."""

    def study(self, model: Model, states: Collection[str]) -> None:
        """Sees the inferred model, stateful or lowered. `states` are the inputs and outputs that are fed back."""

    def check(self, model: Model) -> None:
        """Refuses what does not fit the inferred model, before any long work."""

    def apply(self, manager: PassManager, contract: Contract) -> None:
        """Changes the model, and adds its adapter and its notes to the contract."""
        raise NotImplementedError

    def feeds_of(self, sample: Feed, label: str) -> list[Feed]:
        """A user's sample, which may be meant for the result, as the original takes it. No number is changed."""
        return [sample]

    def admit(self, feed: Feed, label: str) -> None:
        """Refuses a sample that the result cannot be given."""

    def notes_on_samples(self) -> list[str]:
        """What the report should say about how `feeds_of` has read them."""
        return []

    def fit(self, feed: Feed) -> Feed:
        """Made-up inputs, changed so that the result can be given the very same ones."""
        return feed

    def passed_on(self, feed: Feed) -> Feed:
        """For a transform that changes an input's numbers: the feed that `fit` and `admit` of the later ones get."""
        return feed

    def taken_back(self, feed: Feed) -> Feed:
        """Undoes `passed_on`."""
        return feed


AnyTransform = Transform[BaseOptions]


def fitted(feed: Feed, transforms: Sequence[AnyTransform]) -> Feed:
    """Made-up inputs that fit all the transforms."""
    if not transforms:
        return feed
    first, *later = transforms
    return first.taken_back(fitted(first.passed_on(first.fit(feed)), later))


def transforms_for(options: TransformOptions, source: Source) -> list[AnyTransform]:
    """Those that the options ask for. The code of the others is never imported."""
    asked = options.asked.keys()
    listed = (group for group in TransformOptions.__bases__ if issubclass(group, BaseOptions))
    groups = (group for group in listed if not asked.isdisjoint(group.own_fields()))
    return [import_module(f"{group.__module__}.step").Step(options, source) for group in groups]
