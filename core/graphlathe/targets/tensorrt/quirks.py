"""The conditions in TensorRT's table of ops."""

from graphlathe.ir import Endpoint, Node, dtypes
from graphlathe.ops.traits import REDUCTION
from graphlathe.targets.conditions import Conditions
from graphlathe.targets.listed import Quirk

_NEEDS = Conditions("TensorRT")
_QUANTIZED = {dtypes.NUMBERS[name] for name in ("int8", "int4", "float8e4m3fn", "float4e2m1")}
_UINT8 = dtypes.NUMBERS["uint8"]
_MOST_TOP = 3839


def _inner_uint8(node: Node) -> str | None:
    readers = (user for value in node.outputs if value.dtype == _UINT8 for user in value.users)
    is_inner = not all(isinstance(reader, Endpoint) for reader in readers)
    return "TensorRT has uint8 only for a model's inputs and outputs" if is_inner else None


def _asymmetric(node: Node) -> str | None:
    dtype, zero = (node.output if node.op == "QuantizeLinear" else node.inputs[0]).dtype, node.input(2)
    if dtype and dtype not in _QUANTIZED:
        return f"TensorRT does not quantize to {dtypes.NAMES[dtype]}"
    return "TensorRT needs a zero point of 0" if zero and (not zero.const or zero.const.array().any()) else None


def _directions_differ(node: Node) -> str | None:
    names = list(node.attr("activations") or ())
    differ = node.attr("direction") == "bidirectional" and names[: len(names) // 2] != names[len(names) // 2 :]
    return "TensorRT needs the same activations in both directions" if differ else None


def _may_train(node: Node) -> str | None:
    may_train = node.has("training_mode") and node.ints("training_mode") != [False]
    return "TensorRT needs its training_mode to be a constant false" if may_train else None


def _too_many(node: Node) -> str | None:
    [count] = (node.ints("K") if node.has("K") else [node.attr("k")]) or [0]
    return f"TensorRT finds at most {_MOST_TOP} elements" if count > _MOST_TOP else None


def _dynamic_shape(node: Node) -> str | None:
    dims = node.inputs[0].dims
    needed = dims[node.attr("axis") :][:1] if node.op == "Hardmax" else dims
    return None if all(isinstance(dim, int) for dim in needed) else "TensorRT needs its input's size to be fixed"


def _branches_differ(node: Node) -> str | None:
    pairs = zip(*([end.value.rank for end in body.outputs] for body in node.bodies), strict=False)
    differ = any(None not in ranks and len(set(ranks)) > 1 for ranks in pairs)
    return "TensorRT needs the results of both branches to have the same rank" if differ else None


_UNDILATED = _NEEDS.setting("dilations", 1)
_TRANSFORMATIONS = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")

QUIRKS: dict[str, list[Quirk]] = {
    "*": [_inner_uint8],
    "Attention": [
        _NEEDS.ranks(4, of=4),
        _NEEDS.without("past_key", "past_value", "nonpad_kv_seqlen"),
        _NEEDS.one_output,
        _NEEDS.setting("softcap", 0),
    ],
    "AveragePool": [_NEEDS.ranks(4, 5), _UNDILATED],
    "CumSum": [_NEEDS.constant("axis")],
    "DequantizeLinear": [_asymmetric],
    "Dropout": [_may_train],
    "EyeLike": [_dynamic_shape],
    "GridSample": [_NEEDS.ranks(4)],
    "GRU": [_directions_differ],
    "Hardmax": [_dynamic_shape],
    "If": [_branches_differ],
    "LayerNormalization": [_NEEDS.one_output],
    "LpPool": [_UNDILATED],
    "LSTM": [_directions_differ, _NEEDS.setting("input_forget", 0), _NEEDS.setting("layout", 0)],
    "MaxPool": [_NEEDS.ranks(4, 5), _UNDILATED, _NEEDS.one_output],
    "OneHot": [_NEEDS.constant("depth")],
    "QuantizeLinear": [_asymmetric],
    "Resize": [
        _NEEDS.setting("mode", "linear", "nearest"),
        _NEEDS.setting("coordinate_transformation_mode", *_TRANSFORMATIONS),
        _NEEDS.setting("keep_aspect_ratio_policy", "stretch"),
        _NEEDS.setting("antialias", 0),
    ],
    "RNN": [_directions_differ],
    "ScatterND": [_NEEDS.setting("reduction", "none")],
    "STFT": [_NEEDS.constant("frame_step", "window")],
    "TensorScatter": [_NEEDS.ranks(4, of=2), _NEEDS.setting("axis", -2, 2)],
    "TopK": [_NEEDS.setting("sorted", 1), _too_many],
    **{op: [_NEEDS.constant("axes")] for op in (*REDUCTION, "Squeeze", "Unsqueeze")},
}
