"""Seeing to it that an int8 result is worth having in the target's own runtime."""

from contextlib import suppress

from graphlathe.compress.int8.scheme import WeightsOnly
from graphlathe.errors import CannotConvert
from graphlathe.pipeline.attempt import Result
from graphlathe.pipeline.compression import compressed
from graphlathe.pipeline.job import Job
from graphlathe.report import Speed
from graphlathe.runtime import RunFailed
from graphlathe.validation import timing

_INTEGER_OPS = ("DynamicQuantizeLinear", "MatMulInteger", "QuantizeLinear", "DequantizeLinear")


def in_int8(job: Job, precise: Result) -> Result:
    """If the user left `activations` open and the runtime fails at integers, only the weights are in int8."""
    result, target = compressed(job, precise, "int8"), precise.plan.target
    if not (job.backend and precise.plan.is_run and result.runtime):
        return result
    fault, speed = _fault(result, precise), _speed(job, precise, result)
    if not fault and speed and speed.verdict == "slower" and target.int8.has_doubtful_products:
        fault = f"ran integer products at {speed.speedup:.1f} times the float model's speed on this CPU"
    loss = result.draft.contract.loss
    if fault and loss and loss.report.activations.keys() - {"float"}:
        if not precise.plan.options.activations and (plainer := _weights_only(job, precise)):
            result.discard()
            result, speed = plainer, _speed(job, precise, plainer)
            result.draft.contract.hints.append(f"activations stay in float, since {target.title} {fault}")
        elif _fault(result, precise):
            result.draft.contract.hints.append(
                f"{target.title} {fault}, so it computes in float; try activations=float"
            )
    if speed and speed.verdict == "slower":
        result.draft.contract.hints.append(
            f"in {target.title} on this CPU, the int8 result is slower than the model in float: "
            f"{speed.after_ms:.3g} ms against {speed.before_ms:.3g} ms"
        )
    return result


def _fault(result: Result, precise: Result) -> str | None:
    """An integer op that was spelled out rounds like the real one, and is slower than no rounding at all."""
    if result.runtime and result.runtime.status == "failed":
        return "does not take the integer ops"
    mended = {each.op for kind, each in result.plan.distrusted.items() if kind not in precise.plan.distrusted}
    return next((f"does not take its {op}" for op in _INTEGER_OPS if op in mended), None)


def _weights_only(job: Job, precise: Result) -> Result | None:
    with suppress(CannotConvert):
        if (result := compressed(job, precise, "int8", WeightsOnly)).is_right:
            return result
        result.discard()
    return None


def _speed(job: Job, precise: Result, result: Result) -> Speed | None:
    """Against the same model in float, which the runtime is known to take."""
    if not result.is_right or job.is_short_of_time():
        return None
    job.stage.progress("time int8 against float")
    before, after = (job.sure_reference.runner(r.paths, r.draft.contract) for r in (precise, result))
    with job.stage("validate"), suppress(RunFailed):
        if len(after.parts) == 1:
            return timing.race(before, after, job.validator.typical_feed, result.plan.options.threads, job.backend)
    return None
