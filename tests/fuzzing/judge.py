"""Whether a model is optimized into one that computes the same."""

from collections import Counter

import numpy as np
import onnx

from fuzzing.reference import operands_of, results_of, run_all
from graphs import fired, optimize
from rule_cases import EXACT

ASSUME_FINITE = {"fuse_attention": "Attention", "fuse_lp_normalization": "LpNormalization"}
"""The rules whose entry in the report's `assumptions` rules out some inputs to the op that they make."""


def is_close(want, got, tolerance):
    if want.shape != got.shape or want.dtype != got.dtype or want.dtype.kind != "f":
        return want.dtype == got.dtype and np.array_equal(want, got)
    sizes = np.abs(want[np.isfinite(want)].astype(np.float64))
    return np.allclose(got, want, rtol=tolerance, atol=tolerance * max(1, sizes.max(initial=0)), equal_nan=True)


def fault_in(proto, counts=None):
    """What is wrong with the optimized model, or None."""
    try:
        runs = results_of(proto)
        if b"Dropout" in proto.SerializeToString():  # it may have become random
            np.testing.assert_equal(runs, results_of(proto))
    except Exception:
        return None
    try:
        after, report = optimize(proto)
        onnx.checker.check_model(after)
        rules = fired(report)
        if "fuse_attention" in rules:  # the one exception to law 7
            runs = [run for run in runs if all(array.size for array in run[0].values())]
        gotten = run_all(after, [feed for feed, _ in runs])
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:200]}"
    (Counter() if counts is None else counts).update({"graphs", *rules})
    text = onnx.printer.to_text(proto)
    is_half = "float16" in text or b"to\x18\n" in proto.SerializeToString()
    # onnxruntime skips some float16 roundings, depending on what stands between two ops.
    tolerance = 2e-2 if is_half else 0 if rules <= EXACT else 1e-4
    # Its vector and scalar code for Exp of doubles differ in the last bit, so an element's position matters.
    if "Exp (" in text and "double" in text:
        tolerance = max(tolerance, 1e-14)
    for index, ((feed, wanted), got) in enumerate(zip(runs, gotten, strict=True)):
        for position, (a, b) in enumerate(zip(wanted, got, strict=True)):
            if is_close(a, b, tolerance):
                continue
            may_differ = tolerance and (a.shape, a.dtype) == (b.shape, b.dtype)
            if not may_differ or not (
                breaks_an_assumption(after, rules, feed) or is_chaotic(proto, index, position, a, is_half)
            ):
                return f"output {position} differs in run {index}"
    return None


def is_chaotic(proto, run, position, wanted, is_half):
    """Whether the original itself gives another result when its inputs move by a few units in the last place."""
    nudges = (2e-3, -2e-3) if is_half else (1e-6, -1e-6, 3e-7)
    return not all(
        is_close(wanted, results_of(proto, nudge)[run][1][position], 1e-2 if is_half else 5e-5) for nudge in nudges
    )


def breaks_an_assumption(after, rules, feed):
    found = operands_of(after, [op for rule, op in ASSUME_FINITE.items() if rule in rules], feed)
    return any(not np.isfinite(array).all() for _, arrays in found or () for array in arrays[:3])
