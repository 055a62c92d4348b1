"""Whether a model is optimized into one that computes the same, and is what its options ask for."""

import functools
import re
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

import graphlathe
from fuzzing.budgets import INTEGERS, broken_budget, has_budgets
from fuzzing.case import case_of, cast, is_finite
from fuzzing.editing import as_text, graphs_in, names, nodes_in
from fuzzing.excuses import (
    breaks_an_assumption,
    differing,
    equal_by_the_reference,
    had_a_wrong_size,
    has_a_disputed_rank,
    infinities_met,
    is_a_finer_sigmoid,
    tolerance_for_exact_rules,
)
from fuzzing.noise import BFLOAT16_NOISE, FLOAT_NOISE, HALF_NOISE, distance, shaker
from fuzzing.processing import PROCESSING
from fuzzing.reference import run_all
from fuzzing.refusals import is_explained
from graphlathe.pipeline import list_rules
from graphs import fired

ROUNDING, HALF, BRAIN_FLOAT = 2e-5, 5e-3, 2e-2
_NOISE = {HALF: HALF_NOISE, BRAIN_FLOAT: BFLOAT16_NOISE}
_NOISE_FACTOR = 6
_SMALL_INTEGERS = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.INT4, onnx.TensorProto.UINT4)
_catalogue = {}


def _rules_in(report):
    """Listing the rules is slow, so that happens only when a new name fires, as one that a test has planted."""
    if not fired(report) <= _catalogue.keys():
        _catalogue.update(dict.fromkeys(fired(report)) | {info.name: info for info in list_rules()})
    return {name: _catalogue[name] for name in fired(report) if _catalogue[name]}


def fault_in(proto):
    """What is wrong with the optimized model, or with the refusal to make one, or None."""
    return (case := case_of(proto)) and fault_of(case, Counter())


def fault_of(case, counts):
    counts.update(f"option {name}" for name, value in case.options.items() if value not in ("off", "auto"))
    try:
        try:
            after, report = case.optimized()
        except graphlathe.GraphlatheError as refusal:
            if not is_explained(case, refusal):
                return f"refused: {refusal}"
            counts["refusals"] += 1
            return None
        rules = _rules_in(report)
        counts.update({"graphs", *rules})
        onnx.checker.check_model(after, full_check=_passes_full_check(case.source) and not case.state)
        if ignored := next(_ignored_options(case, after, rules), None):
            return f"{ignored} is not honoured"
        if has_budgets(case.options):
            if report.validation.status == "unverified":  # it claims nothing
                return None
            counts["budgets"] += 1
            return broken_budget(case, case.runnable(after), report)
        return _difference(case, case.runnable(after), rules)
    except Exception as error:
        if "opset" in case.options and re.search(r"not find an implementation for Random\w+\(22\)", str(error)):
            return None  # valid ONNX, which only validation refuses
        return f"{type(error).__name__}: {str(error)[:200]}"


def _ignored_options(case, after, rules):
    options, graph, nodes = case.options, after.graph, nodes_in(after)
    types = {i.name: i.type.tensor_type.elem_type for i in (*graph.input, *graph.output)}
    domains = {"", "local", *(node.domain for node in nodes_in(case.source))} - {"ai.graphlathe"}
    domains |= {"com.microsoft"} if options.get("target") in ("cuda", "onnxruntime", "webgpu") else set()
    domains |= {"ai.graphlathe.kernel"} if "kernels" in options else set()
    domains |= {"ai.graphlathe"} if case.state and options.get("effects") != "lower" else set()
    values = {*names(graph), *types, *(tensor.name for tensor in graph.initializer)}
    is_honoured = {
        "the set of domains": {node.domain for node in nodes} <= domains,
        "avoid": not any(node.op_type in options.get("avoid", ()) for node in nodes),
        "opset": all(options.get("opset", o.version) == o.version for o in after.opset_import if not o.domain),
        "exact": "exact" not in options or all(rule.exact for rule in rules.values()),
        "skip": not any(rule.family in options.get("skip", ()) for rule in rules.values()),
        "keep": values.issuperset(options.get("keep", ())),
        "rename": types.keys() >= set(case.new_names.values()),
        "io_types": all(
            types.get(case.new_names.get(name, name)) == helper.np_dtype_to_tensor_dtype(dtype)
            for name, dtype in case.new_types.items()
        ),
        "a sample that does not fit io_types": not any(map(case.misfits, case.samples)),
        "precision": options.get("precision") not in INTEGERS or _has_small_integers(after),
    }
    return (name for name, holds in is_honoured.items() if not holds)


