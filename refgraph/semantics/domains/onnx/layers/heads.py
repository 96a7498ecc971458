"""What the attention operators share. A tensor of heads has the shape [batch, heads, steps, size],
or is packed as [batch, steps, heads · size]."""

from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.rules import Rule

PACKED = Rule("A packed input has a positive count of heads, which divides its last size.")
SHAPES = Rule("The inputs have the ranks that the operator describes, and their sizes agree.")
SHARED_HEADS = Rule("Where heads are shared, each is shared by equally many, and by at least one.")


def unpacked_shape(name: str, x: Tensor, heads: int | None) -> Dims:
    if x.shape is None:
        return shapes.unknown(4)
    if len(x.shape) != 3:
        return shapes.fitted(SHAPES, name, x, (UNKNOWN, heads or UNKNOWN, UNKNOWN, UNKNOWN))
    batch, steps, width = x.shape
    if heads is None or heads <= 0 or dims.differ(width % heads, 0):
        PACKED.fail(f"`{name}` is {x}, and its count of heads is {heads or 'missing'}")
    return batch, heads, steps, width // heads


def check_shared(few: Dim, many: Dim) -> None:
    holds = not (dims.less(few, 1) or dims.less(many, few) or dims.differ(many % few, 0))
    SHARED_HEADS.require(holds, f"{few} heads are shared by {many}")


def unpacked(op: Ops, x: Term, heads: int | None) -> Any:
    if x.rank == 4 or heads is None:
        return x
    split = op.Reshape(x, [*x.shape[:2], heads, x.shape[2] // heads], allowzero=1)
    return op.Transpose(split, perm=[0, 2, 1, 3])


def packed(op: Ops, x: Term) -> Any:
    batch, heads, steps, size = x.shape
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [batch, steps, heads * size], allowzero=1)


def shared(op: Ops, x: Term, heads: int) -> Any:
    """Repeats each head in place, until there are `heads`."""
    repeats = heads // x.shape[1]
    return x if repeats == 1 else op.Gather(x, np.arange(heads) // repeats, axis=1)


def default_scale(size: int) -> float:
    return float(max(size, 1) ** -0.5)
