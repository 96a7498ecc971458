"""Einsum: sums of products, written as an equation over named axes."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.errors import LimitError
from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.choices import OVERFLOW
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Einstein summation")

TERMS = Rule("`equation` has a term for each operand, of letters and at most one ellipsis.")
OUTPUT_TERM = Rule("Each letter after the arrow stands there once, and in some operand's term.")
RANKS = Rule("A term accounts for its operand's axes, and each ellipsis for equally many.")
SIZES = Rule("Axes of one name have one size, though between operands a size of 1 broadcasts.")

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_MOST_NAMES = 52
"""NumPy's own limit."""
_LARGEST_PARTIAL_PRODUCT = 2**27


def _parse(equation: str, count: int) -> tuple[list[str], str]:
    """The operands' terms and the result's, with one dot for an ellipsis."""
    found = f"the equation is {equation!r}, for {count} operand(s)"
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    TERMS.require(len(terms) == count and all(map(_TERM.fullmatch, [*terms, right])), found)
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in uses if uses[letter] == 1))
    letters = right.replace("...", "")
    OUTPUT_TERM.require(len(uses.keys() & letters) == len(letters), found)
    return [term.replace("...", ".") for term in terms], right.replace("...", ".")


def _named(term: str, span: int) -> list[str]:
    """A name for each axis, where an ellipsis stands for `span` of them."""
    before, dot, after = term.partition(".")
    return [*before, *(f"...{axis}" for axis in range(span) if dot), *after]


def _span(terms: list[str], given: Sequence[Shape]) -> int | None:
    """How many axes an ellipsis stands for, if that is known."""
    spans = set()
    for term, shape in zip(terms, given, strict=True):
        if shape is not None:
            spare = len(shape) - len(term.replace(".", ""))
            found = f"the term {term.replace('.', '...')!r} is for an operand of rank {len(shape)}"
            RANKS.require(spare >= 0 if "." in term else spare == 0, found)
            spans |= {spare} if "." in term else set()
    RANKS.require(len(spans) <= 1, f"the ellipses stand for {sorted(spans)} axes")
    return spans.pop() if spans else None if "." in "".join(terms) else 0


def _sizes(names: list[list[str]], given: Sequence[Shape]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for axes, shape in zip(names, given, strict=True):
        pairs = list(zip(axes, shapes.unknown(len(axes)) if shape is None else shape, strict=True))
        for name in dict.fromkeys(axes):
            found = f"the sizes of {name!r}"
            size = shapes.merge_dims(SIZES, found, *(size for one, size in pairs if one == name))
            other = sizes.get(name, 1)
            if dims.differ(size, 1) and dims.differ(other, 1):
                shapes.merge_dims(SIZES, found, other, size)
            sizes[name] = dims.broadcast(other, size)
    return sizes


def _result_shape(*operands: Tensor, equation: str) -> Shape:
    terms, output = _parse(equation, len(operands))
    given = [x.shape for x in operands]
    span = _span(terms, given)
    sizes = _sizes([_named(term, span or 0) for term in terms], given)
    if span is None and "." in output:
        return None
    return tuple(sizes[name] for name in _named(output, span or 0))


def axis_names(given: Sequence[Shape], equation: str) -> tuple[list[list[str]], list[str]]:
    """The names of each operand's axes, and of the result's."""
    terms, output = _parse(equation, len(given))
    span = _span(terms, given) or 0
    return [_named(term, span) for term in terms], _named(output, span)


def _layout(operands: Sequence[Array], equation: str) -> tuple[list[list[str]], list[str], Any]:
    """Those names, and the size for each."""
    given = [x.shape for x in operands]
    names, kept = axis_names(given, equation)
    return names, kept, _sizes(names, given)


def _count(_: Array, *operands: Array, equation: str) -> Dim:
    _names, kept, sizes = _layout(operands, equation)
    return dims.product(size for name, size in sizes.items() if name not in kept)


def _cost(given: Sequence[Dims], _: Dims, *, equation: str) -> Dim:
    """That of more than two operands depends on the order of their products."""
    terms, _output = _parse(equation, len(given))
    sizes = _sizes([_named(term, _span(terms, given) or 0) for term in terms], given)
    return len(given) * dims.product(sizes.values()) if len(given) < 3 else UNKNOWN


def _contract(*operands: Array, equation: str) -> Any:
    names, kept, sizes = _layout(operands, equation)
    if len(sizes) > _MOST_NAMES:
        raise LimitError(f"the equation names {len(sizes)} axes; the limit is {_MOST_NAMES}")
    number = list(sizes).index
    arguments: list[Any] = []
    for x, axes in zip(operands, names, strict=True):
        arguments += [np.broadcast_to(x, [sizes[name] for name in axes]), list(map(number, axes))]
    return np.einsum(
        *arguments, list(map(number, kept)), optimize=("greedy", _LARGEST_PARTIAL_PRODUCT)
    )


def _products(places: Array, *operands: Array, equation: str) -> Array:
    names, kept, sizes = _layout(operands, equation)
    gone = [name for name in sizes if name not in kept]
    count = math.prod(sizes[name] for name in gone)
    flat = places[:, None] * count + np.arange(count)
    found = np.unravel_index(flat, [sizes[name] for name in kept + gone])
    index = dict(zip(kept + gone, found, strict=True))
    product = np.ones(flat.shape)
    for x, axes in zip(operands, names, strict=True):
        product *= np.broadcast_to(x, [sizes[name] for name in axes])[*map(index.get, axes)]
    return product


@family.primitive(
    "Einsum",
    (12, 28),
    "T -> T",
    types={"T": typesets.growing(typesets.IEEE | typesets.INTS, {28: typesets.BFLOAT16})},
    rules=(TERMS, OUTPUT_TERM, RANKS, SIZES),
    open=(OVERFLOW,),
    infer=_result_shape,
    allowance=allowances.summed(_contract, _count, _products),
    cost=_cost,
)
def einsum(*operands: Array, equation: str) -> Any:
    """Multiplies the operands, lined up by the letters that `equation` gives their axes. It then
    sums over each letter that is missing after the arrow.

    A letter twice in a term picks a diagonal. An ellipsis stands for the axes that have no letter.
    Without an arrow, the result has the ellipsis, then the letters that occur only once, in ASCII
    order.

    Takes:
        operands: One or more tensors.
        equation: A term of letters for each operand, then perhaps an arrow and the result's term,
            as in `ij,jk->ik`. Spaces are ignored.
    Gives:
        [size[letter] for letter in term]
    Where:
        term: The result's term, with a letter for each axis of an ellipsis.
        size: The size that the operands have on the axes with each letter.

    >>> op.Einsum([[1, 2], [3, 4]], [1, 10], equation="ij,j")
    int64[2] [21, 43]
    >>> op.Einsum([[1, 2], [3, 4]], equation="ii->")
    int64[] 5
    """
    return _contract(*operands, equation=equation)
