"""Symbolic dims: integer polynomials over atoms. A dim that is a plain number is always a Python int.

`a == b` says that two dims are equal at every size; `a != b` only that this is not proven.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

MAX_SIZE = 10**9
"""No unknown dim is taken to be larger. Exporters assume the same when they slice up to 10⁹ or cast to int32."""

# A model has few distinct dims, and asks the same about them at every node.
# A remembered function whose answer rests on bounds must also be listed in `assume_at_least`.
_remembered = lru_cache(1 << 12)

_serials = itertools.count(1)
_UNKNOWN, _FLOORDIV, _MIN, _MAX, _BROADCAST, _NONZERO_OR = range(6)
_SPELLINGS = {_MIN: "min", _MAX: "max", _BROADCAST: "broadcast", _NONZERO_OR: "nonzero_or"}


class Atom:
    """An unknown integer, or an operation on dims that no polynomial can express."""

    __slots__ = ("args", "hash", "high", "kind", "low", "name", "sums", "weight")

    def __init__(self, kind: int, args: tuple[Dim, ...] = ()) -> None:
        self.kind, self.args = kind, args
        self.hash: int = hash((kind, args)) if args else next(_serials)
        self.weight: int = 1 + sum(map(weight, args))
        self.name = ""
        self.low: float = 0
        self.high: float = MAX_SIZE
        self.sums: dict[Dim, int] = {}
        """Lower bounds on sums in which it occurs, such as past + length >= 1."""

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and (self.hash, self.kind, self.args) == (other.hash, other.kind, other.args)

    def bounds(self) -> tuple[float, float]:
        if self.kind == _UNKNOWN:
            return self.low, self.high
        lows, highs = zip(*map(bounds, self.args), strict=True)
        if self.kind == _MIN:
            return min(lows), min(highs)
        if self.kind == _MAX:
            return max(lows), max(highs)
        if self.kind == _BROADCAST:
            return (max(lows) if min(lows) > 0 else 0), max(highs)
        if self.kind == _NONZERO_OR:
            return min(1, lows[1]), max(highs)
        if isinstance(divisor := self.args[1], int):
            return lows[0] // divisor, highs[0] // divisor
        return 0, highs[0]

    def __str__(self) -> str:
        if self.kind == _FLOORDIV:
            return "({}//{})".format(*(f"({arg})" if weight(arg) > 1 else arg for arg in self.args))
        if self.args:
            words = list(map(str, self.args))
            return f"{_SPELLINGS[self.kind]}({','.join(words if self.kind == _NONZERO_OR else sorted(words))})"
        return self.name or "?"


Monomial = tuple[Atom, ...]


class Poly:
    """A sum of products of atoms, at least one of which is not constant."""

    __slots__ = ("hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self.hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Poly) and self.hash == other.hash and self.terms == other.terms)

    @_remembered
    def _plus(self, other: Dim) -> Dim:
        return _collect(itertools.chain(self.terms.items(), _terms(other).items()))

    @_remembered
    def _times(self, other: Dim) -> Dim:
        return _collect(
            (tuple(sorted(left + right, key=hash)) if right else left, a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else self._plus(other)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else self._times(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        words = sorted(
            "*".join([str(factor)] * (factor != 1) + sorted(map(str, atoms)))
            for atoms, factor in self.terms.items()
            if atoms
        )
        constant = f"{self.terms[()]:+}" if () in self.terms else ""
        return "+".join(words).replace("+-", "-") + constant


Dim: TypeAlias = int | Poly
Shape: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Poly) else {(): dim} if dim else {}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Poly(total) if any(total) else total.get((), 0)


def _apply(kind: int, *args: Dim) -> Poly:
    return Poly({(Atom(kind, args),): 1})


def _lone_atom(dim: Dim, kind: int) -> Atom | None:
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        [(atoms, factor)] = dim.terms.items()
        if factor == 1 and len(atoms) == 1 and atoms[0].kind == kind:
            return atoms[0]
    return None


def _operands(dim: Dim, kind: int) -> tuple[Dim, ...]:
    return atom.args if (atom := _lone_atom(dim, kind)) else (dim,)


def unknown(name: str = "", low: float = 0, high: float = MAX_SIZE) -> Poly:
    """A size that equals no other."""
    atom = Atom(_UNKNOWN)
    atom.name, atom.low, atom.high = name, low, high
    return Poly({(atom,): 1})


def unknown_number() -> Poly:
    """An integer that comes from data, not from a shape."""
    return unknown(low=-math.inf, high=math.inf)


def unknowns_in(dim: Dim) -> Iterator[Atom]:
    for atom in itertools.chain.from_iterable(_terms(dim)):
        if atom.kind == _UNKNOWN:
            yield atom
        for arg in atom.args:
            yield from unknowns_in(arg)


@_remembered
def is_size_arithmetic(dim: Dim, largest_factor: int = 2**24) -> bool:
    """Whether a number is made of sizes and modest factors alone, and so is taken not to overflow."""
    return isinstance(dim, int) or (
        all(abs(factor) <= largest_factor for factor in dim.terms.values())
        and all(a.low >= 0 for a in unknowns_in(dim))
    )


@_remembered
def weight(dim: Dim) -> int:
    """The size of the expression. Inference forgets heavy ones, which bounds its work."""
    return sum(sum(atom.weight for atom in atoms) or 1 for atoms in dim.terms) if isinstance(dim, Poly) else 0


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim = 1
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            symbolic = dim * symbolic
    return symbolic * number


@_remembered
def bounds(dim: Dim) -> tuple[float, float]:
    if isinstance(dim, int):
        return dim, dim
    low: float = 0
    high: float = 0
    for atoms, factor in dim.terms.items():
        least: float = factor
        most: float = factor
        for atom in atoms:
            corners = [a * b if a and b else 0 for b in atom.bounds() for a in (least, most)]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    if len(dim.terms) > 1:
        constant = dim.terms.get((), 0)
        for atom in (atoms[0] for atoms in dim.terms if atoms and atoms[0].sums):
            low = max(low, atom.sums.get(dim - constant, -math.inf) + constant)
    return low, high


@_remembered
def at_least(dim: Dim, least: Dim) -> bool:
    """Whether `dim >= least` at every size."""
    gap = dim - least
    if isinstance(gap, int):
        return gap >= 0
    if bounds(gap)[0] >= 0:
        return True
    for atoms, factor in gap.terms.items():
        if len(atoms) == 1 and atoms[0].kind in (_MIN, _MAX):
            # The atom is one of its operands, and lies on one side of them all.
            rest = gap - Poly({atoms: factor})
            cases = (at_least(rest + factor * arg, 0) for arg in atoms[0].args)
            return any(cases) if (atoms[0].kind == _MAX) == (factor > 0) else all(cases)
    return False


def differ(a: Dim, b: Dim) -> bool:
    """Whether `a != b` at every size."""
    return at_least(a, b + 1) or at_least(b, a + 1)


def assume_at_least(dim: Dim, least: int) -> bool:
    """Record that the model cannot run unless `dim >= least`, as far as bounds on unknowns can say so.

    Returns whether that is news.
    """
    raised = [(atom, low) for atom, low in _lower_bounds(dim, least) if low > atom.low]
    for atom, low in raised:
        atom.low = max(atom.low, low)
    terms = [atoms for atoms in _terms(dim) if atoms]
    is_sum = len(terms) > 1 and terms[0][0].kind == _UNKNOWN and bounds(dim)[0] < least
    if is_sum:
        constant = _terms(dim).get((), 0)
        terms[0][0].sums[dim - constant] = least - constant
    for rests_on_bounds in (at_least, bounds, broadcast, floordiv) if raised or is_sum else ():
        rests_on_bounds.cache_clear()
    return bool(raised) or is_sum


def _lower_bounds(dim: Dim, least: int) -> Iterator[tuple[Atom, float]]:
    terms = dict(_terms(dim))
    least -= terms.pop((), 0)
    if len(terms) != 1:
        return
    [(atoms, factor)] = terms.items()
    if factor < 0:
        return
    least = -(-least // factor)
    if len(atoms) > 1:
        if least < 1 or any(atom.bounds()[0] < 0 for atom in atoms):
            return
        least = 1
    for atom in atoms:
        if atom.kind == _UNKNOWN and atom.low >= 0:
            yield atom, min(least, atom.high)
        elif atom.kind == _FLOORDIV and isinstance(atom.args[1], int):
            yield from _lower_bounds(atom.args[0], least * atom.args[1])
        elif atom.kind in (_MIN, _BROADCAST):
            for arg in atom.args:
                yield from _lower_bounds(arg, least if atom.kind == _MIN else min(least, 1))


def as_dim(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def minimum(a: Dim, b: Dim) -> Dim:
    return b if at_least(a, b) else a if at_least(b, a) else _apply(_MIN, *sorted((a, b), key=hash))


def maximum(a: Dim, b: Dim) -> Dim:
    return a if at_least(a, b) else b if at_least(b, a) else _apply(_MAX, *sorted((a, b), key=hash))


def nonzero_or(a: Dim, b: Dim) -> Dim:
    """`a` unless it is 0, else `b`, for sizes: how Reshape reads its target."""
    if a == 0:
        return b
    is_zero_too = divide_exactly(b * math.gcd(*_terms(a).values()), a) is not None
    return a if is_zero_too or at_least(a, 1) else _apply(_NONZERO_OR, a, b)


@_remembered
def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The size that two sizes broadcast to, given that they do. None if they cannot."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return b if isinstance(a, Poly) else a if isinstance(b, Poly) else None
    for size, other in ((a, b), (b, a)):
        clamped = _operands(other, _MIN)
        if at_least(size, 2) or (size in clamped and all(at_least(arg, 1) for arg in clamped if arg != size)):
            return size
    return _apply(_BROADCAST, *sorted({*_operands(a, _BROADCAST), *_operands(b, _BROADCAST)}, key=hash))


@_remembered
def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with `a == q * b`, if long division finds one."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    if b == 0:
        return None

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(_terms(dim).items(), key=lambda term: (len(term[0]), [atom.hash for atom in reversed(term[0])]))

    divisor, scale = leading(b)
    quotient: Dim = 0
    while a != 0:
        atoms, factor = leading(a)
        rest = list(atoms)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % scale:
            return None
        step = _collect([(tuple(rest), factor // scale)])
        quotient, a = quotient + step, a - step * b
    return quotient


@_remembered
def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`, for a positive number `b` or for two sizes."""
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    if isinstance(b, Poly):
        return _apply(_FLOORDIV, a, b)
    whole = _collect((atoms, factor // b) for atoms, factor in _terms(a).items())
    rest = a - whole * b
    low, high = bounds(rest)
    if low >= 0 and high < b:
        return whole
    constant = _terms(rest).get((), 0)
    common = math.gcd(b, *_terms(rest - constant).values())
    rest, b = _collect((atoms, factor // common) for atoms, factor in _terms(rest).items()), b // common
    constant //= common
    if (inner := _lone_atom(rest - constant, _FLOORDIV)) and isinstance(inner.args[1], int):
        return whole + floordiv(inner.args[0] + constant * inner.args[1], inner.args[1] * b)
    return whole + _apply(_FLOORDIV, rest, b)


def substitute(dim: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    """The dim with each unknown replaced. With numbers for all of them, this evaluates it."""

    def of_atom(atom: Atom) -> Dim:
        if atom.kind == _UNKNOWN:
            return replace(atom)
        result, *others = (substitute(arg, replace) for arg in atom.args)
        for other in others:
            combined = _OPERATIONS[atom.kind](result, other)
            if combined is None:
                raise ValueError(f"{result} and {other} do not broadcast")
            result = combined
        return result

    return sum(factor * product(map(of_atom, atoms)) for atoms, factor in _terms(dim).items())


_OPERATIONS: dict[int, Callable[[Dim, Dim], Dim | None]] = {
    _FLOORDIV: floordiv,
    _MIN: minimum,
    _MAX: maximum,
    _BROADCAST: broadcast,
    _NONZERO_OR: nonzero_or,
}
