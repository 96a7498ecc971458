"""Sizes that act as integers, and remember what was computed from them and asked about them.

Code that is written for plain integers, such as a type rule, runs once on an example. Arithmetic on
a `Size` builds an expression. A comparison answers for the example, and records a guard. Anything
that needs the number itself, such as `range`, a hash or NumPy, pins it: it records a guard on
equality. So whatever that code made holds for all sizes that pass the guards.

A dim in `dims.py` is for the verifier, which has no example and so may not know an answer.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of some variables, in order."""
Terms: TypeAlias = dict[Monomial, int]

MOST_TERMS = 64
"""A longer polynomial becomes a variable of its own."""


class _Variable(NamedTuple):
    """A symbol, or a function of sizes that is no polynomial."""

    example: int
    typical: int
    symbols: int
    never_negative: bool
    is_symbol: bool


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if type(other) is not int and type(other) is not Size:
            if isinstance(other, float) and math.isinf(other) and function in _RELATIONS:
                return function(self.example, other)
            if isinstance(other, int | np.integer):
                other = int(other)
            elif isinstance(other, Number | np.ndarray | np.generic):
                return function(other, int(self)) if reflected else function(int(self), other)
            else:
                return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        return self.owner.apply(function, a, b)

    return method


def _pinning(function: Callable[..., Any], reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: function(other, int(self))
    return lambda self, *others: function(int(self), *others)


_RELATIONS = {
    operator.eq: ("==", "!="),
    operator.lt: ("<", ">="),
    operator.le: ("<=", ">"),
    operator.gt: (">", "<="),
    operator.ge: (">=", "<"),
}
"""How a guard says that each holds, and that it does not."""


if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class Size(_Integer):
    """A polynomial over the variables of its `owner`. Equal polynomials are one object."""

    __slots__ = ("equal", "example", "key", "owner", "symbols", "terms", "typical")

    # `isinstance(size, int)` holds. As it is no subclass, C code has to ask for `__index__`.
    __class__ = int  # type: ignore[assignment]
    __array_priority__ = 100

    def __init__(self, owner: "Symbols", terms: Terms) -> None:
        self.owner, self.terms, self.key = owner, terms, object()
        self.equal: int | None = None
        """A simpler size that a guard has shown it to be."""
        self.example = self.typical = self.symbols = 0
        """`symbols` has a bit for each one that it depends on."""
        for monomial, coefficient in terms.items():
            example = typical = coefficient
            for variable in map(owner.variables.__getitem__, monomial):
                example, typical = example * variable.example, typical * variable.typical
                self.symbols |= variable.symbols
            self.example, self.typical = self.example + example, self.typical + typical

    def __index__(self) -> int:
        size = settled(self)
        if type(size) is Size:
            self.owner.pin(size)
        return self.example

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        getattr(0, name)  # a look for what no integer has pins nothing
        return getattr(int(self), name)

    def __repr__(self) -> str:
        """Not the example, which would pass for right in a key or in generated code."""
        size = settled(self)
        return f"<{_source(size)}>" if type(size) is Size else repr(size)

    def __format__(self, form: str) -> str:
        return format(int(self), form) if form else repr(self)

    def __bool__(self) -> bool:
        return not self.owner.apply(operator.eq, self, 0)

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    def __neg__(self) -> Any:
        return self.owner.apply(operator.mul, self, -1)

    def __abs__(self) -> Any:
        return extreme(max, self, -self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __eq__, __lt__, __le__, __gt__, __ge__ = map(_arithmetic, _RELATIONS)
    __hash__, __float__, __round__ = _pinning(hash), _pinning(float), _pinning(round)
    __truediv__, __rtruediv__ = _pinning(operator.truediv), _pinning(operator.truediv, True)
    __pow__, __rpow__ = _pinning(pow), _pinning(pow, True)
    __and__, __rand__ = _pinning(operator.and_), _pinning(operator.and_, True)
    __lshift__, __rshift__ = _pinning(operator.lshift), _pinning(operator.rshift)


class Symbols:
    """The symbols of one plan, the sizes that follow from them, and the guards.

    One thread makes them and calls `close`. From then on any may call `solve`.
    """

    def __init__(self) -> None:
        self.variables: list[_Variable] = []
        self._symbols: list[int] = []
        self._sizes: dict[Hashable, Size] = {}
        self._answers: dict[Hashable, Any] = {}
        self._lines: list[str] = []
        """Python that computes the variables and tests the guards, in the order they were met."""
        self._objects: dict[Hashable, str] = {}
        """Those that the lines name."""
        self._wanted: list[Size] = []
        self._closed = False
        self._solve: Callable[..., list[int] | None] | None = None

    def symbol(self, example: int) -> int:
        """A new one. It is never negative."""
        self._symbols.append(len(self.variables))
        bit = 1 << len(self._symbols) - 1
        return self._new(_Variable(example, max(example, 2), bit, True, True))

    def want(self, size: Size) -> int:
        """Has `solve` give this size too, and says where. It counts from the end."""
        self._wanted.append(size)
        return -len(self._wanted)

    def close(self) -> None:
        self._closed = True
        self._answers.clear()

    @property
    def examples(self) -> list[int]:
        """What `solve` would give for the sizes that the plan was made on."""
        return [x.example for x in self.variables] + [x.example for x in reversed(self._wanted)]

    def solve(self, symbols: Sequence[int]) -> list[int] | None:
        """The values of the variables and of the wanted sizes; or None if a guard fails."""
        if self._solve is None:
            if list(symbols) == [self.variables[number].example for number in self._symbols]:
                return self.examples
            results = [f"v{number}" for number in range(len(self.variables))]
            results += map(_source, reversed(self._wanted))
            start = f"[{', '.join(f'v{number}' for number in self._symbols)}] = symbols"
            lines = ["def solve(symbols):", start, *self._lines, f"return [{', '.join(results)}]"]
            names: dict[str, Any] = {name: x for x, name in self._objects.items()}
            exec("\n    ".join(lines), names)  # it holds only integers and our own names
            self._solve = names["solve"]
        return self._solve(symbols)

    def changed(self, old: Sequence[int], new: Sequence[int]) -> int:
        """The bits of the symbols in which two solutions differ."""
        return sum(1 << bit for bit, at in enumerate(self._symbols) if old[at] != new[at])

    def pin(self, size: Size) -> None:
        variables = {number for monomial in size.terms for number in monomial}
        pinned = self._size({(variables.pop(),): 1}) if len(variables) == 1 else size
        self.apply(operator.eq, pinned, example(pinned))
        size.equal = size.example

    def pin_symbols(self, bits: int) -> None:
        for bit, number in enumerate(self._symbols):
            if bits >> bit & 1:
                int(self._size({(number,): 1}))

    def apply(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """An arithmetic operator or a relation."""
        # This is `settled`, but planning comes here some ten times for each node.
        while type(a) is Size and a.equal is not None:
            a = a.equal
        while type(b) is Size and b.equal is not None:
            b = b.equal
        if type(a) is not Size and type(b) is not Size:
            return function(a, b)
        key = function, a.key if type(a) is Size else a, b.key if type(b) is Size else b
        answer = self._answers.get(key)
        if answer is None:
            work = self._relation if function in _RELATIONS else self._operation
            answer = self._answers[key] = work(function, a, b)
        return answer if type(answer) is not Size or answer.equal is None else settled(answer)

    def function(
        self, function: Callable[..., int], arguments: Sequence[Any], never_negative: bool
    ) -> int:
        """A variable for a result that is no polynomial."""
        key = (function, *map(key_of, arguments))
        if key not in self._answers:
            value, bits = function(*map(example, arguments)), symbols_of(arguments)
            try:
                usual = function(*map(typical, arguments))
            except (ArithmeticError, ValueError):
                usual = value
            given = (_source(x) if isinstance(x, int) else self._name(x) for x in arguments)
            self._record(f"v{len(self.variables)} = {self._name(function)}({', '.join(given)})")
            self._answers[key] = self._new(_Variable(value, usual, bits, never_negative, False))
        return settled(cast(int, self._answers[key]))

    def least(self, x: Any) -> float:
        """A lower bound."""
        terms = _terms(x)
        for monomial, coefficient in terms.items():
            rising = coefficient > 0 and all(self.variables[i].never_negative for i in monomial)
            if monomial and not rising:
                return -math.inf
        return terms.get((), 0)

    def _name(self, x: Hashable) -> str:
        return self._objects.setdefault(x, f"o{len(self._objects)}")

    def _new(self, variable: _Variable) -> int:
        self.variables.append(variable)
        return self._size({(len(self.variables) - 1,): 1})

    def _size(self, terms: Terms) -> int:
        kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
        if not any(kept):
            return kept.get((), 0)
        key = frozenset(kept.items())
        if key not in self._sizes:
            self._sizes[key] = Size(self, kept)
        return settled(self._sizes[key])

    def _record(self, line: str) -> None:
        if self._closed:
            raise RuntimeError("a size was used after its plan was finished")
        self._lines.append(line)

    def _operation(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> int:
        if function in (operator.floordiv, operator.mod):
            return self._division(function, a, b)
        x, y = _terms(a), _terms(b)
        terms = _product(x, y) if function is operator.mul else _sum(x, y, function(0, 1))
        return (
            self._size(terms)
            if len(terms) <= MOST_TERMS
            else self.function(function, (a, b), False)
        )

    def _division(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> int:
        x, y = _terms(a), _terms(b)
        if not b:
            raise ZeroDivisionError
        if (exact := _quotient(x, y)) is not None:
            return self._size(exact) if function is operator.floordiv else 0
        if type(b) is Size or b < 0:
            return self.function(function, (a, b), self.least(a) >= 0 and self.least(b) >= 0)
        # (q*b + r) // b is q + r // b, and a factor common to r and b cancels.
        whole = self._size({monomial: c // b for monomial, c in x.items()})
        common = math.gcd(b, *(c % b for monomial, c in x.items() if monomial))
        rest = self._size({monomial: c % b // common for monomial, c in x.items()})
        if type(rest) is Size:
            whole += self.function(operator.floordiv, (rest, b // common), self.least(rest) >= 0)
        else:
            whole += rest // (b // common)
        return whole if function is operator.floordiv else cast(int, a - whole * b)

    def _relation(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
        holds, gap = bool(function(example(a), example(b))), a - b
        low, high = self.least(gap), -self.least(-gap)
        if function is operator.eq:
            certain = low > 0 or high < 0 or low == high
        else:
            certain = function(low, 0) == function(high, 0)
        if not certain:
            self._record(f"if {_source(gap)} {_RELATIONS[function][holds]} 0: return None")
            if holds and function is operator.eq:
                self._learn(gap)
        return holds

    def _learn(self, zero: Size) -> None:
        """Puts one variable in terms of the others, so that equal sizes are the same object."""
        terms = zero.terms
        used = [number for monomial in terms for number in monomial]
        choices = []
        for number in used:
            scale = terms.get((number,))
            if scale and used.count(number) == 1 and not any(c % scale for c in terms.values()):
                rest = {m: -c // scale for m, c in terms.items() if m != (number,)}
                plain = all(c > 0 for c in rest.values())
                choices.append((not self.variables[number].is_symbol, plain, number, rest))
        if not choices:
            varying = self._size({monomial: c for monomial, c in terms.items() if monomial})
            for size, sign in ((varying, 1), (-varying, -1)):
                if type(size) is Size:
                    size.equal = -sign * terms.get((), 0)
            return
        *_, number, rest_terms = max(choices, key=lambda choice: choice[:3])
        for size in list(self._sizes.values()):
            if size.equal is None and any(number in monomial for monomial in size.terms):
                size.equal = self._size(_substituted(size.terms, number, rest_terms))


def settled(size: int) -> int:
    """Its simplest form: a plain integer if it has been pinned."""
    x: Any = size
    while type(x) is Size and x.equal is not None:
        x = x.equal
    return cast(int, x)


def vary(sizes: Iterable[Any]) -> bool:
    """Whether any may differ between two runs of a plan."""
    return any(type(settled(x)) is Size for x in sizes if type(x) is Size)


def same(a: Any, b: Any) -> bool:
    """Whether they are equal in every run. It adds no guard, so use it where a no is only slower:
    then one plan serves a size of 1 and the others."""
    if type(a) is not Size and type(b) is not Size:
        return bool(a == b)
    return a is b or key_of(a) == key_of(b)


def alike(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """`same`, for two shapes."""
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def typical(size: int) -> int:
    """A value for a choice that is right either way. It adds no guard, and takes no symbol to be 0
    or 1, where sizes tie that otherwise do not."""
    x: Any = settled(size) if type(size) is Size else size
    return cast(int, x.typical if type(x) is Size else x)


def example(size: Any) -> int:
    """Its value in the run that is being planned, without a guard."""
    return cast(int, size.example if type(size) is Size else size)


def key_of(size: Any) -> Hashable:
    """Stands for it in a dict, where a size itself would be pinned."""
    x: Any = settled(size)
    return cast(Hashable, x.key if type(x) is Size else x)


def symbols_of(sizes: Iterable[Any]) -> int:
    """The bits of the symbols that they depend on."""
    bits = 0
    for x in sizes:
        if type(x) is Size and type(x := settled(x)) is Size:
            bits |= x.symbols
    return bits


def computed(function: Callable[..., int], *arguments: Any) -> int:
    """A pure function of sizes and constants, whose result is never negative. It is called again
    for each run's sizes, and adds no guard."""
    given = list(map(settled, arguments))
    owner = _owner(given)
    return owner.function(function, given, True) if owner else function(*given)


def extreme(pick: Callable[..., int], a: int, b: int) -> int:
    """`pick` is `max` or `min`. It adds no guard."""
    if type(a) is not Size and type(b) is not Size:
        return pick(a, b)
    a, b = settled(a), settled(b)
    owner = _owner((a, b))
    if not owner:
        return pick(a, b)
    for larger, smaller in ((a, b), (b, a)):
        if owner.least(larger - smaller) >= 0:
            return larger if pick is max else smaller
    return owner.function(pick, (a, b), pick(owner.least(a), owner.least(b)) >= 0)


def array_of(sizes: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """An array that holds the sizes themselves, which `np.array` would pin."""
    return np.fromiter(sizes, object, len(sizes)).reshape(shape)


def value_of(size: Any, solution: Sequence[int]) -> int:
    terms = _terms(size).items()
    return sum(c * math.prod(solution[number] for number in monomial) for monomial, c in terms)


def _owner(sizes: Iterable[Any]) -> Symbols | None:
    return next((x.owner for x in sizes if type(x) is Size), None)


def _terms(x: Any) -> Terms:
    return x.terms if type(x) is Size else {(): x}


def _source(x: Any) -> str:
    products = ("*".join([str(c), *(f"v{i}" for i in m)]) for m, c in _terms(x).items())
    return " + ".join(text.removeprefix("1*") for text in products)


def _sum(x: Terms, y: Terms, sign: int = 1) -> Terms:
    terms = x | {monomial: x.get(monomial, 0) + sign * c for monomial, c in y.items()}
    return {monomial: c for monomial, c in terms.items() if c}


def _product(x: Terms, y: Terms) -> Terms:
    terms: Terms = {}
    for m, c in x.items():
        for n, d in y.items():
            monomial = tuple(sorted(m + n))
            terms[monomial] = terms.get(monomial, 0) + c * d
    return terms


def _quotient(x: Terms, y: Terms) -> Terms | None:
    """Long division; None if it leaves a remainder."""

    def leading(terms: Terms) -> Monomial:
        return max(terms, key=lambda monomial: (len(monomial), monomial))

    quotient: Terms = {}
    divisor, x = leading(y), _sum(x, {})
    while x:
        left = list(monomial := leading(x))
        for number in divisor:
            if number not in left:
                return None
            left.remove(number)
        if x[monomial] % y[divisor]:
            return None
        term = {tuple(left): x[monomial] // y[divisor]}
        quotient |= term
        x = _sum(x, _product(term, y), -1)
    return quotient


def _substituted(terms: Terms, number: int, replacement: Terms) -> Terms:
    total: Terms = {}
    for monomial, coefficient in terms.items():
        term = {tuple(i for i in monomial if i != number): coefficient}
        for _ in range(monomial.count(number)):
            term = _product(term, replacement)
        total = _sum(total, term)
    return total