def _has_small_integers(proto):
    tensors = (tensor for graph in graphs_in(proto.graph) for tensor in graph.initializer)
    return any(tensor.data_type in _SMALL_INTEGERS for tensor in tensors)


def _difference(case, after, rules):
    if [info.name for info in after.graph.output] != [case.new_names.get(name, name) for name in case.outputs]:
        return "the outputs have other names"
    tolerance = tolerance_for(case, rules)
    noise = functools.cache(lambda: shaker(case.reference, _NOISE.get(tolerance, FLOAT_NOISE)))
    for index, (feed, wanted, given, results) in enumerate(_runs(case, after, rules, tolerance)):
        spreads = functools.cache(lambda feed=feed, wanted=wanted: noise()(feed, wanted))
        for position, (name, want, got) in enumerate(zip(case.outputs, wanted, results, strict=False)):
            if want.shape != got.shape and want.size == got.size == 0 and had_a_wrong_size(case.source, after):
                continue
            dtype = case.new_types.get(name, want.dtype)
            is_right = _agrees(want, got, dtype, tolerance, lambda spreads=spreads, at=position: spreads()[at])
            is_right = is_right or is_a_finer_sigmoid(case, want, got)
            is_right = is_right or (tolerance == HALF and equal_by_the_reference(case.reference, after, feed, given))
            if not (is_right or (tolerance >= ROUNDING and breaks_an_assumption(after, rules.keys(), given))):
                return f"output {position} differs in run {index}"
    return None


def _runs(case, after, rules, tolerance):
    """Each run that the result must match: the original's feed and results, and its own."""
    runs = [(feed, wanted, case.feed_of(after, feed | case.named(wanted))) for feed, wanted in case.runs]
    runs = [run for run in runs if _is_promised([*run[0].values(), *run[2].values()], rules, tolerance)]
    return [(*run, results) for run, results in zip(runs, run_all(after, [run[2] for run in runs]), strict=True)]


def _passes_full_check(proto):
    """onnxruntime also runs some models that the checker refuses."""
    if has_a_disputed_rank(proto):
        return False
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _is_promised(arrays, rules, tolerance):
    if "fuse_attention" in rules and not all(array.size for array in arrays):
        return False  # Attention is not promised for empty inputs
    return tolerance < ROUNDING or is_finite(dict(enumerate(arrays)))


def _agrees(want, got, dtype, tolerance, spread):
    """`dtype` is the type that the output should have now."""
    is_retyped, want = dtype != want.dtype, cast(want, dtype)
    if want.dtype != got.dtype:
        return False
    if want.shape != got.shape:
        return tolerance >= ROUNDING and want.size > 0 and np.isinf(spread()).all()
    wrong = differing(want, got, tolerance)
    if tolerance >= ROUNDING:
        wrong &= ~infinities_met(want, got)
    if tolerance == HALF and want.dtype.kind == "f":  # float16 has few digits left below 6e-5
        wrong &= distance(want, got) > 1e-4
    if tolerance and is_retyped and want.dtype.kind == "f":  # a last bit may tip the rounding to the new type
        wrong &= differing(want, got, float(ml_dtypes.finfo(dtype).eps))
    if not wrong.any() or tolerance < 1e-14:
        return not wrong.any()
    return bool((distance(want, got) <= _NOISE_FACTOR * spread())[wrong].all())


def tolerance_for(case, rules):
    """As a share of each element's size, or 0 for equal bits."""
    if case.is_bfloat16:  # a folded constant is rounded, but the widened original rounds nothing
        return BRAIN_FLOAT
    text, options = as_text(case.plain), case.options
    # onnxruntime skips some float16 roundings, depending on what stands between two ops.
    if "float16" in text or b"to\x18\n" in case.plain.SerializeToString() or options.get("precision") == "fp16":
        return HALF
    # Another version of an op has another kernel, and so has a decomposition.
    if not all(rule.exact for rule in rules.values()) or options.keys() & {
        "opset",
        "avoid",
        "precision",
        "target",
        *PROCESSING,
    }:
        return ROUNDING
    return tolerance_for_exact_rules(text)
