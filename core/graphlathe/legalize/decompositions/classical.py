"""The linear models and the preprocessing of ai.onnx.ml. Where their specification is silent, onnxruntime decides."""

import math
from collections.abc import Sequence

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.legalize.decomposer import Decomposer, Decompositions, cast, rank_of, type_of
from graphlathe.ops.standard.classical import class_labels, listed, score_count
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()


def _by_feature(numbers: Sequence[float], x: Value, build: Decomposer) -> Value:
    require(len(numbers) == 1 or (numbers and rank_of(x) <= 2), "its input is no table of features")
    return build.const(np.array(numbers[0] if len(numbers) == 1 else numbers, dtypes.to_numpy(type_of(x))))


def _as_rows(x: Value, build: Decomposer) -> Value:
    return build.op("Unsqueeze", x, [0]) if rank_of(x) == 1 else x


@decomposition("ai.onnx.ml::Scaler")
def scaler(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    x = x if x.dtype == dtypes.DOUBLE else cast(x, dtypes.FLOAT, build)
    for op, name in (("Sub", "offset"), ("Mul", "scale")):
        x = build.op(op, x, _by_feature(numbers, x, build)) if (numbers := listed(node, name)) else x
    return cast(x, dtypes.FLOAT, build)


@decomposition("ai.onnx.ml::Normalizer")
def normalizer(node: Node, build: Decomposer) -> Replacement:
    """A row whose norm is 0 stays as it is."""
    x, kind = cast(node.inputs[0], dtypes.FLOAT, build), node.attr("norm")
    require(kind in ("MAX", "L1", "L2"), f"there is no norm {kind}")
    if kind == "MAX":
        norm = build.op("ReduceMax", x, [-1])
    elif kind == "L1":
        norm = build.op("ReduceSum", build.op("Abs", x), [-1])
    else:
        norm = build.op("Sqrt", build.op("ReduceSum", build.op("Mul", x, x), [-1]))
    return build.op("Div", x, build.op("Add", norm, cast(build.op("Equal", norm, 0.0), dtypes.FLOAT, build)))


@decomposition("ai.onnx.ml::Binarizer")
def binarizer(node: Node, build: Decomposer) -> Replacement:
    dtype, threshold = type_of(x := node.inputs[0]), node.attr("threshold")
    is_above = build.op("Greater", x, threshold if dtype in dtypes.FLOATS else math.floor(threshold))
    return build.op("Cast", is_above, to=dtype)


@decomposition("ai.onnx.ml::Imputer")
def imputer(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    is_float = type_of(x) in dtypes.FLOATS
    missing = node.attr("replaced_value_float" if is_float else "replaced_value_int64")
    fills = _by_feature(listed(node, "imputed_value_floats" if is_float else "imputed_value_int64s"), x, build)
    return build.op("Where", build.op("IsNaN", x) if math.isnan(missing) else build.op("Equal", x, missing), fills, x)


@decomposition("ai.onnx.ml::ArrayFeatureExtractor")
def feature_extractor(node: Node, build: Decomposer) -> Replacement:
    x, indices = node.inputs
    return build.op("Gather", _as_rows(x, build), build.op("Reshape", indices, [-1]), axis=-1)


def _scores(node: Node, count: int, build: Decomposer) -> Value:
    coefficients, intercepts = (np.array(listed(node, name), np.float32) for name in ("coefficients", "intercepts"))
    require(count and coefficients.size % count == 0, "its coefficients do not fit its outputs")
    x = cast(node.inputs[0], dtypes.FLOAT, build)
    scores = build.op("MatMul", x if x.shape is None else _as_rows(x, build), coefficients.reshape(count, -1).T)
    return build.op("Add", scores, intercepts) if intercepts.size == count else scores


def _transformed(node: Node, scores: Value, count: int, build: Decomposer) -> Value:
    if (transform := node.attr("post_transform")) == "NONE":
        return scores
    require(count > 1, "runtimes disagree on whether a single score is transformed")
    require(transform in ("LOGISTIC", "SOFTMAX"), f"no standard op computes {transform}")
    return build.op("Sigmoid", scores) if transform == "LOGISTIC" else build.op("Softmax", scores, axis=-1)


@decomposition("ai.onnx.ml::LinearRegressor")
def linear_regressor(node: Node, build: Decomposer) -> Replacement:
    count = node.attr("targets")
    return _transformed(node, _scores(node, count, build), count, build)


@decomposition("ai.onnx.ml::LinearClassifier")
def linear_classifier(node: Node, build: Decomposer) -> Replacement:
    labels, count = class_labels(node), score_count(node)
    scores = _scores(node, count, build)
    if count > 1:
        require(len(labels) == count, "its labels do not fit its scores")
        winner = build.op("ArgMax", scores, axis=1, keepdims=0)
    else:  # the one score speaks for the second class
        require(len(labels) == 2, "it has one score, and not two classes")
        require(node.attr("post_transform") != "SOFTMAX", "runtimes disagree on the Softmax of a single score")
        winner = cast(build.op("Greater", build.op("Reshape", scores, [-1]), 0.0), dtypes.INT64, build)
        against = build.op("Sub", float(node.attr("post_transform") == "NONE"), scores)
        scores = build.op("Concat", against, scores, axis=1)
    return build.op("Gather", labels, winner), _transformed(node, scores, len(labels), build)
