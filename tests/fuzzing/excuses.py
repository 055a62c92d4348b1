"""The differences that are no fault. CONTRIBUTING.md lists them."""

import re

import numpy as np
from onnx.reference import ReferenceEvaluator

from fuzzing.editing import nodes_in
from fuzzing.noise import distance
from fuzzing.reference import operands_of


def differing(want, got, tolerance):
    """Where two tensors of one shape and type differ by more than a share of the wanted element's own size."""
    if want.dtype.kind != "f":
        return want != got
    if not tolerance:  # which tells the zeros apart
        return (distance(want, got) > 0) | ((want == 0) & (np.signbit(want) != np.signbit(got)))
    size = np.where(np.isfinite(want), np.abs(want), 0).astype(np.float64)
    return distance(want, got) > tolerance * size + np.finfo(want.dtype).tiny


def tolerance_for_exact_rules(text):
    """onnxruntime's vector and scalar code for some ops differ in the last bits, so an element's position matters.
    Its Where turns -0 into 0 on one side only."""
    if re.search(r"= (Acos|Asin|Atan|Celu|Cos|Elu|Log|Mish|Selu|Sin|Softplus) ", text):
        return 1e-6
    if "double" in text and re.search(r"= (Exp|Sigmoid|Tanh) ", text):
        return 1e-14
    return 1e-300 if "= Where " in text else 0


def infinities_met(want, got):
    """Where NaN stands for an infinity. In a sum, that depends on the order of the terms."""
    if want.dtype.kind != "f":
        return np.zeros(want.shape, bool)
    return (np.isnan(want) & np.isinf(got)) | (np.isinf(want) & np.isnan(got))


def is_a_finer_sigmoid(case, want, got):
    """onnxruntime's Sigmoid is only right to 10⁻⁷, and gives 0 below that. Its decomposition does not."""
    is_spelled_out = "Sigmoid" in case.options.get("avoid", ()) and want.shape == got.shape and want.dtype.kind == "f"
    return is_spelled_out and bool((distance(want, got) <= 2e-7).all())


def equal_by_the_reference(before, after, feed, given):
    """onnxruntime skips float16 roundings unless an op such as Identity stands between. ONNX's evaluator skips none."""
    try:
        with np.errstate(all="ignore"):
            np.testing.assert_equal(
                ReferenceEvaluator(before).run(None, feed), ReferenceEvaluator(after).run(None, given)
            )
    except Exception:
        return False
    return True


def _has_tiny_norm(node, x):
    axis = next(attribute.i for attribute in node.attribute if attribute.name == "axis")
    return _is_not_finite(node, x) or (np.linalg.norm(x.astype(np.float64), axis=axis) <= 1.01e-12).any()


def _underflows(node, x):
    return _is_not_finite(node, x) or (x.size and np.ptp(x.astype(np.float64)) > -np.log(np.finfo(x.dtype).tiny))


def _has_subnormal_divisor(node, x, y):
    return y.dtype.kind == "f" and ((y != 0) & (np.abs(y) < np.finfo(y.dtype).tiny)).any()


def _is_not_finite(node, *arrays):
    return not all(np.isfinite(array).all() for array in arrays[:3])


ASSUMING = {
    "divide_instead_of_reciprocal": ("Div", _has_subnormal_divisor),
    "fold_pad_into_max_pool": ("MaxPool", _is_not_finite),
    "fuse_attention": ("Attention", _is_not_finite),
    "fuse_log_softmax": ("LogSoftmax", _underflows),
    "fuse_lp_normalization": ("LpNormalization", _has_tiny_norm),
}
"""For each rule with an entry in the report's `assumptions`: its op, and which inputs that entry rules out."""


def breaks_an_assumption(after, rules, feed):
    checks = dict(ASSUMING[rule] for rule in rules & ASSUMING.keys())
    return any(checks[node.op_type](node, *arrays) for node, arrays in operands_of(after, list(checks), feed) or ())


def had_a_wrong_size(before, after):
    """Whether a size that a body declared was corrected. After zero trips, onnxruntime shapes a result by those."""

    def sizes(graph):
        bodies = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
        shapes = [info.type.tensor_type.shape.dim for body in bodies for info in body.output]
        return {tuple(dim.dim_value for dim in shape) for shape in shapes}.union(*map(sizes, bodies))

    return not sizes(after.graph) <= sizes(before.graph)


def has_a_disputed_rank(proto):
    """With a split and `keepdims=0`, onnx's inference and onnxruntime give the parts of a sequence different ranks."""
    splits = (node for node in nodes_in(proto) if node.op_type == "SplitToSequence" and len(node.input) > 1)
    return any(attribute.name == "keepdims" and not attribute.i for node in splits for attribute in node.attribute)
