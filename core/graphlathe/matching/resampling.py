"""Upsamplings, however their op spells them."""

from graphlathe.ir import Node, Value
from graphlathe.ir.dim import at_least
from graphlathe.ops.parameters import parameter

_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil")
_REPEATS = {
    "asymmetric": ("floor", "round_prefer_floor"),
    "half_pixel": _ROUNDINGS,
    "half_pixel_symmetric": _ROUNDINGS,
    "pytorch_half_pixel": _ROUNDINGS,
    "tf_half_pixel_for_nn": ("floor",),
}
"""For each mapping of coordinates, the roundings with which a scale of 2 repeats every pixel."""


def upsampling_of(value: Value) -> Node | None:
    """The node that makes the value by enlarging an image, with nothing filled in from outside it."""
    node = value.made_by("Resize", "Upsample")
    if node is None or node.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    before, after = node.inputs[0].dims, value.dims
    if len(before) < 3 or len(before) != len(after) or before[:2] != after[:2] or before == after:
        return None
    scales = _scales(node)
    if scales is not None:
        return node if scales[:2] == [1, 1] and min(scales) >= 1 else None
    return node if node.has("sizes") and all(map(at_least, after, before)) else None


def _scales(node: Node) -> list[float] | None:
    """For all axes, if they are given and constant."""
    given = parameter(node, "scales")
    if not isinstance(given, list) or not given:
        return None
    rank = len(node.output.dims)
    by_axis = {axis % rank: scale for axis, scale in zip(node.attr("axes") or range(rank), given, strict=False)}
    return [by_axis.get(axis, 1) for axis in range(rank)]


def doubled_image(value: Value) -> Value | None:
    """The image of which the value has every pixel 2 × 2 times."""
    node = upsampling_of(value)
    if node is None or node.attr("mode") != "nearest" or value.rank != 4:
        return None
    image, mapping = node.inputs[0], node.attr("coordinate_transformation_mode")
    repeats = mapping is None or node.attr("nearest_mode") in _REPEATS.get(mapping, ())
    is_twice = value.dims[2:] == tuple(2 * dim for dim in image.dims[2:]) and _scales(node) in (None, [1, 1, 2, 2])
    return image if repeats and is_twice else None
