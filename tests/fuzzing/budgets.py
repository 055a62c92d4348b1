"""The error of a lossy result, by the definitions in docs/validation.md. It shares no code with the validator."""

import numpy as np
import onnxruntime

from fuzzing.reference import operands_of, run
from graphs import session

INTEGERS = ("int8", "int4")
_STEPS, _DEFAULT_BUDGET, _MOST_PARTS, _FILL = 3, 0.05, 16, 1e4
_SLACK = 1.02
"""Two sessions may add in different orders, which moves a few values across a step of int8."""


def has_budgets(options):
    """Whether budgets take the place of the tolerance."""
    precision = options.get("precision")
    return precision in INTEGERS or (precision == "fp16" and bool(options.keys() & {"max_error", "metric"}))


def _flat(arrays):
    return np.concatenate([array.reshape(-1) for array in arrays])


def _rows(wanted, gotten):
    pairs = (pair for pair in zip(wanted, gotten, strict=True) if pair[0].size)
    return [
        rows for want, got in pairs for rows in zip(*(a.reshape(-1, a.shape[-1]) for a in (want, got)), strict=True)
    ]


def _without_fills(want, got):
    """The networks fill their masks with one number."""
    is_kept = (want != -_FILL) | (np.abs(got + _FILL) > _FILL / 100)
    return want[is_kept], got[is_kept]


def relative(wanted, gotten):
    want, got = _without_fills(_flat(wanted), _flat(gotten))
    return np.linalg.norm(got - want) / np.linalg.norm(want) if (want != got).any() else 0


def absolute(wanted, gotten):
    return np.abs(_flat(gotten) - _flat(wanted)).max(initial=0)


def cosine(wanted, gotten):
    rows = [_without_fills(want, got) for want, got in _rows(wanted, gotten)]
    return max((1 - a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1) for a, b in rows if (a != b).any()), default=0)


def top1(wanted, gotten):
    return np.mean([want[got.argmax()] < want.max() for want, got in _rows(wanted, gotten)] or [0])


def kl(wanted, gotten):
    logs = [[row - np.logaddexp.reduce(row) for row in pair] for pair in _rows(wanted, gotten)]
    return np.mean([np.exp(want) @ (want - got) for want, got in logs] or [0])


def mismatch(wanted, gotten):
    """The validator discounts the commonest value, so its figure is at least this."""
    return np.mean(_flat(wanted) != _flat(gotten)) if _flat(wanted).size else 0


MEASURES = {measure.__name__: measure for measure in (relative, absolute, cosine, top1, kl, mismatch)}


def _steps(case, sample, compute):
    """Each model gets its own state back, so that errors add up as they do in use."""
    steps = [compute(sample)]
    while case.state and len(steps) < _STEPS:
        steps.append(compute(sample | {past: steps[-1][present] for past, present in case.state.items()}))
    return steps


def _parts(case, name, feeds, wanted, gotten):
    """The whole output, and each operand of a Concat that makes it."""
    yield wanted, gotten
    node = next((node for node in case.reference.graph.node if name in node.output), None)
    if node is not None and node.op_type == "Concat" and len(node.input) <= _MOST_PARTS:
        axis, found = node.attribute[0].i, [operands_of(case.reference, ["Concat"], feed) for feed in feeds[:1]]
        sizes = [[a.shape[axis] for a in arrays] for other, arrays in found[0] or () if name in other.output]
        if sizes and all(want.shape[axis] == sum(sizes[0]) for want in wanted):
            pieces = [[np.split(a, np.cumsum(sizes[0])[:-1], axis) for a in arrays] for arrays in (wanted, gotten)]
            parts = zip(*(zip(*side, strict=True) for side in pieces), strict=True)
            yield from (part for part in parts if _flat(part[0]).any())  # zeros have no scale of their own


def _error(case, name, measure, wanted, gotten):
    if any(want.shape != got.shape for want, got in zip(wanted, gotten, strict=True)):
        return np.inf
    if wanted[0].dtype == np.float16:  # a wider type for the output may show digits that the original has rounded off
        gotten = [got.astype(np.float16) for got in gotten]
    wanted, gotten = ([array.astype(np.float64) for array in arrays] for arrays in (wanted, gotten))
    for want, got in zip(wanted, gotten, strict=True):
        is_odd = ~(np.isfinite(want) & np.isfinite(got))
        if not np.array_equal(want[is_odd], got[is_odd], equal_nan=True):
            return np.inf
        want[is_odd] = got[is_odd] = 0
    parts = _parts(case, name, case.samples, wanted, gotten) if measure == "relative" else [(wanted, gotten)]
    with np.errstate(all="ignore"):
        return max(float(MEASURES[measure](*part)) for part in parts)


def as_deployed(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def _runs_as_deployed(proto, samples):
    try:
        runner = as_deployed(proto)
        return all(run(runner, sample, 0) for sample in samples)
    except Exception:
        return False


def _proves_something(case, original, sample):
    """A state may outgrow the shape that its input declares."""
    try:
        steps = _steps(case, sample, lambda feed: case.named(run(original, feed, 0)))
    except Exception:
        return False
    return any(array.size for array in steps[0].values())


def errors_of(case, after, samples):
    """For each output that is judged: its name, its measure, its error on the samples and its budget."""
    options, original = case.options, session(case.reference)
    spare = session(case.reference)  # a random op's noise depends on the runs before
    samples = [sample for sample in samples if _proves_something(case, spare, sample)]
    result = (as_deployed if _runs_as_deployed(case.reference, samples) else session)(after)

    def by_result(feed):
        values = dict(zip((o.name for o in after.graph.output), run(result, case.feed_of(after, feed), 0), strict=True))
        return {name: values[case.new_names.get(name, name)] for name in case.outputs}

    wanted = [s for sample in samples for s in _steps(case, sample, lambda f: case.named(run(original, f, 0)))]
    gotten = [step for sample in samples for step in _steps(case, sample, by_result)]
    metrics = {entry["output"]: entry for entry in options.get("metric", ())}
    for name in (name for name in case.outputs if wanted and name not in case.state.values()):
        entry = metrics.get(name, {"measure": "relative" if wanted[0][name].dtype.kind == "f" else "mismatch"})
        if (measure := entry["measure"]) != "ignore":
            error = _error(case, name, measure, *([step[name] for step in steps] for steps in (wanted, gotten)))
            yield name, measure, error, entry.get("budget") or options.get("max_error", _DEFAULT_BUDGET)


def broken_budget(case, after, report):
    """People act on the reported error too, so it must not flatter."""
    for name, measure, error, budget in errors_of(case, after, case.samples):
        if not error <= budget * _SLACK:
            return f"a budget is broken: {name!r} has a {measure} error of {error:.3g}, over {budget}"
        names = {name, case.new_names.get(name, name)}
        reported = max((entry.error or 0 for entry in report.validation.errors if entry.output in names), default=0)
        if error > reported * _SLACK + budget / 100:
            return f"the report understates an error: {name!r} has a {measure} error of {error:.3g}, not {reported:.3g}"
    return None
