"""The report on the result that stands."""

from collections.abc import Iterator

import onnx

from graphlathe import runtime
from graphlathe.legalize.driver import CONVERT_OPSET, DETOUR
from graphlathe.matching.selection import unmatched
from graphlathe.options import JoinOptions
from graphlathe.passes import interface
from graphlathe.passes.dead_code import DEAD_CODE
from graphlathe.pipeline.attempt import Result
from graphlathe.pipeline.changes import map_changes
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.hints import explanations, suggest_options
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.output import masks
from graphlathe.report import Changes, Precision, Report, Seconds, Validation
from graphlathe.rewrite.emitter import MERGE_CONSTANTS
from graphlathe.rewrite.insertion import LIFT
from graphlathe.version import __version__
from graphlathe.wording import Plain, once

_EQUAL_DIMS = "input dims of one name are equal, for {}"
_CONVERSIONS = {"external_data", "format", "freeze_initializers", "inputs", "outputs", "state"}
_TIDYING = {DEAD_CODE.name, DETOUR.name, CONVERT_OPSET, LIFT.name, MERGE_CONSTANTS.name}
"""With the way to a newer opset and back, which a target's fusions take."""
_SAME_SIZE = 0.99


def versions() -> dict[str, str]:
    return {"graphlathe": __version__, "onnx": onnx.__version__, "onnxruntime": runtime.version()}


def make_report(job: Job, result: Result, precise: Draft) -> Report:
    """Hints and explanations are about `precise`, which is the result before any search for a precision."""
    draft, output, before = result.draft, result.output, job.original.summary
    other = job.task.other if isinstance(job.task.options, JoinOptions) else None
    input_mask, output_mask = masks(draft.prepared, result.plan.options)
    return Report(
        id=job.task.id,
        versions=versions(),
        files=result.files,
        before=before,
        after=output.summary,
        new_op_types=sorted(output.summary.op_types.keys() - before.op_types.keys()),
        input_mask=input_mask,
        output_mask=output_mask,
        parts=output.parts,
        duplicated_bytes=output.duplicated_bytes,
        passes=draft.manager.reports,
        memo=draft.optimizer.bodies.use,
        kernels=draft.effects.kernels,
        validation=_validation(job, result),
        hints=[*suggest_options(precise.context, result.plan, output.summary.bytes), *_hints(job, result, precise)],
        explanations=explanations(precise.context, result.plan),
        trace=draft.context.trace or [],
        changes=_changes(job, draft),
        unchanged=_is_unchanged(job, result),
        runtime=result.runtime,
        precision=_precision(result),
        source=job.task.label(job.task.source) or None,
        other=(other and job.task.label(other)) or None,
        options=job.task.options.model_dump(mode="json", exclude_defaults=True),
        seconds=Seconds.model_validate(job.stage.seconds),
    )


def _changes(job: Job, draft: Draft) -> Changes | None:
    journal, is_cut = draft.context.journal, draft.prepared.source.is_cut
    if journal is None:
        return None
    changes, second = map_changes(job.original.nodes, draft.model, journal, is_cut=is_cut), job.original.second_names
    return Changes(
        before=[change for change in changes.before if change.value not in second],
        other=[
            each.model_copy(update={"value": second[each.value]}) for each in changes.before if each.value in second
        ],
        after=changes.after,
    )


def _is_unchanged(job: Job, result: Result) -> bool:
    """Tidying that leaves the same ops in much the same bytes does not count."""
    before, after, draft = job.original.summary, result.output.summary, result.draft
    asked = result.plan.options.asked.keys() & _CONVERSIONS
    is_converted = (
        asked
        or job.resizing
        or job.original.second_names
        or draft.prepared.transforms
        or draft.opset != draft.own_opset
    )
    is_alike = before.op_types == after.op_types and after.bytes >= before.bytes * _SAME_SIZE
    return is_alike and not is_converted and draft.context.fired.keys() <= _TIDYING


def _validation(job: Job, result: Result) -> Validation:
    plan, draft, found = result.plan, result.draft, result.validation
    equal = interface.repeated_dim_names(draft.model) if plan.options.trust_dim_names else []
    assumptions = [
        *job.assumptions,
        *once(map(Plain, equal), "input dims named {} are equal", _EQUAL_DIMS),
        *found.assumptions,
    ]
    assumptions += [entry.assumes for name, entry in plan.entries.items() if entry.assumes and name in draft.fired]
    reason = "; ".join(filter(None, [found.reason, *(plan.causes if result.is_right else ())])) or None
    changes = {
        "assumptions": list(dict.fromkeys(assumptions + draft.contract.assumptions)),
        "dropped_rules": sorted(plan.dropped),
    }
    return found.model_copy(update=changes | {"reason": reason})


def _precision(result: Result) -> Precision | None:
    loss, errors = result.draft.contract.loss, result.validation.errors
    worst = max((entry.error for entry in errors if entry.error is not None), default=None)
    return loss.report.model_copy(update={"errors": errors, "error": worst}) if loss else None


def _hints(job: Job, result: Result, precise: Draft) -> Iterator[str]:
    options, draft = result.plan.options, result.draft
    yield from job.original.hints
    yield from once(
        draft.contract.corrected,
        "the declared shape of the output {} was wrong, and is corrected",
        "the declared shapes of the outputs {} were wrong, and are corrected",
    )
    yield from once(
        map(Plain, unmatched(options.keep_precision, precise.model)),
        "keep_precision={} matches no node of the optimized model",
        "in keep_precision, {} match no node of the optimized model",
    )
    if options.max_error > 1 and all(metric.measure != "absolute" for metric in options.metric):
        yield f"max_error={options.max_error:g} allows {options.max_error:.0%}; did you mean {options.max_error:g}%?"
    if job.original.has_checksums:
        yield "the checksums of the external data are dropped; this report has the SHA-256 of each new file"
    if job.original.has_training_info and not draft.model.source.training_info:
        yield "training_info is dropped, since it no longer fits the model's opset, types or interface"
    yield from draft.contract.hints
    if result.output.parts and draft.prepared.lost_outputs:
        yield f"no part computes the outputs {draft.prepared.lost_outputs}, since no group names them"
    if result.plan.user_rules and (options.exact or not options.level):
        cause = "exact allows only rules that are known to keep every bit" if options.level else "the level is 0"
        yield f"your own rules did not run, since {cause}"
