"""The ops whose meaning or decomposition changed in some opset, on the way down from it."""

from typing import Any

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import at_least, differ
from graphlathe.ir.graph import ABSENT
from graphlathe.legalize.decomposer import Decomposer, Decompositions, cast, rank_of, type_of
from graphlathe.legalize.versions.upward import NOTHING, OLD_HAMMING, has_whole_scales, is_on_last_axis
from graphlathe.ops.parameters import axis_of, scalar, static_shape, vector
from graphlathe.ops.traits import REDUCTION
from graphlathe.rewrite.rule import Mismatch, Replacement, require

change = Decompositions()
_AS_FLOOR_AT_WHOLE_SCALES = {
    ("tf_half_pixel_for_nn", "floor"),
    *((mode, f"round_prefer_{side}") for mode in ("half_pixel", "pytorch_half_pixel") for side in ("floor", "ceil")),
}


@change("HammingWindow", 29)
def require_the_old_coefficients(node: Node, build: Decomposer) -> Replacement:
    is_old = all(np.float32(node.attr(name)) == np.float32(number) for name, number in OLD_HAMMING.items())
    require(is_old, "that opset has other coefficients for it")
    return build.as_of(17, node, alpha=None, beta=None)


@change("Gemm", 29)
def require_matrices(node: Node, _: Decomposer) -> Replacement:
    require(node.inputs[0].rank == 2, "that opset has it only for matrices")
    return None


@change("Mod", 28)
def floor_the_quotient(node: Node, build: Decomposer) -> Replacement:
    """Before opset 28, a remainder of floats can only have the sign of the dividend."""
    a, b = node.inputs
    if node.attr("fmod") or type_of(a) in dtypes.INTEGERS:
        return None
    [rest], sign = build.as_of(13, node, fmod=1), build.op("Sign", b)
    floored = build.op("Where", build.op("Less", build.op("Mul", rest, sign), 0.0), build.op("Add", rest, b), rest)
    return build.op("Mul", build.op("Abs", floored), sign)  # a zero has the divisor's sign too


@change("Hardmax LogSoftmax Softmax", 13)
def move_the_axis_last(node: Node, build: Decomposer) -> Replacement:
    if is_on_last_axis(node):
        return None
    x = node.inputs[0]
    perm, axis = list(range(rank_of(x))), node.attr("axis")
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return build.op("Transpose", build.like(node, build.op("Transpose", x, perm=perm), axis=-1), perm=perm)


@change("Reshape", 14)
def do_without_allowzero(node: Node, build: Decomposer) -> Replacement:
    """Before opset 14, a 0 in the target copies a dim."""
    x, target = node.inputs
    if not node.attr("allowzero"):
        return None
    dims = vector(target) or node.output.shape
    zeros = [i for i, dim in enumerate(dims or ()) if not at_least(dim, 1) and x.dims[i : i + 1] != (dim,)]
    if dims is not None and (-1 in dims or not zeros):
        return build.as_of(13, node, allowzero=None)
    others = [dim for i, dim in enumerate(dims or ()) if i not in zeros]
    if len(zeros) == 1 and all(isinstance(dim, int) and dim > 0 for dim in others):
        return build.as_of(13, node, x, [*others[: zeros[0]], -1, *others[zeros[0] :]], allowzero=None)  # type: ignore[list-item]
    # The first 0 becomes -1 and the others 1, which an Expand then takes back to 0.
    is_zero = build.op("Cast", build.op("Equal", target, 0), to=dtypes.INT64)
    is_first = build.op("Cast", build.op("Equal", build.op("CumSum", is_zero, 0), 1), to=dtypes.INT64)
    stand_ins = build.op("Mul", is_zero, build.op("Sub", 1, build.op("Mul", is_first, 2)))
    [flat] = build.as_of(13, node, x, build.op("Add", target, stand_ins), allowzero=None)
    return build.op("Expand", flat, build.op("Abs", target))


