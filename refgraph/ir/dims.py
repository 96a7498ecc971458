"""Dims: integers, symbols, expressions over them, or unknown.

An expression is a polynomial with integer coefficients, kept in a normal form, so `n + n == 2 * n`.
What a polynomial cannot say (a quotient, a maximum) becomes an atom, which acts like one more
symbol. Symbols stand for sizes and are never negative.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from refgraph.ir.extent import EXTENT
from refgraph.ir.sizes import extreme, same

TERM_LENGTH = 30
"""What a term counts for. An expression past the limit on its length becomes unknown, which is
always true and keeps inference fast."""

MAX_CASES = 3
"""How many atoms one proof may take apart."""


@dataclass(frozen=True, order=True, slots=True)
class Atom:
    """A symbol, or a function of dims that does not simplify."""

    text: str
    function: str = ""
    arguments: tuple["Dim", ...] = field(default=(), compare=False)
    bounds: tuple[float, float] = field(default=(0, math.inf), compare=False)


Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = dict[Monomial, int]


@dataclass(frozen=True, slots=True)
class Expr:
    """A dim that is not a plain integer. `==` compares forms; `equal` compares what they mean."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: "Dim") -> "Dim":
        if UNKNOWN in (self, other):
            return UNKNOWN
        return _normal([*self.terms, *_polynomial(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        if other != 0 and UNKNOWN in (self, other):
            return UNKNOWN
        factors = _polynomial(other).items()
        return _normal((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in factors)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _floor_divide(other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __rmod__(self, other: "Dim") -> "Dim":
        return other - other // self * self

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [atom.text for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return ("-" if text.startswith(" -") else "") + text[3:] if text else "?"


Dim: TypeAlias = int | Expr
Dims: TypeAlias = tuple[Dim, ...]

UNKNOWN = Expr(())
"""A size that only the data decides. Arithmetic on it gives it again."""


def symbol(name: str) -> Expr:
    return Expr((((Atom(name),), 1),))


def symbol_name(dim: Dim) -> str | None:
    """The name, if the dim is one bare symbol."""
    atom = _as_atom(dim)
    return atom.text if atom and not atom.function else None


def symbols_in(dim: Dim) -> set[str]:
    atoms = [atom for monomial in _polynomial(dim) for atom in monomial]
    inner = [symbols_in(argument) for atom in atoms for argument in atom.arguments]
    return {atom.text for atom in atoms if not atom.function}.union(*inner)


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Replaces the symbols that `sizes` names, and simplifies."""

    def replace(atom: Atom) -> Dim:
        if not atom.function:
            return sizes.get(atom.text, symbol(atom.text))
        return _FUNCTIONS[atom.function](*(substitute(part, sizes) for part in atom.arguments))

    if isinstance(dim, int) or dim == UNKNOWN:
        return dim
    return sum(product(map(replace, monomial)) * c for monomial, c in dim.terms)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


# What can be proved. Each answers False when it cannot tell.


def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b for all values of the symbols."""
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    gap = a - b
    return gap >= 0 if isinstance(gap, int) else _never_negative(gap, MAX_CASES)


def _never_negative(dim: Dim, budget: int) -> bool:
    """Tries bounds first. Those miss that `n - min(n, 4)` has n twice, so then it opens an atom."""
    low, high = interval(dim)
    if low >= 0 or high < 0 or not budget:
        return low >= 0
    terms = _polynomial(dim)
    atoms = [m[0] for m in terms if len(m) == 1 and m[0].function in ("max", "min", "//")]
    if not atoms:
        return False
    atom = max(atoms, key=lambda atom: len(atom.text))  # the outermost, which may hold the others
    coefficient = terms.pop((atom,))
    rest, (a, b) = _normal(terms.items()), atom.arguments
    if atom.function != "//":
        one_is_enough = (atom.function == "max") == (coefficient > 0)
        cases = (_never_negative(rest + coefficient * part, budget - 1) for part in (a, b))
        return any(cases) if one_is_enough else all(cases)
    if not isinstance(b, int):
        return False
    # b * (a // b) is from a - (b - 1) up to a, and a multiple of b above -b is not negative.
    worst = a - (b - 1) if coefficient > 0 else a
    return _never_negative(b * rest + coefficient * worst + (b - 1), budget - 1)


def less(a: Dim, b: Dim) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a < b
    return at_least(b, a + 1)


def equal(a: Dim, b: Dim) -> bool:
    return a == b and a != UNKNOWN


def differ(a: Dim, b: Dim) -> bool:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a != b
    if isinstance(a, int) and a >= 0 and symbol_name(b):
        return False  # which each run asks of its inputs
    terms = _polynomial(a - b)
    constant, factor = terms.pop((), 0), math.gcd(*terms.values())
    # An even number is never odd, and likewise for any other factor.
    return (factor > 1 and constant % factor != 0) or less(a, b) or less(b, a)


def nonzero_symbols(sizes: Iterable[Dim]) -> set[str]:
    """The symbols that cannot be 0, since one of these sizes would then be negative."""
    pairs = ((size, name) for size in sizes if isinstance(size, Expr) for name in symbols_in(size))
    return {name for size, name in pairs if less(substitute(size, {name: 0}), 0)}


def shifted(dim: Dim, names: Iterable[str], by: int) -> Dim:
    """Adds to symbols. Shifting by 1, and back afterwards, lets a proof use that they are not 0."""
    sizes = {name: symbol(name) + by for name in names}
    return substitute(dim, sizes) if sizes else dim


def interval(dim: Dim) -> tuple[float, float]:
    """Bounds on a dim's value."""
    if isinstance(dim, int):
        return dim, dim
    if dim == UNKNOWN:
        return -math.inf, math.inf
    low: float = 0
    high: float = 0
    for monomial, coefficient in dim.terms:
        ends: list[float] = [coefficient]
        for atom in monomial:
            ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.bounds]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _bounds(function: str, a: Dim, b: Dim) -> tuple[float, float]:
    if function == "broadcast":
        return 0, math.inf
    (a_low, a_high), (b_low, b_high) = interval(a), interval(b)
    if function == "//":
        return (0, a_high) if a_low >= 0 and b_low >= 0 else (-math.inf, math.inf)
    pick = max if function == "max" else min
    return pick(a_low, b_low), pick(a_high, b_high)


# The functions that can become atoms.


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return extreme(max, a, b)
    return a if at_least(a, b) else b if at_least(b, a) else _symmetric("max", a, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return extreme(min, a, b)
    return b if at_least(a, b) else a if at_least(b, a) else _symmetric("min", a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, given that they do."""
    if isinstance(a, int) and isinstance(b, int):
        if same(a, 1) or same(b, 1):
            return b if same(a, 1) else a
        return a if a == b or a != 1 else b
    for this, other in ((a, b), (b, a)):
        if other in (1, this) or (isinstance(this, int) and this != 1):
            return this
    for this, other in ((a, b), (b, a)):
        if differ(this, 1) or other in _arguments(this, "broadcast"):
            return this
        capped = _arguments(other, "min")
        if this in capped and all(part == this or at_least(part, 1) for part in capped):
            return this  # `other` is `this`, or was capped at 1
    return _symmetric("broadcast", a, b)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if UNKNOWN in (a, b) or b == 0:
        return UNKNOWN
    if not isinstance(b, int):
        exact = _exact_quotient(a, b)
        return _atom("//", a, b) if exact is None else exact
    if isinstance(a, int):
        return a // b
    if b < 0:
        return _floor_divide(-a, -b)
    # (q*b + r) // b is q + r // b, and a factor common to r and b cancels.
    whole = _normal((monomial, c // b) for monomial, c in a.terms)
    rest = {monomial: c % b for monomial, c in a.terms}
    common = math.gcd(b, *(c for monomial, c in rest.items() if monomial))
    remainder = _normal((monomial, c // common) for monomial, c in rest.items())
    return whole if isinstance(remainder, int) else whole + _atom("//", remainder, b // common)


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Long division of polynomials; None if it leaves a remainder."""
    quotient: Dim = 0
    divisor, scale = b.terms[0]
    while a != 0:
        if a == UNKNOWN:
            return None
        monomial, coefficient = next(iter(_polynomial(a).items()))
        if coefficient % scale or Counter(divisor) - Counter(monomial):
            return None
        left = tuple((Counter(monomial) - Counter(divisor)).elements())
        term = _normal([(left, coefficient // scale)])
        quotient, a = quotient + term, a - term * b
    return quotient


_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": _floor_divide,
    "max": maximum,
    "min": minimum,
    "broadcast": broadcast,
}


# The normal form: like terms combined, no zero term, highest degree first.


def _normal(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    combined: Polynomial = {}
    for monomial, coefficient in terms:
        combined[monomial] = combined.get(monomial, 0) + coefficient
    kept = sorted(((m, c) for m, c in combined.items() if c), key=lambda t: (-len(t[0]), t[0]))
    if not kept or not kept[0][0]:
        return combined.get((), 0)
    too_big = TERM_LENGTH * max(len(kept), len(kept[0][0])) > EXTENT.get().dim_length
    overflows = any(abs(coefficient) > 2**64 for _, coefficient in kept)
    return UNKNOWN if too_big or overflows else Expr(tuple(kept))


def _polynomial(dim: Dim) -> Polynomial:
    return dict(dim.terms) if isinstance(dim, Expr) else {(): int(dim)}


def _atom(function: str, a: Dim, b: Dim) -> Dim:
    if function == "//":
        left, right = (repr(x) if isinstance(x, int) or _as_atom(x) else f"({x})" for x in (a, b))
        text = f"({left}//{right})"
    else:
        text = f"{function}({a}, {b})"
    if UNKNOWN in (a, b) or len(text) > EXTENT.get().dim_length:
        return UNKNOWN
    return Expr((((Atom(text, function, (a, b), _bounds(function, a, b)),), 1),))


def _symmetric(function: str, a: Dim, b: Dim) -> Dim:
    return _atom(function, *sorted((a, b), key=repr))


def _as_atom(dim: Dim) -> Atom | None:
    match dim:
        case Expr(terms=(((atom,), 1),)):
            return atom
    return None


def _arguments(dim: Dim, function: str) -> Dims:
    atom = _as_atom(dim)
    return atom.arguments if atom and atom.function == function else ()
