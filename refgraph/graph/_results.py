"""What a `forward`, a branch or a loop body may return."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refgraph.driver import DLPackArray
from refgraph.dtype import DType
from refgraph.graph import ops
from refgraph.graph.dtype_promotion import adopt
from refgraph.graph.type import HOST
from refgraph.graph.value import BufferValue, TensorValue, Value, as_tensor, is_symbolic

_SCALARS = ((bool, DType.bool), (int, DType.int64), (float, DType.float32))


def as_list(returned: Any) -> list[Any]:
    """Nothing, one result or several."""
    if returned is None:
        return []
    single = is_symbolic(returned) or isinstance(returned, Value | DLPackArray)
    return list(returned) if isinstance(returned, Iterable) and not single else [returned]


def as_result(value: Any) -> TensorValue:
    """An output, where nothing says what dtype a number should have."""
    if isinstance(value, BufferValue):
        raise TypeError(f"{value!r} cannot be returned; return its contents, `buffer[...]`")
    if is_symbolic(value):
        return as_tensor(value)
    if isinstance(value, np.generic | DLPackArray):
        return ops.constant(value)
    for kind, dtype in _SCALARS:
        if isinstance(value, kind):
            return adopt(value, dtype, HOST)
    advice = "; unpack it with `*`" if isinstance(value, list | tuple) else ""
    raise TypeError(f"a {type(value).__name__} cannot be an output{advice}")
