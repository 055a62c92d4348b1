"""Whether a model is optimized into one that computes the same."""

import functools
import re
from collections import Counter

import numpy as np
import onnx

import graphlathe
from fuzzing.editing import WITH_TUPLES, options_of, through_tuples, with_outputs
from fuzzing.excuses import (
    breaks_an_assumption,
    differing,
    equal_by_the_reference,
    had_a_wrong_size,
    infinities_met,
    tolerance_for_exact_rules,
)
from fuzzing.noise import distance, spreads
from fuzzing.reference import results_of, run_all
from graphlathe.pipeline import list_rules
from graphs import fired, optimize

ROUNDING, HALF = 2e-5, 5e-3
_NOISE_FACTOR = 6


def reference_for(proto):
    """The model itself or, for a cut, the model with the values at the cut as its outputs."""
    options = options_of(proto)
    borders = [name for name in options.get("inputs", ()) if all(name != info.name for info in proto.graph.input)]
    return with_outputs(proto, [*options["outputs"], *borders]) if "outputs" in options else proto


def fault_in(proto, counts=None):
    """What is wrong with the optimized model, or None."""
    options, reference = options_of(proto), reference_for(proto)
    try:
        runs = results_of(reference, with_extremes=True)
        if reference is not proto:
            results_of(proto)
        if b"Dropout" in proto.SerializeToString():  # it may have become random
            np.testing.assert_equal(runs, results_of(reference, with_extremes=True))
    except Exception:
        return None
    try:
        if proto.doc_string == WITH_TUPLES:
            after, report = optimize(through_tuples(proto), effects="lower")
        else:  # float16 promises only the ranges that it has seen
            samples = [feed for feed, _ in runs if _is_finite(feed)] if "precision" in options else []
            after, report = optimize(proto, samples=samples, **options)
        if {node.domain for node in after.graph.node} - {node.domain for node in proto.graph.node} - {"", "local"}:
            return "the default target has made an op that is not standard"
        onnx.checker.check_model(after, full_check=_passes_full_check(proto))
        rules = fired(report) & {info.name for info in list_rules()}
        tolerance = tolerance_for(proto, rules, options)
        runs = [run for run in runs if _is_promised(run[0] | _feed_of(after, reference, *run), rules, tolerance)]
        feeds = [_feed_of(after, reference, *run) for run in runs]
        gotten = run_all(after, feeds)
    except (graphlathe.InvalidOption, graphlathe.ValidationFailed) as refusal:
        return None if options.keys() & {"opset", "outputs", "precision"} else f"refused: {refusal}"
    except Exception as error:
        if "opset" in options and re.search(r"Could not find an implementation for Random\w+\(22\)", str(error)):
            return None  # valid ONNX, which only validation refuses
        return f"{type(error).__name__}: {str(error)[:200]}"
    (Counter() if counts is None else counts).update({"graphs", *rules})
    for index, ((feed, wanted), given, results) in enumerate(zip(runs, feeds, gotten, strict=True)):
        noise = functools.cache(functools.partial(spreads, reference, feed, wanted, tolerance == HALF))
        for position, (want, got) in enumerate(zip(wanted, results, strict=False)):
            if want.shape != got.shape and want.size == got.size == 0 and had_a_wrong_size(proto, after):
                continue
            is_right = _agrees(want, got, tolerance, lambda noise=noise, position=position: noise()[position])
            is_right = is_right or (tolerance == HALF and equal_by_the_reference(reference, after, feed))
            if not (is_right or (tolerance >= ROUNDING and breaks_an_assumption(after, rules, given))):
                return f"output {position} differs in run {index}"
    return None


def _feed_of(after, reference, feed, results):
    """A cut model also takes the values that the reference has at the cut."""
    known = feed | {info.name: array for info, array in zip(reference.graph.output, results, strict=True)}
    return {info.name: known[info.name] for info in after.graph.input if info.name in known}


def _passes_full_check(proto):
    """onnxruntime also runs some models that the checker refuses."""
    # The checker and onnxruntime give such a split different ranks, which shows once the checker knows a shape.
    if re.search(r"SplitToSequence <[^>]*keepdims: int = 0[^>]*> \([^),]+,", onnx.printer.to_text(proto)):
        return False
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _is_promised(feed, rules, tolerance):
    if "fuse_attention" in rules and not all(array.size for array in feed.values()):
        return False  # the one exception to law 7
    return tolerance < ROUNDING or _is_finite(feed)


def _is_finite(feed):
    return all(np.isfinite(array).all() for array in feed.values() if array.dtype.kind == "f")


def _agrees(want, got, tolerance, spread):
    if want.dtype != got.dtype:
        return False
    if want.shape != got.shape:
        return tolerance >= ROUNDING and want.size > 0 and np.isinf(spread()).all()
    wrong = differing(want, got, tolerance)
    if tolerance >= ROUNDING:
        wrong &= ~infinities_met(want, got)
    if tolerance == HALF and want.dtype.kind == "f":  # float16 has few digits left below 6e-5
        wrong &= distance(want, got) > 1e-4
    if not wrong.any() or tolerance < 1e-14:
        return not wrong.any()
    return bool((distance(want, got) <= _NOISE_FACTOR * spread())[wrong].all())


def tolerance_for(proto, rules, options):
    """As a share of each element's size, or 0 for equal bits."""
    text = onnx.printer.to_text(proto)
    # onnxruntime skips some float16 roundings, depending on what stands between two ops.
    if "float16" in text or b"to\x18\n" in proto.SerializeToString() or options.get("precision") == "fp16":
        return HALF
    if not rules <= {info.name for info in list_rules() if info.exact}:
        return ROUNDING
    # Another version of an op has another kernel.
    return ROUNDING if "opset" in options else tolerance_for_exact_rules(text)
