"""Patterns for ideas that exporters spell in many ways: a scaling, a product, a polynomial, a mean."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import polynomial

from graphlathe.ir import Array, Node, Value
from graphlathe.matching.arithmetic import as_clamp, as_linear, number_in, uniform
from graphlathe.ops.parameters import reduced_axes
from graphlathe.rewrite.pattern import Found, Leaf, Match, Pattern, View

_DEEPEST_PRODUCT, _DEEPEST_POLYNOMIAL = 6, 8


def scaled_by(x: Pattern, scale: Pattern) -> Pattern:
    """x times one number, or divided by one."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        if linear := as_linear(value.producer):
            yield Found([value.maker], [linear.x], {"scale": linear.scale})

    return View("a Mul or Div by one number", ("Div", "Mul"), find, x, scale=scale)


def maybe_scaled(x: Pattern, scale: Pattern) -> Pattern:
    """x times any number of positive numbers, none included."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        nodes, factor = list[Node](), 1.0
        while (linear := as_linear(value.made_for_one_by("Div", "Mul"))) and linear.scale > 0:
            nodes.append(value.maker)
            value, factor = linear.x, factor * linear.scale
        yield Found(nodes, [value], {"scale": factor})

    return View("a scaling", None, find, x, scale=scale)


def _factors(value: Value, nodes: list[Node], depth: int = 0) -> tuple[float, list[Value]]:
    node = value.made_by("Div", "Mul") if depth == 0 or (len(value.users) == 1 and depth < _DEEPEST_PRODUCT) else None
    if node and (linear := as_linear(node)):
        nodes.append(node)
        number, rest = _factors(linear.x, nodes, depth + 1)
        return number * linear.scale, rest
    if node and node.op == "Mul":
        nodes.append(node)
        (a, left), (b, right) = (_factors(operand, nodes, depth + 1) for operand in node.inputs)
        return a * b, left + right
    return 1.0, [value]


def product_of(a: Pattern, b: Pattern, scale: Pattern) -> Pattern:
    """a · b · some numbers, however they are ordered and bracketed."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        number, factors = _factors(value, nodes := list[Node]())
        for operands in (factors, factors[::-1]) if len(factors) == 2 else ():
            yield Found(nodes, operands, {"scale": number})

    return View("a product of two tensors", ("Div", "Mul"), find, a, b, scale=scale)


def _coefficients(value: Value, x: Value, nodes: list[Node], reach: int) -> Array | None:
    if value is x:
        return np.array([0.0, 1.0])
    node = value.made_by("Add", "Div", "Mul", "Pow", "Sub") if reach else None
    if node is None:
        return None
    nodes.append(node)
    if linear := as_linear(node):
        inner = _coefficients(linear.x, x, nodes, reach - 1)
        return None if inner is None else polynomial.polyadd(inner * linear.scale, [linear.shift])
    if (first := _coefficients(node.inputs[0], x, nodes, reach - 1)) is None:
        return None
    if node.op == "Pow":
        exponent = number_in(node.inputs[1], x)
        return polynomial.polypow(first, int(exponent)) if exponent in (2, 3) and exponent else None
    second = _coefficients(node.inputs[1], x, nodes, reach - 1) if node.op in ("Add", "Mul") else None
    return None if second is None else (polynomial.polyadd if node.op == "Add" else polynomial.polymul)(first, second)


def polynomial_in(name: str, coefficients: Pattern) -> Pattern:
    """A polynomial in a variable that is bound already. Its coefficients start at the constant term."""

    def find(value: Value, match: Match) -> Iterator[Found]:
        if (found := _coefficients(value, match.bound[name], nodes := list[Node](), _DEEPEST_POLYNOMIAL)) is not None:
            yield Found(nodes, [], {"coefficients": found.tolist()})

    return View(f"a polynomial in {name}", None, find, coefficients=coefficients)


def mean(x: Pattern, axes: Pattern) -> Pattern:
    """A mean that keeps its dims."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        node, rank = value.maker, value.maker.inputs[0].rank or 0
        over = reduced_axes(node) if node.op == "ReduceMean" else list(range(2, rank))
        if node.attr("keepdims") != 0:
            yield Found([node], node.inputs[:1], {"axes": over or None})

    return View("a mean that keeps its dims", ("GlobalAveragePool", "ReduceMean"), find, x, axes=axes)


def square(x: Pattern) -> Pattern:
    return x * x | x**2


def clamped(x: Pattern, low: object, high: object) -> Pattern:
    """A Relu, or a Clip, Min or Max with constant bounds."""

    def find(value: Value, _: Match) -> Iterator[Found]:
        if clamp := as_clamp(value.producer):
            yield Found([value.maker], [clamp.x], {"low": clamp.low, "high": clamp.high})

    return View("a clamp to constant bounds", ("Clip", "Max", "Min", "Relu"), find, x, low=low, high=high)


def filled_with(number: float) -> Pattern:
    """A constant, or a broadcast of one, that holds only this number."""
    return Leaf(None, f"only {number}", lambda value, _: uniform(value) == number or None)
