"""Chooses the kernels for each group of a plan."""

from refgraph.engine.cpu import convolutions, products, whole
from refgraph.engine.cpu.loops import LoopLowering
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
        elif group.columns is None:
            self.elementwise(group)
        else:
            self.reducing(group)
