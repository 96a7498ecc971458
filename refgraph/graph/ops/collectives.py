"""Operations over one tensor on each of several devices. They are where those chains meet."""

from collections.abc import Callable, Iterable
from functools import reduce

from refgraph.errors import GraphError
from refgraph.graph._emit import emit
from refgraph.graph.builder import current
from refgraph.graph.dtype_promotion import operand
from refgraph.graph.ops.layout import concat, split
from refgraph.graph.ops.validation import check_axis, check_shape
from refgraph.graph.type import DeviceRef
from refgraph.graph.value import (
    BufferValue,
    BufferValueLike,
    TensorValue,
    TensorValueLike,
    as_tensor,
)


def _collective(
    inputs: Iterable[TensorValueLike],
    signal_buffers: Iterable[BufferValueLike],
    group_size: int | None,
    share: Callable[[list[TensorValue], int], TensorValue],
) -> list[TensorValue]:
    """`share` makes one device's result from its group's tensors and its place in the group."""
    builder = current()
    tensors = [builder.use(as_tensor(x)) for x in inputs]
    signals = [builder.use(BufferValue(x)) for x in signal_buffers]
    devices = [x.device for x in tensors]
    if not tensors or len(set(devices)) < len(devices):
        raise GraphError(f"a collective takes one tensor from each device, not from {devices}")
    if len(signals) != len(tensors):
        raise GraphError(
            f"{len(tensors)} tensor(s) need as many signal buffers, not {len(signals)}"
        )
    size = len(tensors) if group_size is None else group_size
    if size < 1 or len(tensors) % size:
        raise GraphError(f"{len(tensors)} device(s) do not make groups of {size}")
    results = []
    for first in range(0, len(tensors), size):
        group = [operand(x, tensors[first]) for x in tensors[first : first + size]]
        for place, member in enumerate(group):
            results.append(share([_moved(x, member.device) for x in group], place))
    builder.merge_chains(devices)
    return results


def _moved(x: TensorValue, device: DeviceRef) -> TensorValue:
    if x.device == device:
        return x
    return emit("refgraph.Transfer", x, device=device, attributes={"device": str(device)})


def _total(tensors: list[TensorValue]) -> TensorValue:
    for x in tensors:
        check_shape(x.shape, tensors[0].shape, "a tensor that is summed")
    return reduce(lambda a, b: a + b, tensors)


def allreduce_sum(
    inputs: Iterable[TensorValueLike],
    signal_buffers: Iterable[BufferValueLike],
    group_size: int | None = None,
) -> list[TensorValue]:
    """Gives each device the sum of its group's tensors."""
    return _collective(inputs, signal_buffers, group_size, lambda group, _: _total(group))


def allgather(
    inputs: Iterable[TensorValueLike],
    signal_buffers: Iterable[BufferValueLike],
    axis: int = 0,
    group_size: int | None = None,
) -> list[TensorValue]:
    """Gives each device its group's tensors, joined along `axis`."""
    return _collective(inputs, signal_buffers, group_size, lambda group, _: concat(group, axis))


def reducescatter_sum(
    inputs: Iterable[TensorValueLike],
    signal_buffers: Iterable[BufferValueLike],
    axis: int = 0,
    group_size: int | None = None,
) -> list[TensorValue]:
    """Gives each device its part of the group's sum. Where the parts cannot be equal, the first
    devices get one more."""

    def share(group: list[TensorValue], place: int) -> TensorValue:
        total, count = _total(group), len(group)
        size = total.shape[check_axis(axis, total.rank)]
        later = [(size + count - 1 - i) // count for i in range(1, count)]
        return split(total, [size - sum(later), *later], axis)[place]

    return _collective(inputs, signal_buffers, group_size, share)
