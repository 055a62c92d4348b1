"""Ops from before opset 7, and experimental ones that the standard has retired."""

from typing import Any

import numpy as np

from graphlathe.ir import Node, Value, dtypes, find_operator
from graphlathe.ir.operators import OLDEST_OPSET
from graphlathe.legalize.decomposer import Decomposer, Decompositions, rank_of, type_of
from graphlathe.rewrite.rule import Replacement, require

retired = Decompositions()
_GONE = ("broadcast", "consumed_inputs", "is_test", "output_sequence")


def upgrade(node: Node, build: Decomposer, source: int) -> Replacement:
    """Gives what stands for a retired op. Any other old op becomes that of opset 7, in place."""
    op_type = node.operator.op_type
    for _, way in retired.get(op_type, ()):
        if not find_operator("", op_type, max(source, OLDEST_OPSET)).is_standard:
            return way(node, build)
    new = find_operator("", op_type, OLDEST_OPSET)
    if source < OLDEST_OPSET and new.is_standard:
        inputs, attrs = list(node.inputs), dict(node.attrs)
        _modernize(node, inputs, attrs, build, source)
        node.operator, node.op, node.attrs = new, new.key, {n: v for n, v in attrs.items() if n not in _GONE}
        build.set_inputs(node, inputs)
    return None


def _modernize(node: Node, inputs: list[Value], attrs: dict[str, Any], build: Decomposer, source: int) -> None:
    match node.operator.op_type:
        case op if "broadcast" in attrs and op != "Gemm":
            if (axis := attrs.pop("axis", None)) is not None and attrs["broadcast"]:
                inputs[1] = _aligned(inputs[1], axis % rank_of(inputs[0]), inputs[0], build)
        case "Add" | "And" | "Div" | "Equal" | "Greater" | "Less" | "Mul" | "Or" | "Pow" | "Sub" | "Xor":
            attrs.pop("axis", None)
        case "PRelu" if inputs[1].rank == 1 and rank_of(inputs[0]) > 2 and inputs[1].dims == inputs[0].dims[1:2]:
            inputs[1] = _aligned(inputs[1], 1, inputs[0], build)
        case "Cast" if isinstance(attrs.get("to"), str):
            attrs["to"] = require(dtypes.NUMBERS.get(attrs["to"].lower()), f"there is no type {attrs['to']}")
        case "Concat":
            attrs.setdefault("axis", 1)
        case "GlobalLpPool" | "LpPool" if "p" in attrs:
            require(attrs["p"] % 1 == 0, "its p is no whole number")
            attrs["p"] = int(attrs["p"])
        case "Pad" if "paddings" in attrs:
            attrs["pads"] = attrs.pop("paddings")
        case "Reshape" if "shape" in attrs:
            inputs.append(build.const(attrs.pop("shape")))
        case "Selu" if source < 6:
            attrs |= {"alpha": 1.6732, "gamma": 1.0507} | attrs
        case "Split" if len(inputs) > 1:
            attrs["split"] = tuple(map(int, require(inputs.pop().const, "its sizes are computed").array().flat))
        case "Tile" if len(inputs) == 3:
            count, axis = (int(require(value.const, "its repeats are computed").array().item()) for value in inputs[1:])
            inputs[1:] = [build.const([count if n == axis else 1 for n in range(rank_of(inputs[0]))])]
        case "Upsample" if "height_scale" in attrs:
            attrs["scales"] = (1.0, 1.0, attrs.pop("height_scale"), attrs.pop("width_scale"))


def _aligned(small: Value, axis: int, large: Value, build: Decomposer) -> Value:
    """With the axes of size 1 that let its first axis broadcast against `axis`."""
    missing = range(rank_of(small), rank_of(large) - axis)
    return build.op("Unsqueeze", small, list(missing)) if missing else small


@retired("ImageScaler")
def image_scaler(node: Node, build: Decomposer) -> Replacement:
    x = node.inputs[0]
    bias = np.array(node.attrs.get("bias", [0]), dtypes.to_numpy(type_of(x))).reshape(-1, 1, 1)
    return build.op("Add", build.op("Mul", x, node.attrs.get("scale", 1.0)), bias)


@retired("Affine Scale")
def affine(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    scaled = build.op("Mul", x, node.attrs.get("alpha", node.attrs.get("scale", 1.0)))
    return build.op("Add", scaled, node.attrs.get("beta", 0.0))


@retired("ParametricSoftplus ScaledTanh")
def scaled_curve(node: Node, build: Decomposer) -> Replacement:
    type_of(x := node.inputs[0])
    curve = "Tanh" if node.operator.op_type == "ScaledTanh" else "Softplus"
    return build.op(
        "Mul", build.op(curve, build.op("Mul", x, node.attrs.get("beta", 1.0))), node.attrs.get("alpha", 1.0)
    )


@retired("Crop")
def crop(node: Node, build: Decomposer) -> Replacement:
    left, top, right, bottom = require(node.attrs.get("border"), "it has no border")
    size = node.attrs.get("scale")
    ends = [top + size[0], left + size[1]] if size else [-margin or 2**63 - 1 for margin in (bottom, right)]
    return build.op("Slice", node.inputs[0], [top, left], ends, [2, 3])


@retired("DynamicSlice")
def dynamic_slice(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(10, node, op="Slice")


@retired("ThresholdedRelu")
def thresholded_relu(node: Node, build: Decomposer) -> Replacement:
    return build.as_of(10, node)


@retired("MeanVarianceNormalization")
def mean_variance_normalization(node: Node, build: Decomposer) -> Replacement:
    x, axes = node.inputs[0], [1, 2, 3] if node.attrs.get("across_channels") else [2, 3]
    require(x.dims[:1] == (1,), "runtimes disagree on whether it mixes the samples of a batch")
    centred = build.op("Sub", x, build.op("ReduceMean", x, axes))
    if not node.attrs.get("normalize_variance", 1):
        return centred
    return build.op("Div", centred, build.op("Sqrt", build.op("ReduceMean", build.op("Mul", centred, centred), axes)))
