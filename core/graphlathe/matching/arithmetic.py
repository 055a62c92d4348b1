"""Small questions that many rules ask."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from graphlathe.analysis.sensitivity import ZERO_SIGN
from graphlathe.ir import Node, Tensor, Value, dtypes
from graphlathe.ops.parameters import fill_value, scalar
from graphlathe.ops.traits import MOVEMENT, SELECTS, SYMMETRIC
from graphlathe.rewrite.builder import Builder

_MOST_UNIFORM = 1 << 22
FLIPS_ZERO = "the sign of a zero may change, and reaches a divisor"
"""The reason to give where `may_flip_zero` or `may_bypass` says no."""


def orders(node: Node) -> Iterator[tuple[Value, Value]]:
    """A binary node's operands, and then swapped if that means the same."""
    if len(node.inputs) == 2:
        a, b = node.inputs
        yield a, b
        if node.op in SYMMETRIC:
            yield b, a


def uniform(value: Value) -> float | None:
    """The number that fills a constant or what is broadcast or cut from one, bit for bit."""
    while (node := value.producer) and node.op in MOVEMENT and node.op in SELECTS:
        value = node.inputs[0]
    if filler := value.made_by("ConstantOfShape"):
        array = fill_value(filler)
    elif (tensor := value.const) and 0 < tensor.size <= _MOST_UNIFORM and _starts_uniform(tensor):
        array = tensor.array()
    else:
        return None
    if value.dtype not in dtypes.NATIVE:
        return None
    number: float = array.item(0)
    data = array.tobytes()
    return number if data[array.itemsize :] == data[: -array.itemsize] else None


def _starts_uniform(tensor: Tensor) -> bool:
    """Spares reading a whole weight."""
    if tensor.dtype not in dtypes.NATIVE or tensor.nbytes < 16:
        return True
    start = tensor.excerpt(0, 16)
    return start[:8] == start[8:]


def same_shape(a: Value, b: Value) -> bool:
    return a.shape is not None and a.shape == b.shape


def leaves_shape(x: Value, other: Value, result: Value) -> bool:
    """Whether broadcasting with `other` surely leaves the shape of x as it is."""
    return other.shape == () or same_shape(x, result)


def may_flip_zero(node: Node) -> bool:
    return not node.output.sensitivity & ZERO_SIGN


def may_bypass(node: Node, build: Builder) -> bool:
    """Whether its operands may skip the node or swap their places, though it may change the sign of a zero."""
    return build.context.target.keeps_sign_of_zero(node) or may_flip_zero(node)


def number_in(value: Value, x: Value) -> float | None:
    """The one number in a constant that broadcasts against x without changing its shape."""
    return scalar(value) if value.const and len(value.const.shape) <= (x.rank or 0) else None


class Linear(NamedTuple):
    x: Value
    scale: float
    shift: float


def as_linear(node: Node | None) -> Linear | None:
    """An Add, Sub, Mul or Div of a float tensor and one number."""
    if node is None or node.op not in ("Add", "Div", "Mul", "Sub") or node.output.dtype not in dtypes.FLOATS:
        return None
    for x, other in orders(node):
        if (c := number_in(other, x)) is not None and math.isfinite(c) and (c or node.op != "Div"):
            return Linear(x, *{"Add": (1, c), "Sub": (1, -c), "Mul": (c, 0), "Div": (1 / (c or 1), 0)}[node.op])
    return None


class Clamp(NamedTuple):
    x: Value
    low: float
    high: float


def as_clamp(node: Node | None) -> Clamp | None:
    """A Relu, or a Clip, Min or Max with constant bounds."""
    if node is None or node.op not in ("Clip", "Max", "Min", "Relu"):
        return None
    if node.op == "Relu":
        return Clamp(node.inputs[0], 0, math.inf)
    if node.op == "Clip":
        low, high = (
            scalar(node.operand(name)) if node.operand(name) else node.attrs.get(name, default)
            for name, default in (("min", -math.inf), ("max", math.inf))
        )
        return Clamp(node.inputs[0], low, high) if low is not None and high is not None and low <= high else None
    for x, other in orders(node):
        if (bound := number_in(other, x)) is not None and not math.isnan(bound):
            return Clamp(x, bound, math.inf) if node.op == "Max" else Clamp(x, -math.inf, bound)
    return None


def is_near(number: float, wanted: float, dtype: int) -> bool:
    """Whether a number is the wanted one, as well as its type and exporters spell it."""
    return abs(number - wanted) <= abs(wanted) * (1e-3 if dtype == dtypes.FLOAT16 else 1e-5)
