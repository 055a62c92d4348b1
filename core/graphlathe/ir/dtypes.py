"""Element types, as ONNX numbers them. 0 means unknown."""

from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper

FLOAT: int = TensorProto.FLOAT
FLOAT16: int = TensorProto.FLOAT16
BFLOAT16: int = TensorProto.BFLOAT16
DOUBLE: int = TensorProto.DOUBLE
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
BOOL: int = TensorProto.BOOL
STRING: int = TensorProto.STRING

NAMES: dict[int, str] = {number: name.lower() for name, number in TensorProto.DataType.items()}
NUMBERS = {name: number for number, name in NAMES.items()}

FLOATS = frozenset({FLOAT16, FLOAT, DOUBLE})
SIGNED = frozenset(NUMBERS[f"int{bits}"] for bits in (8, 16, 32, 64))
INTEGERS = SIGNED | {NUMBERS[f"uint{bits}"] for bits in (8, 16, 32, 64)}
NATIVE = FLOATS | INTEGERS | {BOOL}
"""The types that numpy computes in, and that onnxruntime hands to Python."""

_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4e2m1": 4, "float6e2m3": 6, "float6e3m2": 6}


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def bits(dtype: int) -> int:
    return _PACKED_BITS.get(NAMES[dtype]) or 8 * to_numpy(dtype).itemsize


def byte_size(dtype: int, elements: int) -> int:
    return (elements * bits(dtype) + 7) // 8


def holds_every(narrow: int, wide: int) -> bool:
    """Whether every value of one type survives a Cast to another."""
    if narrow == wide:
        return True
    if narrow == BFLOAT16:
        return wide in (FLOAT, DOUBLE)
    if narrow not in NATIVE or wide not in NATIVE:
        return False
    if narrow in INTEGERS and wide in FLOATS:  # numpy calls int64 to float64 safe
        return bits(narrow) <= int(np.finfo(to_numpy(wide)).nmant)
    return bool(np.can_cast(to_numpy(narrow), to_numpy(wide), "safe"))


def holds_up_to(dtype: int, number: int) -> bool:
    """Whether the type holds every whole number from 0 to this one."""
    if dtype == BOOL:
        return number in (0, 1)
    if dtype in INTEGERS:
        return int(np.iinfo(to_numpy(dtype)).min) <= number <= int(np.iinfo(to_numpy(dtype)).max)
    return bool(abs(number) <= 2 ** (8 if dtype == BFLOAT16 else int(np.finfo(to_numpy(dtype)).nmant) + 1))
