"""Turning a suspicion into a counterexample.

That a node's result is wrong for the operands that a backend showed proves nothing: the backend may
compute a value twice, and show the copy that the node did not use. So a node is blamed only once
some graph, fed from outside, is wrong end to end at that node's result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, System, reproduces
from refgraph.errors import RefgraphError
from refgraph.ir import dtypes
from refgraph.ir.analysis import live_in, producers
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value

CONTEXT = (0, 4, 16)
"""How many neighbours go with a suspect, try by try, in case the fault needs them."""

SHRINKING = 2.0**-6
"""The neighbours' rounding can hide a wrong constant, which smaller inputs bring out again."""


@dataclass
class Confirmer:
    case: Case
    system: System
    settings: Settings
    costly_tries: int = 4
    """How many more suspects may be tried inside the whole model."""
    cleared: set[tuple[str, ...]] = field(default_factory=set)
    """The operators around each suspect that was cleared. A backend that computes a pattern twice
    does so in every layer, so a suspect in a like place is only tried alone."""

    def confirm(
        self, suspects: Sequence[Node], shown: Mapping[str, Value]
    ) -> Counterexample | None:
        self.settings.progress(f"confirming a fault at {suspects[-1]}")
        focus = self.case.live_out(suspects)
        place = tuple(node.op for node in (*suspects, *_makers(self.case, suspects)))
        trials = islice(self._trials(suspects, shown), 1 if place in self.cleared else None)
        self.cleared.add(place)
        try:
            for trial in trials:
                exposed = extract.with_outputs(trial, focus)
                if example := reproduces(exposed, self.system, self.settings, focus=focus):
                    return example
        except RefgraphError:
            pass  # the values that were shown do not fit the graph
        return None

    def _trials(self, suspects: Sequence[Node], shown: Mapping[str, Value]) -> Iterator[Case]:
        contexts = (tuple(_with_neighbours(self.case, suspects, count)) for count in CONTEXT)
        for nodes in dict.fromkeys(contexts):
            missing = [name for name in live_in(nodes) if name not in shown]
            values = {**shown, **self.case.values(missing, self.settings)}
            part = extract.subgraph(self.case, nodes, values)
            yield part
            if len(nodes) > 1:
                yield Case(part.program, {name: _shrunk(x) for name, x in part.feeds.items()})
        if self.costly_tries:
            self.costly_tries -= 1
            yield extract.detached(self.case, suspects, shown)


def _makers(case: Case, nodes: Sequence[Node]) -> list[Node]:
    names = set(live_in(nodes))
    return [node for node in case.computing if not names.isdisjoint(node.outputs)]


def _with_neighbours(case: Case, nodes: Sequence[Node], count: int) -> list[Node]:
    """The nodes and those nearest to them, before or after, in the graph's order."""
    maker = producers(case.computing)
    nearest = list(nodes)
    for node in nearest:
        if len(nearest) >= len(nodes) + count:
            break
        before = [maker[name] for name in node.reads if name in maker]
        after = [reader for name in node.outputs for reader in case.readers.get(name, ())]
        nearest += [other for other in dict.fromkeys(before + after) if other not in nearest]
    chosen = set(nearest[: len(nodes) + count])
    return [other for other in case.computing if other in chosen]


def _shrunk(x: object) -> object:
    if not isinstance(x, np.ndarray) or not dtypes.is_float(x.dtype):
        return x
    return np.asarray(x.astype(np.float64) * SHRINKING).astype(x.dtype)
