"""The linear models and the preprocessing of ai.onnx.ml."""

from typing import Any

import numpy as np

from graphlathe.ir import Array, Node, dtypes
from graphlathe.ir.dim import Dim, product
from graphlathe.ops.definition import Guess, define
from graphlathe.ops.shapes import same
from graphlathe.ops.traits import SELECTS

define("ai.onnx.ml::Binarizer ai.onnx.ml::Imputer ai.onnx.ml::Normalizer ai.onnx.ml::Scaler", shape=same)


def listed(node: Node, name: str) -> tuple[Any, ...]:
    """An attribute that is a list, which may be absent or empty."""
    return found if isinstance(found := node.attr(name), tuple) else ()


def class_labels(node: Node) -> Array:
    if names := listed(node, "classlabels_strings"):
        return np.array([name.encode(errors="surrogateescape") for name in names], object)
    return np.array(listed(node, "classlabels_ints"), np.int64)


def score_count(node: Node) -> int:
    """The rows of a LinearClassifier's coefficients. Two classes may share one."""
    return len(listed(node, "intercepts")) or len(class_labels(node))


def _samples(node: Node) -> Dim | None:
    """A vector is one sample."""
    shape = node.inputs[0].shape
    return None if not shape else shape[0] if len(shape) > 1 else 1


@define("ai.onnx.ml::LinearRegressor")
def linear_regressor(node: Node) -> Guess:
    return _samples(node), node.attr("targets")


def _label_type(node: Node) -> int:
    return dtypes.STRING if listed(node, "classlabels_strings") else dtypes.INT64


@define("ai.onnx.ml::LinearClassifier", dtype=_label_type)
def linear_classifier(node: Node) -> list[Guess]:
    count = score_count(node)
    return [(_samples(node),), (_samples(node), 2 if (count, len(class_labels(node))) == (1, 2) else count)]


@define("ai.onnx.ml::ArrayFeatureExtractor", SELECTS)
def feature_extractor(node: Node) -> Guess:
    """onnxruntime makes a row of a vector, where onnx infers a vector."""
    x, indices = (value.shape for value in node.inputs)
    return (*(x[:-1] or (1,)), None if indices is None else product(indices)) if x else None
