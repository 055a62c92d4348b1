"""The phases that every model goes through, in their order."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from graphlathe.compress import scheme_for
from graphlathe.formats.naming import settle_names
from graphlathe.legalize import driver
from graphlathe.passes import interface as declarations
from graphlathe.passes.convolution import FORMS
from graphlathe.passes.declare_shapes import DECLARE_SHAPES, declare_shapes
from graphlathe.passes.manager import Pass
from graphlathe.passes.optimizer import apply_everywhere, fold_shapes, inline_everywhere, remove_dead, replay
from graphlathe.pipeline.draft import Draft
from graphlathe.rewrite.rule import RuleSet
from graphlathe.rewrite.target import Target
from graphlathe.targets import target_named
from graphlathe.transforms.transform import Phase


def run_phases(draft: Draft, checkpoints: Collection[str] = ()) -> None:
    """Runs the phases that are left. A copy of the draft is kept before each that `checkpoints` names."""
    phases = (
        upgrade,  # to a newer opset, since that has more ops to fuse into
        interface,  # the transforms whose new nodes the optimizer should see
        canonicalize,  # the rules, to a fixed point
        restructure,  # the transforms that need a canonical model
        respell_convs,  # in forms that the rules would not recognize
        quantize,  # before a fusion can hide a layer
        fuse,  # into the target's own ops
        legalize,  # for the opset, the target and `avoid`
        convert_floats,  # after legalizing, since a decomposition may overflow where its op would not
        finish,  # kernels, the types at the boundary, declarations and names
    )
    for phase in phases[draft.phases_done :]:
        if phase.__name__ in checkpoints:
            draft.checkpoints[phase.__name__] = checkpoint = draft.copy()
            settle_names(checkpoint.model)  # calibration knows values by their names
        phase(draft)
        draft.phases_done += 1


def upgrade(draft: Draft) -> None:
    draft.effects.open()
    if draft.level == 2 and (draft.opset != draft.own_opset or draft.plan.user_rules):
        inline_everywhere(draft.manager)
    if draft.opset > draft.own_opset:
        if draft.level == 2:
            fold_shapes(draft.manager)
        with _aiming_at(draft, target_named("portable")):  # optimizing may yet remove what is illegal
            _legalize(draft)


def interface(draft: Draft) -> None:
    _transform(draft, "interface")


def canonicalize(draft: Draft) -> None:
    manager, fuses = draft.manager, bool(_fusions(draft))
    _apply_user_rules(draft)  # once on the model as its author knows it
    if _takes_detour(draft):
        with _aiming_at(draft, target_named("portable")):
            Pass(driver.DETOUR, driver.take_detour)(manager)
    if draft.level == 1:
        remove_dead(manager)
        replay(manager)
    elif draft.level == 2:
        too_new = driver.ops_missing_from(draft.opset) if draft.opset < draft.own_opset and not fuses else ()
        with _aiming_at(draft, draft.target.avoiding({*draft.target.avoided, *too_new})):
            draft.optimizer(manager)
    _apply_user_rules(draft)


def restructure(draft: Draft) -> None:
    _transform(draft, "restructure")
    if draft.plan.options.is_lossy:
        draft.effects.lower()  # a layer's result may then go straight to an output


def respell_convs(draft: Draft) -> None:
    if any(map(draft.context.allows, FORMS)):
        from graphlathe.passes.convolution import step

        enable = draft.plan.options.enable
        everywhere = draft.plan.named([name for name in enable if ":" not in name])
        Pass("respell_convs", partial(step.respell_convs, enable=enable, everywhere=everywhere))(draft.manager)


def quantize(draft: Draft) -> None:
    _compress(draft, "quantize")


def fuse(draft: Draft) -> None:
    if fusions := _fusions(draft):
        draft.context.is_budgeted = draft.contract.loss is not None
        apply_everywhere("fuse_for_target", fusions)(draft.manager)
        draft.context.is_budgeted = False  # the other rules would undo the forms that integer kernels need


def legalize(draft: Draft) -> None:
    if _legalize(draft) or _fusions(draft):
        if draft.level == 2:
            draft.optimizer(draft.manager)
        _apply_user_rules(draft)


def convert_floats(draft: Draft) -> None:
    _compress(draft, "convert_floats")


def finish(draft: Draft) -> None:
    context, contract = draft.context, draft.contract
    draft.effects.close()
    _transform(draft, "boundary")
    _legalize(draft)  # what the steps since have made
    if draft.level:
        remove_dead(draft.manager)
    driver.check_copies(context)
    if draft.opset < draft.own_opset or draft.plan.options.opset == draft.own_opset:
        driver.lower_ir_version(draft.model)
    if contract.frees_dims:
        declarations.fix_output_shapes(draft.model)
    if draft.level:
        contract.corrected += declarations.correct_output_shapes(draft.model)
        if context.allows(DECLARE_SHAPES):
            declare_shapes(context)
    _transform(draft, "labels")


def _transform(draft: Draft, phase: Phase) -> None:
    for transform in draft.prepared.transforms:
        if transform.phase == phase:
            transform.apply(draft.manager, draft.contract)


def _compress(draft: Draft, phase: str) -> None:
    precision, recipe = draft.plan.options.precision, draft.plan.recipe
    if precision and recipe and scheme_for(precision).phase == phase:
        recipe(draft.manager, draft.contract)


def _legalize(draft: Draft) -> bool:
    """Returns whether anything may have been illegal."""
    converts = draft.opset != draft.model.graph.opset
    if converts or draft.context.target.is_restricted:
        step = partial(driver.legalize, opset=draft.opset, must_run=draft.plan.options.validation != "off")
        is_way_back = _takes_detour(draft) and draft.model.graph.opset > max(draft.opset, draft.own_opset)
        with driver.blaming_the_detour() if is_way_back else nullcontext():
            Pass(driver.CONVERT_OPSET if converts else driver.AVOID_OPS, step)(draft.manager)
    return converts or draft.context.target.is_restricted


def _fusions(draft: Draft) -> RuleSet:
    return draft.plan.target.fusions.where(draft.context.allows) if draft.level == 2 else RuleSet()


def _takes_detour(draft: Draft) -> bool:
    return bool(_fusions(draft)) and draft.own_opset > 0 and draft.opset < driver.FUSION_OPSET


def _apply_user_rules(draft: Draft) -> None:
    if draft.level and draft.plan.user_rules:
        apply_everywhere("apply_user_rules", draft.plan.user_rules)(draft.manager)


@contextmanager
def _aiming_at(draft: Draft, target: Target) -> Iterator[None]:
    draft.context.target = target
    yield
    draft.context.target = draft.target
