"""Small questions that many rules ask."""

from collections.abc import Iterator

import numpy as np

from graphlathe.analysis.kernels import fill_value
from graphlathe.analysis.op_kinds import COMMUTATIVE
from graphlathe.analysis.sensitivity import ZERO_SIGN
from graphlathe.ir import Node, Value, dtypes

_MOST_UNIFORM = 1 << 22


def orders(node: Node) -> Iterator[tuple[Value, Value]]:
    """A binary node's operands, and then swapped if that means the same."""
    if len(node.inputs) == 2:
        a, b = node.inputs
        yield a, b
        if node.op in COMMUTATIVE or node.op in ("Max", "Min"):
            yield b, a


def uniform(value: Value) -> float | None:
    """The number that fills a constant or a broadcast of one, bit for bit."""
    while expand := value.made_by("Expand"):
        value = expand.inputs[0]
    if filler := value.made_by("ConstantOfShape"):
        array = fill_value(filler)
    elif value.const and 0 < value.const.size <= _MOST_UNIFORM:
        array = value.const.array()
    else:
        return None
    if value.dtype not in dtypes.NATIVE:
        return None
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    number: float = array.item(0)
    return number if bits[0] == bits[-1] and (bits == bits[0]).all() else None


def is_close(value: Value, number: float, rtol: float = 1e-5) -> bool:
    """Whether a constant of one element is this number, as well as exporters and its type spell it."""
    tensor = value.const
    if tensor is None or tensor.size != 1 or tensor.dtype not in dtypes.NATIVE:
        return False
    if tensor.dtype == dtypes.FLOAT16:
        number = float(np.float16(number))
    return bool(abs(tensor.array().item() - number) <= rtol * abs(number))


def same_shape(a: Value, b: Value) -> bool:
    return a.shape is not None and a.shape == b.shape


def leaves_shape(x: Value, other: Value, result: Value) -> bool:
    """Whether broadcasting with `other` surely leaves the shape of x as it is."""
    return other.shape == () or same_shape(x, result)


def may_flip_zero(node: Node) -> bool:
    return not node.output.sensitivity & ZERO_SIGN
