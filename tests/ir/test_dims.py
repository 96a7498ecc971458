"""Dims against integer arithmetic: simplifying changes no value, and every proof is true."""

import itertools
import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, at_least, ceil_divide, differ, maximum, minimum

N, M = dims.symbol("n"), dims.symbol("m")
POINTS = [{"n": n, "m": m} for n, m in itertools.product((0, 1, 2, 3, 7, 24), repeat=2)]


def broadcast_integers(a, b):
    if min(a, b) < 0 or (a != b and 1 not in (a, b)):
        raise ArithmeticError("these are not sizes that broadcast")
    return b if a == 1 else a


# Each operation on dims, and what it means on integers.
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "max": (maximum, max),
    "min": (minimum, min),
    "broadcast": (dims.broadcast, broadcast_integers),
}

formulas = st.recursive(
    st.sampled_from("nm") | st.integers(-4, 6),
    lambda parts: st.tuples(st.sampled_from(list(OPERATIONS)), parts, parts),
    max_leaves=7,
)


def simplified(formula):
    if isinstance(formula, tuple):
        name, a, b = formula
        return OPERATIONS[name][0](simplified(a), simplified(b))
    return dims.symbol(formula) if isinstance(formula, str) else formula


def evaluated(formula, point):
    if isinstance(formula, tuple):
        name, a, b = formula
        return OPERATIONS[name][1](evaluated(a, point), evaluated(b, point))
    return point.get(formula, formula)


def defined_values(*formulas):
    """Each point at which all the formulas have a value, with those values."""
    found = []
    for point in POINTS:
        try:
            found.append((point, [evaluated(formula, point) for formula in formulas]))
        except ArithmeticError:
            continue
    return found


@settings(max_examples=400)
@given(formulas)
def test_a_simplified_dim_has_the_value_of_its_formula(formula):
    values = defined_values(formula)
    assume(values)
    dim = simplified(formula)
    for point, (value,) in values:
        assert dim == UNKNOWN or dims.substitute(dim, point) == value
        low, high = dims.interval(dim)
        assert low <= value <= high


@settings(max_examples=400)
@given(formulas, formulas, st.sampled_from(list(OPERATIONS)), st.integers(-2, 2))
def test_every_claim_is_true(a, other, name, offset):
    b = ("+", (name, a, other), offset)  # related formulas, about which more can be claimed
    values = [pair for _, pair in defined_values(a, b)]
    assume(values)
    left, right = simplified(a), simplified(b)
    for claim, truth in (
        (at_least, operator.ge),
        (dims.less, operator.lt),
        (dims.equal, operator.eq),
        (differ, operator.ne),
    ):
        if claim(left, right):
            assert all(truth(x, y) for x, y in values), claim
        if claim(right, left):
            assert all(truth(y, x) for x, y in values), claim


@given(formulas)
def test_a_symbol_is_called_nonzero_only_if_zero_makes_the_size_negative(formula):
    for point, (value,) in defined_values(formula):
        if value >= 0:
            assert all(point[name] for name in dims.nonzero_symbols([simplified(formula)]))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (N + N - M + M, 2 * N),
        ((N + 1) * (2 * N - 1) // (N + 1), 2 * N - 1),
        ((6 * N * M + 4) // 2, 3 * N * M + 2),
        ((4 * N + 3) % 2, 1),
        (maximum(N - minimum(N, 4), 0), N - minimum(N, 4)),
        (minimum(maximum(N - 1, 0), N - 1), N - 1),
        (minimum(ceil_divide(N, 3), N), ceil_divide(N, 3)),
        (maximum(N - 2 * (N // 2), 0), N % 2),
        (dims.broadcast(N, minimum(N, 512)), N),
        (dims.broadcast(2 * N, M), 2 * N),
        (dims.nonzero_symbols([2 * N - 1, M, M - N]), {"n"}),
    ],
    ids=str,
)
def test_normal_forms(found, expected):
    assert found == expected


def test_nothing_is_claimed_about_the_unknown():
    assert not any(claim(UNKNOWN, UNKNOWN) for claim in (at_least, dims.equal, differ))
    assert not differ(UNKNOWN, 3)
    assert (UNKNOWN + 1, UNKNOWN * N, UNKNOWN * 0) == (UNKNOWN, UNKNOWN, 0)


@pytest.mark.parametrize(
    "grow", [lambda x: x * x + M, lambda x: maximum(x // 2, M) - minimum(x, 9), lambda x: x * 99]
)
def test_a_dim_that_keeps_growing_becomes_unknown(grow):
    dim = N
    for _ in range(30):
        dim = grow(dim)
    assert dim == UNKNOWN
