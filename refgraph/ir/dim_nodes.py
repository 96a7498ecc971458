"""A dim expression as the nodes that compute it in a run."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

from refgraph.ir import dims

V = TypeVar("V")


def emit_dim(dim: dims.Expr, size: Callable[[dims.Dim], V], emit: Callable[..., V]) -> V:
    """`size` gives the value of a number, a symbol or a part; `emit("Add", a, b)` adds a node."""

    def factor(atom: dims.Atom) -> V:
        if not atom.function:
            return size(dims.symbol(atom.text))
        a, b = map(size, atom.arguments)
        if atom.function == "//":
            # Div rounds toward zero, so what may be negative is first lowered to a multiple.
            exact = all(dims.at_least(part, 0) for part in atom.arguments)
            return emit("Div", a if exact else emit("Sub", a, emit("Mod", a, b)), b)
        if atom.function == "broadcast":
            return emit("Where", emit("Equal", a, size(1)), b, a)
        return emit(atom.function.title(), a, b)

    terms = []
    for monomial, coefficient in dim.terms:
        factors = list(map(factor, monomial))
        if coefficient != 1 or not factors:
            factors.append(size(coefficient))
        terms.append(reduce(partial(emit, "Mul"), factors))
    return reduce(partial(emit, "Add"), terms)
