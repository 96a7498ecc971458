"""The constraints and the pieces of type rules that many operators share.

A check fails only on what is certain. With symbolic dims that leaves some to the run, where the
same rule sees integers.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims, Expr
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import alike, same
from refgraph.ir.values import Shape, Tensor, shapes_differ, show_shape
from refgraph.semantics.rules import Rule

MAX_PROPAGATED = 64
"""The verifier propagates the data of tensors up to this size, which is also the highest rank."""

BROADCAST = Rule("The shapes broadcast: aligned from the last, sizes are equal or 1.")
STRETCHES = Rule("An operand that only broadcasts one way has no more axes, and sizes equal or 1.")
AXIS = Rule("An axis is in [-rank, rank - 1].")
DISTINCT_AXES = Rule("No axis is listed twice.")
INDEX = Rule("An index is in [-size, size - 1] for its axis.")
VECTOR = Rule("An input that lists sizes, axes or positions has rank 1.")
SIZES = Rule("An input that lists sizes or counts holds nothing negative.")
SINGLE = Rule("An input that stands for one value has exactly one element.")


def same_shape(x: Tensor, *_: Any, **__: Any) -> Shape:
    """The type rule of an operator whose result is shaped like its first input."""
    return x.shape


def broadcast(*operands: Tensor | None, **_: Any) -> Shape:
    """The type rule of an elementwise operator."""
    return broadcast_shapes(*(x.shape for x in operands if x is not None))


def broadcast_shapes(*shapes: Shape) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    result: Dims = known[0] if known else ()
    for shape in known[1:]:
        if alike(shape, result):
            continue
        pairs = list(zip_longest(reversed(result), reversed(shape), fillvalue=1))[::-1]
        if any(not same(a, 1) and _cannot_stretch(b, a) and dims.differ(a, 1) for a, b in pairs):
            BROADCAST.fail(f"the shapes are {' and '.join(map(show_shape, shapes))}")
        result = tuple(dims.broadcast(a, b) for a, b in pairs)
    return result if len(known) == len(shapes) else None


def _cannot_stretch(size: Dim, target: Dim) -> bool:
    return not same(size, 1) and dims.differ(size, target) and dims.differ(size, 1)


def check_stretches(x: Tensor | None, target: Shape) -> None:
    """Requires that `x` broadcasts to `target` without changing it."""
    if x is None or x.shape is None or target is None:
        return
    pairs = zip(reversed(x.shape), reversed(target), strict=False)
    if len(x.shape) > len(target) or any(_cannot_stretch(a, b) for a, b in pairs):
        STRETCHES.fail(f"{x} does not broadcast to {show_shape(target)}")


def merge_dims(rule: Rule, found: str, *sizes: Dim) -> Dim:
    """The best-known of sizes that `rule` requires to be equal."""
    if all(size is sizes[0] for size in sizes):
        return sizes[0]
    best = min(sizes, key=lambda size: (isinstance(size, Expr), size == UNKNOWN))
    if any(dims.differ(best, size) for size in sizes):
        rule.fail(f"{found} are {' and '.join(map(str, sizes))}")
    return best


def merge_shapes(rule: Rule, found: str, a: Shape, b: Shape) -> Shape:
    """All that is known about two shapes that `rule` requires to be equal."""
    if shapes_differ(a, b):
        rule.fail(f"{found} are {show_shape(a)} and {show_shape(b)}")
    if a is None or b is None:
        return b if a is None else a
    return tuple(merge_dims(rule, found, x, y) for x, y in zip(a, b, strict=True))


def with_rank(rule: Rule, x: Tensor, rank: int) -> Dims:
    """The shape of an operand that `rule` requires to have this rank."""
    if x.shape is None:
        return unknown(rank)
    if len(x.shape) != rank:
        rule.fail(f"found {x} where rank {rank} is needed")
    return x.shape


def fitted(rule: Rule, name: str, x: Tensor | None, expected: Dims) -> Dims:
    """All that is known of the shape that `rule` requires of an operand, which may be omitted."""
    found = f"the shape of `{name}` and the one that it needs"
    return merge_shapes(rule, found, x.shape if x else None, expected) or ()


def unknown(rank: int) -> Dims:
    return (UNKNOWN,) * rank


def coordinates(shape: Sequence[int]) -> list[Array]:
    """For each axis, every element's position on it, as an array that broadcasts to `shape`."""
    return list(np.indices(shape, sparse=True))


def replaced(shape: Dims, axis: int, *sizes: Dim) -> Dims:
    """The shape with `sizes` in place of one axis, which must not be negative."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def check_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        AXIS.fail(f"axis {axis} does not exist at rank {rank}")
    return axis % rank


def check_axes(axes: Iterable[int], rank: int) -> list[int]:
    positions = [check_axis(axis, rank) for axis in axes]
    if len(set(positions)) < len(positions):
        DISTINCT_AXES.fail(f"the axes are {positions}")
    return positions


def chosen_axes(axes: Tensor | None, count: Dim, rank: int) -> list[int] | None:
    """The axes that an optional input lists, or else the first `count`; None if not known."""
    if axes is not None:
        known = all_known(listed(axes))
        return None if known is None else check_axes(known, rank)
    return check_axes(range(count), rank) if isinstance(count, int) else None


def check_indices(indices: Array | None, size: Dim) -> None:
    if indices is not None and indices.size and isinstance(size, int):
        for index in (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                INDEX.fail(f"index {index} is out of range for size {size}")


def check_range(rule: Rule, values: Array | None, most: Dim) -> None:
    """Requires integers to be in [0, most]."""
    if values is not None and values.size:
        for value in (int(values.min()), int(values.max())):
            rule.require(
                value >= 0 and not dims.less(most, value), f"{value} is not in [0, {most}]"
            )


def contents(x: Tensor) -> Array | None:
    """What is known of a small tensor's elements: all of them, or dims, some perhaps unknown."""
    if x.data is not None or x.symbolic is not None:
        return x.symbolic if x.data is None else x.data
    size = x.size
    if dtypes.is_integer(x.dtype) and isinstance(size, int) and size <= MAX_PROPAGATED:
        sizes = [dim for dim in x.shape or () if isinstance(dim, int)]
        return np.full(sizes, UNKNOWN, object) if len(sizes) == x.rank else None
    return None


def listed(x: Tensor) -> list[Dim] | None:
    """The elements of an integer vector as dims, or None if even their number is unknown."""
    with_rank(VECTOR, x, 1)
    elements = contents(x)
    return None if elements is None else list(elements.tolist())


def listed_sizes(x: Tensor) -> Shape:
    """The shape that an integer vector spells out."""
    sizes = listed(x)
    if sizes is not None and any(dims.less(size, 0) for size in sizes):
        SIZES.fail(f"found {sizes}")
    return None if sizes is None else tuple(sizes)


def all_known(sizes: Sequence[Dim] | None) -> list[int] | None:
    """The same list if it holds only integers."""
    known = [size for size in sizes or () if isinstance(size, int)]
    return known if sizes is not None and len(known) == len(sizes) else None


def single(x: Tensor) -> Any:
    """The one element of `x`: a Python value, a dim, or UNKNOWN."""
    if dims.differ(x.size, 1):
        SINGLE.fail(f"found {x}")
    elements = contents(x)
    return UNKNOWN if elements is None else elements.item()
