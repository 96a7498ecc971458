"""Rule A20: a node or a stretch on only some rows of its operands. A row lies along the last axis.

No operator has to say that it treats its rows apart. The exact run of the part shows that.
"""

from collections.abc import Sequence

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value

_SAME = 2.0**-36  # of a row's size: BLAS adds in another order when it has fewer rows


def only_rows(x: Value, leading: tuple[int, ...], rows: Array) -> Value:
    """`rows` count through the `leading` axes. A value with other axes stays whole."""
    if not isinstance(x, Tensor) or x.array.shape[:-1] != leading:
        return x
    part = x.array[np.unravel_index(rows, leading)]
    part = part.reshape(*(1 for _ in leading[1:]), *part.shape)
    return Tensor(x.dtype, part.shape, part)


def are_the_rows(part: Sequence[Value], due: Value) -> bool:
    if len(part) != 1 or not isinstance(x := part[0], Tensor) or not isinstance(due, Tensor):
        return False
    if x.shape != due.shape:
        return False
    size = np.abs(due.array).max(-1, keepdims=True)
    return bool(np.all(np.abs(x.array - due.array) <= _SAME * size) and np.isfinite(size).all())
