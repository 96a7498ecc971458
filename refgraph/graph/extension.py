"""What a file of custom operators imports. See "Custom operators" in `docs/graph-api.md`."""

import numpy as np

from refgraph.errors import RunError
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Buffer, Chain, Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

__all__ = [
    "Array",
    "Buffer",
    "Chain",
    "DType",
    "Family",
    "Ops",
    "Rule",
    "Shape",
    "Tensor",
    "Term",
    "allowances",
    "load",
    "shapes",
    "store",
    "typesets",
]


def load(buffer: Buffer) -> Array:
    """A copy of what the buffer holds."""
    assert buffer.cell
    return buffer.cell.contents.array.copy()


def store(buffer: Buffer, contents: Array) -> None:
    """Replaces what the buffer holds, rounding to its dtype."""
    assert buffer.cell
    array = np.array(contents, buffer.dtype)
    if array.shape != buffer.shape:
        raise RunError(f"cannot store {Tensor.of(array)} into {buffer}")
    buffer.cell.contents = Tensor.of(array)
