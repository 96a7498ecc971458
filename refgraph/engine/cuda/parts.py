"""Cuts work into parts, so that what lies between its kernels takes a bounded workspace."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from refgraph.engine.planning.strided_views import Strided
from refgraph.ir.sizes import extreme

PART_BYTES = 2**28

Part: TypeAlias = tuple[int, int]
"""The first position along an axis, and how many there are."""


def along(length: int, each: int) -> Iterator[Part]:
    """`each` position takes so many bytes. A part has at least one."""
    first, most = 0, length if length * each <= PART_BYTES else extreme(max, PART_BYTES // each, 1)
    while first + most < length:
        yield first, most
        first += most
    yield first, length - first


def boxes(shape: Sequence[int], each: int) -> Iterator[tuple[Part, ...]]:
    """A later axis is cut only if one position on those before it is too large."""
    if not shape:
        yield ()
        return
    for first, count in along(shape[0], math.prod(shape[1:]) * each):
        for rest in boxes(shape[1:], count * each):
            yield (first, count), *rest


def cut(x: Strided, box: Sequence[Part]) -> Strided:
    """Along its first axes."""
    for axis, part in enumerate(box):
        x = x.sliced(axis, *part)
    return x
