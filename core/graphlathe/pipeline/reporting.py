"""The report on the outcome that stands."""

import onnx
import onnxruntime

from graphlathe.ir import dtypes
from graphlathe.pipeline.attempt import Outcome
from graphlathe.pipeline.hints import explanations, suggest_options
from graphlathe.pipeline.job import Job
from graphlathe.report import Report, Seconds
from graphlathe.transforms import interface
from graphlathe.transforms.selection import unmatched
from graphlathe.version import __version__


def versions() -> dict[str, str]:
    return {"graphlathe": __version__, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


def make_report(job: Job, outcome: Outcome) -> Report:
    plan, output, before = outcome.plan, outcome.output, job.original.summary
    prepared, program = outcome.rewritten.prepared, outcome.rewritten.program
    optimized = outcome.rewritten.optimized
    equal = interface.repeated_dim_names(prepared.model) if plan.options.trust_dim_names else []
    assumptions = outcome.validation.assumptions
    assumptions[:0] = [*job.assumptions, *(f"input dims named {name} are equal" for name in equal)]
    assumptions += [entry.assumes for name, entry in plan.entries.items() if entry.assumes and name in outcome.fired]
    hints = list(suggest_options(optimized, plan, output.summary.bytes))
    hints += [f"the declared shape of the output {n!r} was wrong, and is corrected" for n in program.contract.corrected]
    hints += [
        f"keep_precision={name} matches no node of the optimized model"
        for name in unmatched(plan.options.keep_precision, optimized.model)
    ]
    if job.original.has_checksums:
        hints.append("the checksums of the external data are dropped; this report has the SHA-256 of each new file")
    if job.original.has_training_info and not prepared.model.source.training_info:
        hints.append("training_info is dropped, since it no longer fits the model's opset, types or interface")
    if batch := program.contract.batch:
        ends = [*(v.name for v in optimized.model.graph.inputs), *(e.name for e in optimized.model.graph.outputs)]
        changed = {plan.options.rename.get(name, name) for name in (*batch.inputs, *batch.outputs)}
        changed |= {*batch.inputs, *batch.outputs}
        hints += [f"{name!r} keeps its shape, and is shared by all rows" for name in ends if name not in changed]
    assumptions += [
        f"the values of {name!r} fit {dtypes.NAMES[new]}"
        for name, (old, new) in program.contract.types.items()
        if not dtypes.holds_every(old, new)
    ]
    if output.parts and prepared.lost_outputs:
        hints.append(f"no part computes the outputs {prepared.lost_outputs}, since no group names them")
    if plan.user_rules and (plan.options.exact or not plan.options.level):
        cause = "exact allows only rules that are known to keep every bit" if plan.options.level else "the level is 0"
        hints.append(f"your own rules did not run, since {cause}")
    if precision := program.contract.precision:
        precision.errors = outcome.validation.errors
        precision.error = max((entry.error for entry in precision.errors if entry.error is not None), default=None)
    return Report(
        id=job.task.id,
        versions=versions(),
        files=outcome.files,
        before=before,
        after=output.summary,
        new_op_types=sorted(output.summary.op_types.keys() - before.op_types.keys()),
        input_mask=prepared.input_mask,
        output_mask=prepared.output_mask,
        parts=output.parts,
        duplicated_bytes=output.duplicated_bytes,
        passes=outcome.rewritten.passes,
        memo=program.optimizer.bodies.use,
        kernels=program.effects.kernels,
        validation=outcome.validation,
        hints=hints,
        explanations=explanations(optimized, plan),
        trace=optimized.trace or [],
        precision=program.contract.precision,
        source=job.task.label(job.task.source) or None,
        options=job.task.options.model_dump(mode="json", exclude_defaults=True),
        seconds=Seconds.model_validate(job.stage.seconds),
    )
