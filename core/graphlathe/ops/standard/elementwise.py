"""Ops that compute each element by itself."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphlathe.ir import Array, Dim, Node, Shape, dtypes
from graphlathe.ir.dim import at_least, differ, divide_exactly, floordiv, maximum, minimum
from graphlathe.ops.definition import Guess, Kernel, define
from graphlathe.ops.layouts import ALL_INPUTS
from graphlathe.ops.routes import broadcasting, keeps_all_axes
from graphlathe.ops.shapes import broadcast_shapes, broadcast_to, same
from graphlathe.ops.traits import (
    BOUNDED,
    BROADCASTING,
    COMMUTATIVE,
    COMPARISON,
    DECISION,
    ELEMENTWISE,
    FORGETS_ZERO_SIGN,
    IDEMPOTENT,
    INVOLUTION,
    KEEPS_ELEMENTS,
    OVERFLOW_PRONE,
    PERIODIC,
    ROUNDS_BY_LAYOUT,
    SELECTS,
    SHAPE_ARITHMETIC,
    STEP,
    SYMMETRIC,
    THRESHOLD,
    UNARY,
    Trait,
)


def _cast(node: Node, x: Array, *_: object) -> Array | None:
    target = dtypes.to_numpy(node.output.dtype)
    if x.dtype.kind == "f" and target.kind in "iu":
        limits = np.iinfo(target)
        if x.size and not (limits.min <= float(x.min()) and float(x.max()) < limits.max + 1):
            return None
    if target == np.float16 and x.dtype != np.float16:
        x = x.astype(np.float32)  # as onnxruntime does
    return x.astype(target)


def _is_defined_division(a: Array, b: Array) -> bool:
    return bool(b.all()) and not (a.dtype.kind == "i" and ((a == np.iinfo(a.dtype).min) & (b == -1)).any())


def _divide(node: Node, a: Array, b: Array) -> Array | None:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b) if _is_defined_division(a, b) else None


def _modulo(node: Node, a: Array, b: Array) -> Array | None:
    if a.dtype.kind == "f":
        return np.asarray(np.fmod(a, b)) if node.attr("fmod") else None
    if not _is_defined_division(a, b) or (
        node.attr("fmod") and max(abs(a).max(initial=0), abs(b).max(initial=0)) > 2**53
    ):
        return None  # onnxruntime computes fmod in floats
    return np.asarray((np.fmod if node.attr("fmod") else np.mod)(a, b))


def _decide(holds: bool, fails: bool) -> bool | None:
    return True if holds else False if fails else None


def _divide_dims(a: Dim, b: Dim) -> Dim | None:
    """Integer Div truncates, which is floor division only for sizes and for exact quotients."""
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    return floordiv(a, b) if b != 0 and at_least(a, 0) and at_least(b, 0) else None


def _modulo_dims(a: Dim, b: Dim) -> Dim | None:
    return a - floordiv(a, b) * b if isinstance(b, int) and b > 0 and at_least(a, 0) else None


def _numpy(function: Callable[..., Any]) -> Kernel:
    return lambda node, *arrays: function(*arrays)


def _broadcast(node: Node) -> Guess:
    return broadcast_shapes([value.shape for value in node.inputs])


def _shapes_fit(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    return broadcast_to(result, shapes)


def _never_by_zero(node: Node, result: Shape, shapes: list[Shape]) -> bool:
    divisor = node.inputs[1].const
    is_safe = node.output.dtype in dtypes.FLOATS or (divisor is not None and bool((divisor.array() > 0).all()))
    return is_safe and broadcast_to(result, shapes)


def _unary(names: str, *traits: Trait, **facts: Any) -> None:
    define(names, UNARY, *traits, shape=same, **facts)


def _binary(names: str, *traits: Trait, **facts: Any) -> None:
    define(names, BROADCASTING, *traits, **{"shape": _broadcast, "cannot_fail": _shapes_fit} | facts)


def _comparison(name: str, function: Callable[..., Any], on_dims: Callable[[Dim, Dim], bool | None]) -> None:
    _binary(name, COMPARISON, *[COMMUTATIVE] * (name == "Equal"), compute=_numpy(function), on_dims=on_dims)


_unary("Acos Acosh Asin Asinh Atan Atanh Celu Elu Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log1p")
_unary("Mish Selu Softsign Sqrt Swish")
_unary("Abs", IDEMPOTENT, FORGETS_ZERO_SIGN, compute=_numpy(np.abs), on_dims=lambda a: maximum(a, -a))
_unary("BitwiseNot", INVOLUTION)
_unary("Cast", SELECTS, SHAPE_ARITHMETIC, compute=_cast, dtype=lambda node: node.attrs["to"])
_unary("Ceil", STEP, IDEMPOTENT, compute=_numpy(np.ceil))
_unary("Cos", PERIODIC, FORGETS_ZERO_SIGN)
_unary("Cosh Expm1 Sinh Tan", OVERFLOW_PRONE)
_unary("Erf Tanh", BOUNDED)
_unary("Exp", OVERFLOW_PRONE, FORGETS_ZERO_SIGN)
_unary("Floor", STEP, IDEMPOTENT, compute=_numpy(np.floor))
_unary("Log Sigmoid", BOUNDED, FORGETS_ZERO_SIGN)
_unary("Neg", INVOLUTION, compute=_numpy(np.negative), on_dims=operator.neg)
_unary("Not", INVOLUTION, compute=_numpy(np.logical_not), on_dims=operator.not_)
_unary("Reciprocal", OVERFLOW_PRONE, divisors=[0])
_unary("Relu", IDEMPOTENT)
_unary("Round", STEP, IDEMPOTENT)
_unary("Shrink ThresholdedRelu", THRESHOLD)
_unary("Sign", THRESHOLD, DECISION, IDEMPOTENT)
_unary("Sin", PERIODIC)
_unary("Softplus", FORGETS_ZERO_SIGN)

_binary("Add", COMMUTATIVE, compute=_numpy(np.add), on_dims=operator.add)
_binary("And", COMMUTATIVE, compute=_numpy(np.logical_and), on_dims=operator.and_)
_binary("BitShift Mean Sum")
_binary("BitwiseAnd BitwiseOr BitwiseXor", COMMUTATIVE)
_binary("Div", compute=_divide, on_dims=_divide_dims, cannot_fail=_never_by_zero, divisors=[1])
_binary("Mod", STEP, compute=_modulo, on_dims=_modulo_dims, cannot_fail=_never_by_zero)
_binary("Mul", COMMUTATIVE, compute=_numpy(np.multiply), on_dims=operator.mul)
_binary("Or", COMMUTATIVE, compute=_numpy(np.logical_or), on_dims=operator.or_)
# onnxruntime multiplies out a square or cube only where the exponent is constant along the innermost axis.
_binary("Pow", OVERFLOW_PRONE, ROUNDS_BY_LAYOUT)
_binary("Sub", compute=_numpy(np.subtract), on_dims=operator.sub)
_binary("Where", compute_integers=_numpy(np.where), on_dims=lambda condition, a, b: a if condition else b)
_binary("Xor", COMMUTATIVE, compute=_numpy(np.logical_xor))
_binary(
    "Max",
    SYMMETRIC,
    compute_integers=lambda node, *arrays: reduce(np.maximum, arrays),
    on_dims=lambda *dims: reduce(maximum, dims),
)
_binary(
    "Min",
    SYMMETRIC,
    compute_integers=lambda node, *arrays: reduce(np.minimum, arrays),
    on_dims=lambda *dims: reduce(minimum, dims),
)

_comparison("Equal", np.equal, lambda a, b: _decide(a == b, differ(a, b)))
_comparison("Greater", np.greater, lambda a, b: _decide(at_least(a, b + 1), at_least(b, a)))
_comparison("GreaterOrEqual", np.greater_equal, lambda a, b: _decide(at_least(a, b), at_least(b, a + 1)))
_comparison("Less", np.less, lambda a, b: _decide(at_least(b, a + 1), at_least(a, b)))
_comparison("LessOrEqual", np.less_equal, lambda a, b: _decide(at_least(b, a), at_least(a, b + 1)))

define("BitCast", divisors=[0])
define("CastLike", KEEPS_ELEMENTS, SHAPE_ARITHMETIC, shape=same, compute=_cast, routes=keeps_all_axes)
define("Clip", ELEMENTWISE, shape=same, cannot_fail=_shapes_fit)


@define("PRelu", KEEPS_ELEMENTS, routes=broadcasting, layout=ALL_INPUTS)
def prelu(node: Node) -> Guess:
    """onnxruntime lets the slope grow the result, which onnx's checker would contradict."""
    x, result = node.inputs[0].shape, broadcast_shapes([value.shape for value in node.inputs])
    return None if x is None or result is None or len(x) != len(result) or any(map(differ, x, result)) else result
