"""Python's indexing, for tensors and for stores into buffers.

Nothing is clamped. An index outside the tensor is an error: at once if the sizes are known, and
otherwise when the graph runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import claim, emit
from refgraph.graph.dim import Dim, StaticDim, form_of, from_form
from refgraph.graph.ops.validation import OutOfRangeError
from refgraph.graph.shape import Shape, show
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor
from refgraph.ir import dims

Bound: TypeAlias = Dim | TensorValue

_END = 2**63 - 1


@dataclass(frozen=True)
class Selection:
    """What an index takes from one axis."""

    start: Bound
    stop: Bound | None = None
    """None if the index picks one element and drops the axis."""
    step: Bound = Dim(1)  # noqa: RUF009 (a Dim never changes)
    length: Dim = Dim(1)  # noqa: RUF009

    @property
    def is_backward(self) -> bool:
        return isinstance(self.step, StaticDim) and int(self.step) < 0

    @property
    def is_whole(self) -> bool:
        bounds = (self.start, self.stop, self.step)
        return [int(x) for x in bounds if isinstance(x, StaticDim)] == [0, _END, 1]


def parse_index(index: Any, shape: Shape) -> tuple[list[Selection], list[int]]:
    """A selection for each axis, and the positions in the result of the axes that None adds."""
    several = isinstance(index, tuple | list) and not _is_named_slice(index)
    items = list(index) if several else [index]
    ellipses = [position for position, item in enumerate(items) if item is ...]
    missing = len(shape) - sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise GraphError("an index can have only one `...`")
    if missing < 0:
        raise GraphError(f"there are more indices than the shape {show(shape)} has axes")
    gap = ellipses[0] if ellipses else len(items)
    items[gap : gap + 1] = [slice(None)] * missing
    selections: list[Selection] = []
    added: list[int] = []
    for item in items:
        if item is None:
            added.append(len(added) + sum(one.stop is not None for one in selections))
        else:
            selections.append(_select(item, shape[len(selections)]))
    return selections, added


def _is_named_slice(index: Sequence[Any]) -> bool:
    return len(index) == 2 and isinstance(index[0], slice) and isinstance(index[1], str)


def _select(item: Any, size: Dim) -> Selection:
    if isinstance(item, slice):
        return _range(item, size, None)
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], slice):
        return _range(item[0], size, Dim(item[1]))
    position = _bound(item)
    if isinstance(position, Dim):
        at, limit = form_of(position), form_of(size)
        if dims.less(at, -limit) or dims.at_least(at, limit):
            raise OutOfRangeError(f"the index {position} is out of range for the size {size}")
    return Selection(position)


def _bound(item: Any) -> Bound:
    if isinstance(item, TensorValue):
        if item.dtype is not DType.int64 or any(dim != 1 for dim in item.shape):
            raise GraphError(
                f"a tensor that indexes is one int64, not {item.type}; ops.gather takes several"
            )
        return as_tensor(item)
    if isinstance(item, bool) or not isinstance(item, int | Dim):
        raise TypeError(
            "an index is an int, a Dim, an int64 tensor, a slice, (slice, out_dim), None or `...`;"
            f" not a {type(item).__name__}"
        )
    return Dim(item)


def _range(part: slice, size: Dim, out_dim: Dim | None) -> Selection:
    step = _bound(1 if part.step is None else part.step)
    if isinstance(step, Dim) and step == 0:
        raise GraphError("the step of a slice cannot be 0")
    start, stop = (None if x is None else _bound(x) for x in (part.start, part.stop))
    backward = isinstance(step, StaticDim) and int(step) < 0
    if isinstance(start, TensorValue) or isinstance(stop, TensorValue) or not isinstance(step, Dim):
        if out_dim is None:
            raise GraphError("a slice by tensors needs its length: write (slice(i, j), out_dim)")
        length = out_dim
    else:
        length = _length(start, stop, form_of(step), form_of(size), backward)
        if out_dim is not None and dims.differ(form_of(out_dim), form_of(length)):
            raise GraphError(f"the slice has the length {length}, not {out_dim}")
    return Selection(
        Dim(-1 if backward else 0) if start is None else start,
        Dim(-_END if backward else _END) if stop is None else stop,
        step,
        length if out_dim is None else out_dim,
    )


def _length(
    start: Dim | None, stop: Dim | None, step: dims.Dim, size: dims.Dim, backward: bool
) -> Dim:
    def place(bound: Dim | None, default: dims.Dim, last: dims.Dim) -> dims.Dim:
        if bound is None:
            return default
        form = form_of(bound)
        # -n counts from the end; n - 1 does not, although it is negative when n is 0.
        from_end = form != 0 and dims.at_least(0, form)
        at = form + size if from_end else form
        if dims.less(at, 0) or dims.less(last, at):
            raise OutOfRangeError(f"the bound {bound} is out of range for the size {size}")
        return at

    if backward:
        distance = place(start, size - 1, size - 1) - place(stop, -1, size)
    else:
        distance = place(stop, size, size) - place(start, 0, size)
    if dims.less(distance, 0):
        raise GraphError(f"the slice starts at {start}, which is past its stop {stop}")
    return from_form(dims.ceil_divide(distance, -step if backward else step))


def slice_tensor(x: TensorValueLike, indices: Any) -> TensorValue:
    """`x[indices]`. A slice whose bounds are tensors is written `(slice(i, j), out_dim)`."""
    x = as_tensor(x)
    selections, added = parse_index(indices, x.shape)
    for axis, one in reversed(list(enumerate(selections))):
        if one.stop is None:
            position = one.start if isinstance(one.start, TensorValue) else _scalar(one.start)
            x = emit("Gather", x, position.reshape([]), device=x.device, axis=axis)
    x = take_ranges(x, [one for one in selections if one.stop is not None])
    return emit("Unsqueeze", x, added) if added else x


def _scalar(position: Dim) -> TensorValue:
    if isinstance(position, StaticDim):
        return emit("Constant", value=np.array(int(position), np.int64))
    return as_tensor(position)


def take_ranges(x: TensorValue, ranges: Sequence[Selection]) -> TensorValue:
    cut = {axis: one for axis, one in enumerate(ranges) if not one.is_whole}
    if cut:
        starts, stops, steps = (
            [getattr(one, field) for one in cut.values()] for field in ("start", "stop", "step")
        )
        x = emit("Slice", x, starts, stops, list(cut), steps)
    # Slice clamps its bounds, and so one that was out of range shows as a result that is too short.
    return claim(x, [one.length for one in ranges], "a slice is out of range")
