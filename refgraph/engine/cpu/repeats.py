"""Lowers a fused loop once for all the groups that differ only in where their operands lie."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from refgraph._kernels.executor import Kernel, Placed, Places
from refgraph.engine.planning.binding import Movable, Template
from refgraph.engine.planning.lowering import Launch, Lowering
from refgraph.engine.planning.plan import Group
from refgraph.engine.planning.specialisation import signature, static
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.ir.sizes import Symbols, vary
from refgraph.ir.values import Tensor, Value


class _Loop(NamedTuple):
    kernel: Kernel
    storages: list[int | Storage]
    """For each of its bases: the position of an operand or an output, or a static value's bytes."""
    outputs: list[Strided]


class Repeats:
    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._loops: dict[Hashable, _Loop | None] = {}
        self._met: set[Hashable] = set()

    def lower(self, group: Group, otherwise: Callable[[Group], None]) -> None:
        lowering = self._lowering
        key, operands = (None, []) if vary(group.shape) else self._outline(group)
        if loop := self._loops.get(key):
            views = operands + list(map(lowering.define_like, group.outputs, loop.outputs))
            storages = [views[x].storage if isinstance(x, int) else x for x in loop.storages]
            lowering.launch(partial(_placed, loop.kernel, storages), *views)
            return
        before = len(lowering.launches)
        otherwise(group)
        if key is not None and key in self._met and key not in self._loops:
            outputs = [lowering.view(x) for x in group.outputs if isinstance(x, Tensor)]
            self._loops[key] = _loop(lowering.launches[before:], operands, outputs)
        self._met.add(key)

    def _outline(self, group: Group) -> tuple[Hashable, list[Strided]]:
        """All that lowering the group looks at, and the views that it reads. None if that has an
        open size, or a weight that may become a number in the code."""
        numbers: dict[Value | None, int] = {None: -1}
        operands: list[Strided] = []
        key: list[Hashable] = [group.shape, group.columns]
        for op in group.ops:
            for x in op.operands:
                if x in numbers:
                    continue
                numbers[x] = len(numbers)
                if isinstance(x, Tensor) and x.data is not None:
                    key.append(signature(static(x)))
                    continue
                view = self._lowering.located(x)
                if not view or (view.is_constant and view.size == 1):
                    return None, []
                if vary(place := (*view.shape, *view.strides, view.offset)):
                    return None, []
                operands.append(view)
                alias = [other.storage for other in operands].index(view.storage)
                key.append((view.dtype, place, view.is_constant, alias))
            numbers[result := op.result] = len(numbers)
            if vary(result.shape or ()):
                return None, []
            given = repr(op.attributes) if op.attributes else ""
            key.append((op.operator, given, op.kind, op.inner, result.dtype, result.shape))
            key.append(tuple([numbers[x] for x in op.operands]))
        return (*key, *[numbers[x] for x in group.outputs]), operands


def _loop(launches: list[Launch], operands: list[Strided], outputs: list[Strided]) -> _Loop | None:
    """None unless it is one kernel, that touches nothing but these and static values."""
    if len(launches) != 1:
        return None
    apart = Movable(launches[0].work, (), list, lambda *pair: pair)
    kernel, own = Template[tuple[Kernel, list[Storage]]](Symbols(), apart).first().value
    known = [view.storage for view in (*operands, *outputs)]
    others = [storage for storage in own if storage not in known]
    if any(storage.data is None or storage.source is not None for storage in others):
        return None
    return _Loop(kernel, [known.index(x) if x in known else x for x in own], outputs)


def _placed(kernel: Kernel, storages: list[Storage]) -> Kernel:
    return Placed(kernel, Places(storages))
