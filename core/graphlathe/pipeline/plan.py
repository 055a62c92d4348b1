"""All that decides a result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from graphlathe.errors import InvalidOption
from graphlathe.options import Options
from graphlathe.passes.convolution import FORMS, numbered_forms
from graphlathe.passes.functions import INLINE
from graphlathe.pipeline import catalogue
from graphlathe.report import Obstacle
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.rule import RuleSet
from graphlathe.targets import target_named
from graphlathe.targets.portable import Kind, Portable

if TYPE_CHECKING:
    from graphlathe.compress.scheme import Recipe

_BLOCKS_OPSET = 21


@dataclass(frozen=True)
class Plan:
    """A search tries several."""

    options: Options
    user_rules: RuleSet = field(default_factory=RuleSet)
    dropped: frozenset[str] = frozenset()
    causes: tuple[str, ...] = ()
    """Why rules were dropped."""
    recipe: "Recipe | None" = None
    """For `precision`. Without one, the model keeps its own."""
    is_run: bool = False
    """Whether the result will be run in the target's own runtime."""
    distrusted: Mapping[Kind, Obstacle] = field(default_factory=dict)
    """The kinds of node on which that runtime has failed."""

    def changed(self, **options: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=options))

    def without(self, names: Collection[str], cause: str | None = None) -> Self:
        return replace(self, dropped=self.dropped.union(names), causes=(*self.causes, *filter(None, [cause])))

    @cached_property
    def target(self) -> Portable:
        target = target_named(self.options.target).avoiding(self.options.avoid)
        target.uses_cpu_provider &= self.options.precision != "fp16"  # which is for GPUs
        return target.for_job(is_run=self.is_run, distrusted=self.distrusted)

    @property
    def least_opset(self) -> int:
        needs_blocks = self.options.precision == "int4" and not self.target.takes_packed_blocks
        return max(self.target.opsets[0], _BLOCKS_OPSET * needs_blocks)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in (*catalogue.entries(), *self.user_rules)}

    def named(self, names: Collection[str]) -> set[str]:
        return catalogue.named(names, list(self.entries.values()))

    @cached_property
    def enabled(self) -> frozenset[str]:
        """`skip` wins over `enable`."""
        options = self.options
        asked = self.named([name.partition(":")[0] for name in options.enable])
        added, left_out = asked | self.target.enables, self.named(options.skip) | self.dropped
        left_out |= self.target.skips - asked
        if options.functions == "keep":
            left_out.add(INLINE.name)
        allowed = (
            e for e in self.entries.values() if (e.default or e.name in added) and (e.exact or not options.exact)
        )
        return frozenset(entry.name for entry in allowed) - left_out

    def check(self) -> None:
        """Refuses a misspelled rule, and one that is asked for but could not run."""
        options = self.options
        self.named([*options.explain, *options.skip])
        foreign = {rule.name for rule in catalogue.fusions()} - {rule.name for rule in self.target.fusions}
        numbered_forms(options.enable)
        for name in (name.partition(":")[0] for name in options.enable):
            if options.exact and not any(self.entries[each].exact for each in self.named([name])):
                raise InvalidOption(f"enable: {name} changes the last bits, which exact forbids")
            if options.is_lossy and self.named([name]) & {form.name for form in FORMS}:
                raise InvalidOption(f"enable: {name} is for float32, so it cannot have precision={options.precision}")
            if self.named([name]) <= foreign:
                raise InvalidOption(f"enable: {name} is a fusion of another target than {options.target}")
        if options.threads > 1 and not self.target.has_threads:
            raise InvalidOption(f"threads: {self.target.title} runs on one thread")
        if options.opset and options.opset not in (opsets := self.target.opsets):
            raise InvalidOption(f"option opset: {self.target.title} takes opsets {opsets[0]} to {opsets[-1]}")
        if (options.opset or self.target.opsets[-1]) < self.least_opset:
            cause = f"opset={options.opset}" if options.opset else f"target={options.target}"
            raise InvalidOption(
                f"precision=int4 needs the DequantizeLinear of opset {_BLOCKS_OPSET}, or a target with MatMulNBits "
                f"such as onnxruntime, so it cannot have {cause}"
            )
        if options.precision == "int4" and not self.target.takes_packed_blocks and "DequantizeLinear" in options.avoid:
            raise InvalidOption("precision=int4 needs DequantizeLinear for this target, so it cannot be avoided")
        if options.exact and options.target == "onnxruntime":
            raise InvalidOption("the fusions of target=onnxruntime change the last bits, which exact forbids")
