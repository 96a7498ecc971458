"""MAX's dims, as a face on the IR's: the algebra itself is in `refgraph.ir.dims`."""

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import total_ordering
from typing import Any, TypeAlias

from refgraph.errors import GraphError
from refgraph.ir import dims

__all__ = ["AlgebraicDim", "Dim", "DimLike", "StaticDim", "SymbolicDim"]


def _quotient(a: dims.Dim, b: dims.Dim) -> dims.Dim:
    if b == 0:
        raise ZeroDivisionError(f"the dim {a} is divided by zero")
    if isinstance(a, int) and isinstance(b, int) and a * b < 0:
        return -(-a // b)  # MAX rounds toward zero
    return a // b


def _arithmetic(
    apply: Callable[[Any, Any], dims.Dim], reflected: bool = False
) -> "Callable[[Dim, DimLike], Dim]":
    def method(self: "Dim", other: Any) -> "Dim":
        if not isinstance(other, int | str | Dim):
            return NotImplemented  # type: ignore[no-any-return]
        a, b = self._form, form_of(other)
        return from_form(apply(b, a) if reflected else apply(a, b))

    return method


class Dim:
    """A size: `Dim(3)` is static, `Dim("n")` symbolic, and `Dim("n") + 1` algebraic."""

    __slots__ = ("_form",)
    _form: dims.Dim

    def __new__(cls, value: "DimLike") -> "Dim":
        if isinstance(value, Dim):
            dim = value
        elif isinstance(value, int):
            dim = from_form(int(value))
        elif isinstance(value, str):
            if not (value.isidentifier() and value.isascii()):
                raise GraphError(f"a symbolic dim is named by an identifier, not by {value!r}")
            dim = from_form(dims.symbol(value))
        else:
            raise TypeError(f"a dim is an int, a str or a Dim, not a {type(value).__name__}")
        if not isinstance(dim, cls):
            raise TypeError(f"{value!r} is not a {cls.__name__}")
        return dim

    @property
    def parameters(self) -> "Iterator[SymbolicDim]":
        """The symbols in it, by name."""
        for name in sorted(dims.symbols_in(self._form)):
            yield SymbolicDim(from_form(dims.symbol(name)))

    def substitute(self, mapping: "Mapping[Any, DimLike]") -> "Dim":
        sizes = {str(symbol): form_of(size) for symbol, size in mapping.items()}
        return from_form(dims.substitute(self._form, sizes))

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, reflected=True)
    __floordiv__ = _arithmetic(_quotient)
    __rfloordiv__ = _arithmetic(_quotient, reflected=True)

    def __neg__(self) -> "Dim":
        return from_form(-self._form)

    def __int__(self) -> int:
        if not isinstance(self._form, int):
            raise TypeError(f"the dim {self} has no size until the graph runs")
        return self._form

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return dims.symbol_name(self._form) == other
        if isinstance(other, int | Dim):
            return self._form == form_of(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(dims.symbol_name(self._form) or self._form)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_form, (self._form,)

    def __str__(self) -> str:
        return str(self._form)

    def __repr__(self) -> str:
        return f"Dim({dims.symbol_name(self._form) or self._form!r})"


@total_ordering
class StaticDim(Dim):
    __slots__ = ()

    @property
    def dim(self) -> int:
        return int(self)

    def __lt__(self, other: "int | StaticDim") -> bool:
        return int(self) < int(other) if isinstance(other, int | StaticDim) else NotImplemented


class SymbolicDim(Dim):
    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self)


class AlgebraicDim(Dim):
    __slots__ = ()


DimLike: TypeAlias = int | str | Dim


def form_of(dim: DimLike) -> dims.Dim:
    """The IR's form of a dim."""
    return (dim if isinstance(dim, Dim) else Dim(dim))._form


def from_form(form: dims.Dim) -> Dim:
    if form == dims.UNKNOWN:
        raise GraphError("this dim's expression is too large; name a part of it with `rebind`")
    symbolic = SymbolicDim if dims.symbol_name(form) else AlgebraicDim
    dim: Dim = object.__new__(StaticDim if isinstance(form, int) else symbolic)
    dim._form = form
    return dim
