"""The dim algebra against plain integers."""

import itertools
import operator
import random

import pytest

from graphlathe.ir import dim


def broadcast(a, b):
    if a != b and 1 not in (a, b):
        raise ValueError
    return b if a == 1 else a


OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dim.minimum, min),
    (dim.maximum, max),
]
OF_SIZES = [(dim.broadcast, broadcast), (dim.nonzero_or, lambda a, b: a or b)]


def expression(rng, unknowns, depth):
    """A dim, and a function that computes it from plain integers."""
    if depth == 0:
        index, number = rng.randrange(len(unknowns)), rng.randint(-3, 6)
        return rng.choice([(number, lambda _: number), *[(unknowns[index], lambda sizes: sizes[index])] * 2])
    (a, f), (b, g) = (expression(rng, unknowns, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.3:
        divisor = rng.randint(1, 6)
        return dim.floordiv(a, divisor), lambda sizes: f(sizes) // divisor
    are_sizes = dim.at_least(a, 0) and dim.at_least(b, 0) and isinstance(a, dim.Poly)
    symbolic, plain = rng.choice(OPERATIONS + OF_SIZES * are_sizes)
    return symbolic(a, b), lambda sizes: plain(f(sizes), g(sizes))


@pytest.mark.parametrize("seed", range(4))
def test_the_algebra_agrees_with_integers(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(150):
        unknowns = [dim.unknown("a"), dim.unknown("b", low=1)]
        (x, f), (y, g) = (expression(rng, unknowns, 4) for _ in range(2))
        claims_order, claims_difference, quotient = dim.at_least(x, y), dim.differ(x, y), dim.divide_exactly(x * y, y)
        assert quotient == (None if y == 0 else x)
        proofs += claims_order
        for sizes in itertools.product((0, 1, 2, 7), (1, 2, 5)):
            try:
                a, b = f(sizes), g(sizes)
            except ValueError:
                continue
            assert dim.substitute(x, lambda atom, sizes=sizes: sizes[atom.name == "b"]) == a
            assert dim.bounds(x)[0] <= a <= dim.bounds(x)[1]
            assert a >= b or not claims_order
            assert a != b or not claims_difference
    assert proofs > 20


def test_equal_formulas_are_equal_dims():
    n, m = dim.unknown("n"), dim.unknown("m")
    assert (n + 1) * (m - 1) == n * m + m - n - 1
    assert dim.floordiv(dim.floordiv(n + 1, 2) + 1, 2) == dim.floordiv(n + 3, 4)
    assert dim.floordiv(n * m * 12, m * 4) == 3 * n
    assert dim.broadcast(dim.minimum(n, 512), n) == n
    assert n - n == 0


def test_what_a_model_needs_in_order_to_run_is_remembered():
    n = dim.unknown()
    assert not dim.at_least(n, 3)
    assert dim.assume_at_least(dim.floordiv(n - 3, 2) + 1, 1)
    assert dim.bounds(n)[0] == 3
    assert dim.at_least(n, 3)
    assert not dim.assume_at_least(n, 2)
