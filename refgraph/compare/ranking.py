"""The effect of each stretch: the error of the outputs when only that stretch comes from B."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from refgraph.compare.mixed import Mixed
from refgraph.ir.graphs import Node

_WORK = 3_000_000_000
"""The elements that one search may read: some seconds' worth."""
_FEWEST_RUNS, _MOST_RUNS = 64, 2_000

_GROUP = 8
_SUSPECTS = 16
"""So many stretches with the largest errors of their own are never put in a group."""
_SETTLED = 10
"""The places in the ranking that are worth more runs."""


@dataclass(frozen=True)
class Ranking:
    local: dict[Node, float]
    """Each stretch that has an error of its own, in the model's order."""
    effects: dict[Node, float]
    """Those that were run alone, worst first."""
    groups: list[tuple[float, list[Node]]]
    """The others, which were run in groups, with each group's effect."""

    def order(self) -> list[Node]:
        """All of them, worst first. Independent errors add up in squares, so a member of a group
        is taken to have its share of that sum."""
        guessed = dict(self.effects)
        for effect, members in self.groups:
            total = math.hypot(*(self.local[node] for node in members))
            guessed |= {node: effect * self.local[node] / total for node in members}
        return sorted(guessed, key=lambda node: -guessed[node])


def affordable_runs(models: Sequence[Mixed]) -> int:
    cost = sum(model.cost for model in models)
    return min(max(_WORK // max(cost, 1), _FEWEST_RUNS), _MOST_RUNS)


def rank(models: Sequence[Mixed], progress: Callable[[str], None]) -> Ranking:
    """In a large model, groups are run first, and the members of those that could hold a leading
    cause. An effect is the largest over the samples."""
    local: dict[Node, float] = {}
    for stretch in (x for model in models for x in model.stretches.values() if x.local):
        local[stretch.node] = max(stretch.local, local.get(stretch.node, 0))
    effects: dict[Node, float] = {}

    def effect(nodes: list[Node]) -> float:
        return max(model.error(nodes, alone=True) for model in models)

    def measure(nodes: Sequence[Node]) -> None:
        for node in nodes:
            progress(f"measuring effects: {len(effects) + 1} of at most {len(local)}")
            # Three digits, so that of two nodes that do the same harm the earlier comes first.
            effects[node] = float(f"{effect([node]):.3g}")

    budget = affordable_runs(models)
    groups: list[tuple[float, list[Node]]] = []
    if len(local) <= budget:
        measure(list(local))
    else:
        suspects = sorted(local, key=lambda node: -local[node])
        measure([x for at, x in enumerate(suspects) if at < _SUSPECTS or math.isinf(local[x])])
        rest = [node for node in local if node not in effects]
        size = max(_GROUP, math.isqrt(len(rest)) // 2)
        for start in range(0, len(rest), size):
            progress(f"measuring groups: {len(groups) + 1} of {math.ceil(len(rest) / size)}")
            groups.append((effect(members := rest[start : start + size]), members))
        groups.sort(key=lambda group: -group[0])
        while groups:
            leading = sorted(effects.values(), reverse=True) + [0.0] * _SETTLED
            # Once the budget is spent, only a group that could hold the very worst is opened.
            to_beat = leading[_SETTLED - 1] if len(effects) < budget else leading[0]
            if groups[0][0] <= to_beat or len(effects) >= 2 * budget:
                break
            measure(groups.pop(0)[1])
    ranked = sorted((node for node in local if node in effects), key=lambda node: -effects[node])
    return Ranking(local, {node: effects[node] for node in ranked}, groups)
