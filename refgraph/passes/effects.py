"""Which nodes do more than compute their results, and so may not be dropped, moved or merged."""

from refgraph.ir.graphs import FunctionId, Node, Program
from refgraph.semantics import table

KEEP = "refgraph.do_not_remove"
"""The metadata key that marks a node which no pass may remove, rewrite or rename."""

_PURE, _DRAWS, _STAYS, _ACTS = range(4)


def is_kept(node: Node) -> bool:
    return KEEP in node.metadata or node.name.startswith("_DONOTREMOVE_")


class Effects:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._callees: dict[FunctionId, int] = {}
        self._nodes: dict[Node, int] = {}

    def has_effect(self, node: Node) -> bool:
        """It, or a node inside it, is ordered by a chain."""
        return self._level(node) == _ACTS

    def must_stay(self, node: Node) -> bool:
        """It, or a node inside it, has an effect, is marked to be kept, or is unknown to us."""
        return self._level(node) >= _STAYS

    def is_pure(self, node: Node) -> bool:
        """Its results follow from what it reads, and it does nothing else."""
        return self._level(node) == _PURE

    def _level(self, node: Node) -> int:
        if node not in self._nodes:
            inner = [self._level(one) for body in node.regions.values() for one in body.nodes]
            own = max(self._callee(node.callee), _STAYS if is_kept(node) else _PURE)
            self._nodes[node] = max([own, *inner])
        return self._nodes[node]

    def _callee(self, callee: FunctionId) -> int:
        if callee not in self._callees:
            self._callees[callee] = _STAYS  # until we know better
            if function := self._program.functions.get(callee):
                self._callees[callee] = max(map(self._level, function.body.nodes), default=_PURE)
            elif custom := self._program.operators.get(callee[:2]):
                # Its author's code may draw numbers of its own.
                self._callees[callee] = _ACTS if custom.has_effect else _DRAWS
            elif versions := table.readings(*callee[:2]):
                newest = versions[max(versions)]
                draws = _DRAWS if newest.is_random else _PURE
                self._callees[callee] = _ACTS if newest.has_effect else draws
        return self._callees[callee]
