"""Whether a model is optimized into one that computes the same."""

from collections import Counter

import numpy as np
import onnx

from fuzzing.editing import WITH_TUPLES, through_tuples
from fuzzing.excuses import (
    breaks_an_assumption,
    had_a_wrong_size,
    is_chaotic,
    is_close,
    only_infinities_met,
    tolerance_for_exact_rules,
)
from fuzzing.reference import results_of, run_all
from graphlathe.rewrite.registry import REWRITES
from graphs import fired, optimize

ROUNDING = 1e-4


def fault_in(proto, counts=None):
    """What is wrong with the optimized model, or None."""
    try:
        runs = results_of(proto)
        if b"Dropout" in proto.SerializeToString():  # it may have become random
            np.testing.assert_equal(runs, results_of(proto))
    except Exception:
        return None
    try:
        has_tuples = proto.doc_string == WITH_TUPLES
        after, report = optimize(through_tuples(proto), effects="lower") if has_tuples else optimize(proto)
        onnx.checker.check_model(after)
        rules = fired(report) & REWRITES.keys()
        runs = dict(enumerate(runs))
        if "fuse_attention" in rules:  # the one exception to law 7
            runs = {index: run for index, run in runs.items() if all(array.size for array in run[0].values())}
        gotten = run_all(after, [feed for feed, _ in runs.values()])
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:200]}"
    (Counter() if counts is None else counts).update({"graphs", *rules})
    tolerance, is_half = tolerance_for(proto, rules)

    def agree(index, feed, position, want, got):
        if want.shape != got.shape:
            return want.size == got.size == 0 and had_a_wrong_size(proto, after)
        if is_close(want, got, tolerance):
            return True
        if want.dtype != got.dtype or tolerance < 1e-14:
            return False
        if tolerance >= ROUNDING and only_infinities_met(want, got, tolerance):
            return True
        return breaks_an_assumption(after, rules, feed) or is_chaotic(proto, index, position, want, is_half)

    for (index, (feed, wanted)), results in zip(runs.items(), gotten, strict=True):
        for position, pair in enumerate(zip(wanted, results, strict=True)):
            if not agree(index, feed, position, *pair):
                return f"output {position} differs in run {index}"
    return None


def tolerance_for(proto, rules):
    """0 for equal bits. Also whether the model computes in float16."""
    text = onnx.printer.to_text(proto)
    # onnxruntime skips some float16 roundings, depending on what stands between two ops.
    if "float16" in text or b"to\x18\n" in proto.SerializeToString():
        return 2e-2, True
    if not all(REWRITES[name].exact for name in rules):
        return ROUNDING, False
    return tolerance_for_exact_rules(text), False