@change("ReduceSum", 13)
@change(" ".join(op for op in REDUCTION if op.startswith("Reduce") and op != "ReduceSum"), 18)
def do_without_noop(node: Node, build: Decomposer) -> Replacement:
    if not node.attr("noop_with_empty_axes"):
        return None
    if node.has("axes") and node.operand("axes").shape != (0,):
        require(node.ints("axes"), "its axes are computed, and would have to be an attribute")
        return build.like(node, noop_with_empty_axes=None)
    return build.like(node, build.op("Unsqueeze", node.inputs[0], [0]), [0], keepdims=0, noop_with_empty_axes=None)


@change("Split", 18)
def list_the_sizes(node: Node, build: Decomposer) -> Replacement:
    if not (count := node.attr("num_outputs")):
        return None
    x = node.inputs[0]
    size = x.dims[node.attr("axis")] if x.shape else None
    if not isinstance(size, int):
        raise Mismatch("the parts of a dynamic axis may be uneven")
    part = -(-size // count)
    sizes = [max(0, min(part, size - part * index)) for index in range(count)]
    return build.as_of(13, node, x, num_outputs=None, split=sizes if size % count else None)


def _for_all_axes(values: Value, others: Value, axes: list[int], rank: int, build: Decomposer, sides: int = 1) -> Value:
    """A list with an entry for every axis, from one for some axes and one for the rest. Each may have two sides."""
    axes = [axis % rank for axis in axes]
    places = [
        sides * rank + side * len(axes) + axes.index(axis) if axis in axes else side * rank + axis
        for side in range(sides)
        for axis in range(rank)
    ]
    return build.op("Gather", build.op("Concat", others, values, axis=0), places)


@change("Pad", 18)
def pad_all_axes(node: Node, build: Decomposer) -> Replacement:
    if not node.has("axes"):
        return None
    x, rank, axes = node.inputs[0], rank_of(node.inputs[0]), require(node.ints("axes"), "its axes are computed")
    pads = _for_all_axes(node.inputs[1], build.const([0] * 2 * rank), axes, rank, build, sides=2)
    return build.as_of(13, node, x, pads, node.input(2))


@change("Resize", 18)
def resize_all_axes(node: Node, build: Decomposer) -> Replacement:
    if not node.has("axes"):
        return None
    x, roi, scales, sizes = (ABSENT if v.shape == (0,) else v for v in map(node.input, range(4)))
    rank, axes = rank_of(x), list(node.attr("axes"))
    roi = roi and _for_all_axes(roi, build.const([0] * rank + [1] * rank, roi.dtype), axes, rank, build, sides=2)
    scales = scales and _for_all_axes(scales, build.const([1] * rank, dtypes.FLOAT), axes, rank, build)
    sizes = sizes and _for_all_axes(sizes, build.op("Shape", x), axes, rank, build)
    require(not sizes or node.attr("keep_aspect_ratio_policy") == "stretch", "it keeps the aspect ratio")
    return build.as_of(18, node, x, roi, scales, sizes, axes=None, keep_aspect_ratio_policy=None)


@change("Resize", 13)
def fill_absent_inputs(node: Node, build: Decomposer) -> Replacement:
    if node.input(1) and node.input(2):
        return None
    return build.like(node, node.inputs[0], node.input(1) or NOTHING, node.input(2) or NOTHING)


@change("Resize", 11)
def resize_by_scales(node: Node, build: Decomposer) -> Replacement:
    x, scales, mode = node.inputs[0], node.input(2), node.attr("mode")
    if node.input(3):
        before, after = static_shape(x), static_shape(node.output)
        require(before and after and all(before), "its sizes are not fixed, and that opset only has scales")
        scales = build.const(np.divide(after or (), before or ()).astype(np.float32))
        require(
            np.array_equal(np.floor(scales.tensor.array() * np.array(before, "f")), after or ()),
            "no scale gives its size",
        )
    coordinates, known = node.attr("coordinate_transformation_mode"), scales.const.array() if scales.const else None
    way = coordinates, node.attr("nearest_mode")
    is_alike = (mode, coordinates) == ("linear", "asymmetric") or (
        mode == "nearest"
        and known is not None
        and (
            (way == ("asymmetric", "floor") and (known >= 1).all())
            or (way == ("asymmetric", "ceil") and (known <= 1).all())
            or (way in _AS_FLOOR_AT_WHOLE_SCALES and has_whole_scales(node))
        )
    )
    require(is_alike and not node.attr("antialias"), f"that opset has no {mode} mode with {coordinates} coordinates")
    only_mode: dict[str, Any] = dict.fromkeys(node.attrs) | {"mode": mode}
    return build.as_of(10, node, x, scales, **only_mode)


@change("Resize", 10)
def resize_as_upsample(node: Node, build: Decomposer) -> Replacement:
    scales = node.inputs[1].const
    require(scales and (scales.array() >= 1).all(), "Upsample can only enlarge")
    return build.as_of(9, node, op="Upsample")


def _refuse_value(ops: str, opset: int, name: str, *values: str) -> None:
    @change(ops, opset)
    def refuse(node: Node, _: Decomposer) -> Replacement:
        require(node.attr(name) not in values, f"that opset has no {name}={node.attr(name)} for it")
        return None


_refuse_value("Pad", 19, "mode", "wrap")
_refuse_value("Resize", 19, "coordinate_transformation_mode", "half_pixel_symmetric")
_refuse_value("ScatterElements ScatterND", 18, "reduction", "max", "min")


@change("AveragePool LpPool MaxPool", 22)
def drop_idle_ceil_mode(node: Node, build: Decomposer) -> Replacement:
    """Before opset 22, onnx counts a last window that lies wholly in the padding, and runtimes do not."""
    if not node.attr("ceil_mode") or static_shape(node.output) is None:
        return None
    results = build.as_of(21, node, ceil_mode=None)
    return results if results[0].shape == node.output.shape else None


@change("GridSample", 20)
def rename_modes(node: Node, build: Decomposer) -> Replacement:
    require(rank_of(node.inputs[0]) == 4, "that opset only samples images")
    return build.as_of(16, node, mode="nearest" if node.attr("mode") == "nearest" else f"bi{node.attr('mode')}")


@change("RoiAlign", 16)
def use_old_coordinates(node: Node, build: Decomposer) -> Replacement:
    require(node.attr("coordinate_transformation_mode") != "half_pixel", "that opset has no half_pixel coordinates")
    return build.as_of(10, node, coordinate_transformation_mode=None)


@change("DFT", 20)
def name_the_axis(node: Node, build: Decomposer) -> Replacement:
    [axis] = require(node.ints("axis"), "its axis is computed") if node.has("axis") else [-2]
    return build.as_of(17, node, *node.inputs[:2], axis=axis % rank_of(node.inputs[0]))


@change("DequantizeLinear QuantizeLinear", 13)
def require_one_scale(node: Node, build: Decomposer) -> Replacement:
    require(node.inputs[1].shape in ((), (1,)), "that opset has one scale for a whole tensor")
    return build.like(node, axis=None) if "axis" in node.attrs else None


@change("QuantizeLinear", 21)
def set_type_by_zero_point(node: Node, build: Decomposer) -> Replacement:
    if not (dtype := node.attr("output_dtype")):
        return None
    x, scale = node.inputs[:2]
    require((shape := static_shape(scale)) is not None, "the shape of its scale is unknown")
    zero = node.input(2) or build.const(np.zeros(shape or (), dtypes.to_numpy(dtype)))
    return build.like(node, x, scale, zero, output_dtype=None)


@change("Dropout", 12)
def drop_training_mode(node: Node, build: Decomposer) -> Replacement:
    require(not node.input(2) or node.ints("training_mode") == [0], "that opset has no training mode")
    if any(node.outputs[1:]):  # only opset 12 says that it is all true
        return [node.inputs[0], build.op("Expand", np.array(True), build.op("Shape", node.inputs[0]))]
    return build.like(node, node.inputs[0], ABSENT, ABSENT) if len(node.inputs) > 1 else None


@change("Clip", 11)
def require_ordered_bounds(node: Node, _: Decomposer) -> Replacement:
    low, high = (scalar(node.input(index)) for index in (1, 2))
    require(low is None or high is None or low <= high, "onnxruntime refuses a min above its max there")
    return None


@change("If", 11)
def require_equal_branches(node: Node, _: Decomposer) -> Replacement:
    for first, second in zip(*(body.outputs for body in node.bodies), strict=True):
        a, b = first.value.shape, second.value.shape
        differs = a is not None and b is not None and (len(a) != len(b) or any(map(differ, a, b)))
        require(not differs, "its branches give different shapes, which needs opset 11")
    return None


@change("Gemm", 11)
def add_a_bias(node: Node, build: Decomposer) -> Replacement:
    return None if node.input(2) else build.like(node, *node.inputs[:2], build.const([0], type_of(node.output)))


def _wrapped(indices: Value, size: Value, build: Decomposer) -> Value:
    is_negative = build.op("Cast", build.op("Less", indices, 0), to=type_of(indices))
    return build.op("Add", indices, build.op("Mul", is_negative, cast(size, indices.dtype, build)))


@change("OneHot", 11)
def wrap_negative_indices(node: Node, build: Decomposer) -> Replacement:
    """Before opset 11 a negative index selects nothing by the specification, and wraps around in onnxruntime."""
    given = node.inputs[0]
    if given.made_by("ArgMax", "ArgMin") or type_of(given) in dtypes.INTEGERS - dtypes.SIGNED:
        return None
    depth = build.op("Reshape", cast(node.inputs[1], dtypes.INT64, build), [])
    indices = _wrapped(cast(given, dtypes.INT64, build), depth, build)
    indices = build.op("Where", build.op("Less", indices, 0), depth, indices)
    return build.as_of(9, node, cast(indices, given.dtype, build), *node.inputs[1:])


@change("Slice", 11)
def count_axes_from_the_front(node: Node, build: Decomposer) -> Replacement:
    if not node.has("axes") or min(node.ints("axes") or [-1]) >= 0:
        return None
    x = node.inputs[0]
    rank = build.op("Size", build.op("Shape", x)) if x.rank is None else build.const(x.rank)
    return build.as_of(10, node, axes=_wrapped(node.operand("axes"), rank, build))


@change("Slice", 10)
def drop_unit_steps(node: Node, build: Decomposer) -> Replacement:
    if not node.input(4):
        return None
    require(set(node.ints("steps") or [0]) == {1}, "that opset has no steps")
    return build.like(node, *node.inputs[:4], ABSENT)


@change("Gather", 11)
def count_from_the_front(node: Node, build: Decomposer) -> Replacement:
    (x, indices), axis = node.inputs, axis_of(node)
    if not (indices.const and x.shape and axis is not None and (indices.const.array() < 0).any()):
        return None
    size = build.op("Cast", build.op("Gather", build.op("Shape", x), axis), to=indices.dtype)
    return build.like(
        node,
        x,
        build.op(
            "Add", indices, build.op("Mul", size, (indices.const.array() < 0).astype(indices.const.array().dtype))
        ),
    )


@change("Max Mean Min Sum", 8)
def require_equal_shapes(node: Node, _: Decomposer) -> Replacement:
    require(
        all(v.shape is not None and v.shape == node.output.shape for v in node.inputs), "opset 7 cannot broadcast it"
    )
    return None


@change("GroupNormalization", 21)
def refuse_channel_scales(_: Node, __: Decomposer) -> Replacement:
    raise Mismatch("its scale and bias are for each group before opset 21, and for each channel after")
