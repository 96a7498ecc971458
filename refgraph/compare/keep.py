"""A short list of stretches to leave unconverted, verified by running the mixed model."""

import math
from collections.abc import Callable, Collection, Sequence

from refgraph.compare.mixed import Mixed
from refgraph.compare.ranking import affordable_runs
from refgraph.compare.reasons import altered_constants
from refgraph.ir.graphs import Node

MARGIN = 0.9
"""The share of the bound that is aimed at. A runtime rounds some ties the other way, and a search
that went to the very bound would select for luck."""


def error_without(models: Sequence[Mixed], kept: Collection[Node], most: float = math.inf) -> float:
    """The largest over the samples, or the first that exceeds `most`."""
    found, left = 0.0, set(kept)
    for model in models:
        found = max(found, model.error(model.stretches.keys() - left))
        if found > most:
            break
    return found


def search(
    models: Sequence[Mixed],
    order: Sequence[Node],
    overflowing: Sequence[Node],
    bound: float,
    progress: Callable[[str], None],
) -> list[Node]:
    """Takes the worst stretches until the bound is met, then drops those that it is met without.
    What overflows is kept in any case."""
    needed = _with_companions(models, overflowing)

    def suffices(kept: Collection[Node]) -> bool:
        progress(f"choosing what to keep: trying {len(needed) + len(kept)} nodes")
        return error_without(models, [*needed, *kept], MARGIN * bound) <= MARGIN * bound

    if needed and suffices([]):
        return list(needed)
    every = _with_companions(models, order) | {x: None for model in models for x in model.stretches}
    listed = [node for node in every if node not in needed]
    # With all of them kept the model is A, so the upper end always suffices.
    low, high = 0, 1
    while high < len(listed) and not suffices(listed[:high]):
        low, high = high, 2 * high
    high = min(high, len(listed))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(listed[:middle]) else (middle, high)

    kept = listed[:high]
    budget = affordable_runs(models)
    blocks = _halves(kept)
    while blocks and budget:
        block, budget = blocks.pop(), budget - 1
        if suffices(rest := [node for node in kept if node not in block]):
            kept = rest
        elif len(block) > 1:
            # Large blocks first, so that a budget that runs out has been spent on the most.
            blocks[:0] = _halves(block)
    return [*needed, *kept]


def _halves(nodes: list[Node]) -> list[list[Node]]:
    return [half for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]) if half]


def _with_companions(models: Sequence[Mixed], order: Sequence[Node]) -> dict[Node, None]:
    """Each stretch, followed by those that have to be kept with it."""
    listed: dict[Node, None] = {}
    for cause in order:
        todo = [cause]
        listed[cause] = None
        while todo:
            node = todo.pop()
            for model in (one for one in models if node in one.stretches):
                for reader in model.companions(model.stretches[node]):
                    # One that only moves the value hands it on to its own readers.
                    if reader.node not in listed and not reader.local:
                        todo.append(reader.node)
                    listed[reader.node] = None
    return listed


def nodes_of(models: Sequence[Mixed], kept: Collection[Node]) -> list[Node]:
    """The user's nodes in these stretches, and the Constant nodes that a conversion would alter."""
    found: dict[Node | None, None] = {}
    for node in kept:
        for model in (one for one in models if node in one.stretches):
            stretch, a = model.stretches[node], model.a
            for name, *_ in altered_constants(model, stretch):
                steps = a.slice(name, ())[0] if name in a.makers else []
                found |= {a.origin(step.node): None for step in steps}
            found |= {a.origin(x): None for step in stretch.steps for x in step.node.walk()}
    return [node for node in found if node]
