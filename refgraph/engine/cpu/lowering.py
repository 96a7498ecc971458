"""Chooses the kernels for each group of a plan."""

from functools import cached_property

from refgraph.engine.cpu import convolutions, products, whole
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.repeats import Repeats
from refgraph.engine.planning import moves
from refgraph.engine.planning.plan import Group, Kind


class CpuLowering(LoopLowering):
    def lower(self, group: Group) -> None:
        first = group.ops[0]
        if group.kind is Kind.MOVE:
            moves.LOWERINGS[first.name](self, first)
        elif group.kind is Kind.WHOLE:
            whole.LOWERINGS[first.operator](self, first)
        elif group.kind is Kind.WINDOW:
            convolutions.lower(self, group)
        elif group.kind is not Kind.MAP:
            products.lower(self, group)
        else:
            self._repeats.lower(group, self._loop)

    @cached_property
    def _repeats(self) -> Repeats:
        return Repeats(self)

    def _loop(self, group: Group) -> None:
        if group.columns is None:
            self.elementwise(group)
        else:
            self.reducing(group)
