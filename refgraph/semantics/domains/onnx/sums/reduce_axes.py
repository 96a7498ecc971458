"""What the ten operators whose names start with Reduce share: how they choose their axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refgraph.ir.dims import UNKNOWN, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import rows_of
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.signature import Ints

RULES = (shapes.VECTOR, shapes.AXIS)
NUMBERS = typesets.growing(typesets.IEEE | typesets.LONG_INTS, {13: typesets.BFLOAT16})


def distinct(axes: Iterable[int], rank: int) -> list[int]:
    """The axes counted from the front, each only once."""
    return sorted({shapes.check_axis(axis, rank) for axis in axes})


def without(shape: Dims, axes: list[int], keepdims: int) -> Dims:
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def result_shape(
    data: Tensor, axes: Tensor | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Shape:
    entries = [] if axes is None else shapes.listed(axes)
    if entries == []:
        if noop_with_empty_axes:
            return data.shape
        return (None if data.rank is None else (1,) * data.rank) if keepdims else ()
    if data.shape is None:
        return None
    rank = len(data.shape)
    known = shapes.all_known(entries)
    if known is not None:
        return without(data.shape, distinct(known, rank), keepdims)
    if keepdims:
        return tuple(1 if size == 1 else UNKNOWN for size in data.shape)
    # Two entries may name one axis, so only a single entry tells the rank.
    return shapes.unknown(max(rank - 1, 0)) if entries and len(entries) == 1 else None


def over(
    data: Array, axes: Array | None, *, keepdims: int, noop_with_empty_axes: int
) -> dict[str, Any]:
    """The arguments that make a NumPy reduction do the same."""
    listed = () if axes is None else tuple(distinct(axes.tolist(), data.ndim))
    return {"axis": listed if listed or noop_with_empty_axes else None, "keepdims": bool(keepdims)}


def count(result: Array, data: Array, *_: Any, **__: Any) -> int:
    """How many elements go into each one of the result."""
    return data.size // max(np.size(result), 1)


def terms(
    places: Array, data: Array, axes: Array | None = None, *, dtypes: Any = None, **attributes: int
) -> Array:
    """The elements that go into these ones of the flattened result."""
    return np.asarray(rows_of(data, over(data, axes, **attributes)["axis"])[places])


def define_attribute_form(family: Family, name: str, versions: Ints, example: float) -> None:
    """The older versions of a reduction. `example` is what it makes of 3 and 4."""

    def meaning(op: Ops, data: Term, *, axes: Ints | None = None, keepdims: int = 1) -> Any:
        return op.step(name, data, axes, keepdims=keepdims)

    meaning.__doc__ = f"""`axes` is an attribute. If it is empty or omitted, all axes are reduced.

    >>> op.{name}([[3.0, 4.0]], axes=[1], keepdims=0)
    float32[1] [{example}]
    """
    newer = next(operator for operator in family.operators if operator.name == name)
    family.composite(
        name, versions, "T -> T", types=newer.signature.types, upgrade=upgrades.same_meaning
    )(meaning)
