"""Sampled runs of a large graph that share all but its last few nodes with an earlier run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from refgraph.interpreter.evaluate import Scope
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle.constants import TAIL
from refgraph.oracle.undefined import Marker
from refgraph.semantics.link import Step


@dataclass
class Tail:
    nodes: set[Node]
    needed: set[str]
    """What they read, and the graph's results."""
    shared: dict[Node, list[Any]] = field(default_factory=dict)
    """The first run's results of the other nodes, with None for each that is not needed."""


def find_tail(work: Mapping[Node, int], results: Collection[str]) -> Tail | None:
    """The last nodes that do a small share of the `work`, which is in the graph's order."""
    left, nodes = TAIL * sum(work.values()), set()
    for node in reversed(list(work)):
        if (left := left - work[node]) < 0:
            break
        nodes.add(node)
    return Tail(nodes, {*results, *(x for node in nodes for x in node.reads)}) if nodes else None


class Sharing(Marker):
    """Runs a node before the tail only if no earlier run has."""

    def __init__(self, policy: Canonical, limits: Limits, tail: Tail) -> None:
        super().__init__(policy, limits)
        self._tail = tail

    def execute(self, step: Step, values: Scope) -> list[Value]:
        node, tail = step.node, self._tail
        if self.policy.path or node in tail.nodes:
            return super().execute(step, values)
        if node in tail.shared:
            return tail.shared[node]
        named = list(zip(node.outputs, results := super().execute(step, values), strict=False))
        tail.shared[node] = [x if name in tail.needed else None for name, x in named]
        return results
