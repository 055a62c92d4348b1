"""The report on the result that stands."""

from collections.abc import Iterator

import onnx

from graphlathe import runtime
from graphlathe.matching.selection import unmatched
from graphlathe.options import JoinOptions
from graphlathe.passes import interface
from graphlathe.pipeline.attempt import Result
from graphlathe.pipeline.draft import Draft
from graphlathe.pipeline.hints import explanations, suggest_options
from graphlathe.pipeline.job import Job
from graphlathe.pipeline.output import masks
from graphlathe.report import Precision, Report, Seconds, Validation
from graphlathe.version import __version__
from graphlathe.wording import Plain, once

_EQUAL_DIMS = "input dims of one name are equal, for {}"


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
        runtime=result.runtime,
        precision=_precision(result),
        source=job.task.label(job.task.source) or None,
        other=(other and job.task.label(other)) or None,
        options=job.task.options.model_dump(mode="json", exclude_defaults=True),
        seconds=Seconds.model_validate(job.stage.seconds),
    )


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
