"""From what was measured on the mixed models to the entries of a report, by A's nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from refgraph.compare.metrics import is_float
from refgraph.compare.mixed import Mixed, Stretch
from refgraph.compare.models import Model
from refgraph.compare.overflow import NARROW, NOTICEABLE, Peak
from refgraph.compare.ranking import Ranking
from refgraph.compare.reasons import altered_constants, reasons
from refgraph.compare.report import Cause, Overflow, Point
from refgraph.errors import RunError
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor


def _place(node: Node) -> tuple[str, str, tuple[str, ...]]:
    return node.name, node.op, tuple(filter(None, node.outputs))


def depth_of(model: Mixed) -> tuple[tuple[Point, ...], dict[Node, float]]:
    """The error of each paired float value in B, and the largest that each stretch reads."""
    try:
        values = model.run(model.stretches)
    except RunError:
        return (), {}
    errors = {name: model.error_of(pair, values[name]) for name, pair in model.pairs.items()}
    inherited = {}
    for node, stretch in model.stretches.items():
        sources = (
            x for pair in stretch.pairs if pair.a not in model.a.outputs for x in pair.sources
        )
        inherited[node] = max((errors[source.a] for source in sources), default=0.0)
    points = (
        Point(*_place(stretch.node), errors[name])
        for name, stretch in model.owners.items()
        if is_float(model.values[name])
    )
    return tuple(points), inherited


def causes_of(
    models: Sequence[Mixed], ranking: Ranking, inherited: Mapping[Node, float]
) -> tuple[Cause, ...]:
    found = []
    for node, effect in ranking.effects.items():
        holders = (one for one in models if node in one.stretches)
        model = max(holders, key=lambda one, node=node: one.stretches[node].local)  # type: ignore[misc]
        stretch = model.stretches[node]
        others = dict.fromkeys(model.a.origin(step.node) for step in stretch.steps)
        company = tuple(x.name or x.outputs[0] for x in others if x and x is not node)
        figures = effect, stretch.local, inherited.get(node, 0.0)
        found.append(Cause(*_place(node), *figures, reasons(model, stretch), company))
    return tuple(found)


def infinite_constants(models: Sequence[Mixed]) -> dict[Node, Peak]:
    """The nodes of B that read a constant which overflowed when the model was converted."""
    model, found = models[0], {}
    floats = ((name, x) for name, x in model.constants.items() if isinstance(x, Tensor))
    types = {name: x.dtype for name, x in floats if x.dtype in NARROW and np.isinf(x.array).any()}
    for stretch in model.stretches.values() if types else ():
        steps = (step for pair in stretch.pairs for step in pair.steps)
        readers = {x.node: types[name] for x in steps for name in x.reads if name in types}
        for name, kind, value, _ in altered_constants(model, stretch) if readers else ():
            if kind == "overflow":
                node, dtype = next(iter(readers.items()))
                effect = max(one.error([stretch.node], alone=True) for one in models)
                peak = Peak(abs(float(value)), dtype, True, effect > max(NOTICEABLE), name)
                found[model.b.origin(node) or node] = peak
    return found


def overflows_of(
    models: Sequence[Mixed], a: Model, b: Model, samples: Sequence[Mapping[Node, Peak]]
) -> tuple[tuple[Overflow, ...], tuple[Overflow, ...]]:
    """The nodes that overflow, and those that come near it, in the order in which they run."""
    stretches = _stretches_by_node_of_b(models)
    named = {(node.name, node.op): node for node in a.program.walk() if node.name}
    positions = {node: at for at, node in enumerate(b.program.walk())}
    peaks = [(node, peak) for found in samples for node, peak in found.items()]
    found: dict[Node, Overflow] = {}
    for theirs, peak in sorted(peaks, key=lambda item: positions.get(item[0], 0)):
        stretch, is_mask = stretches.get(theirs, (None, False))
        if is_mask and not peak.overflows:
            continue
        ours = named.get((theirs.name, theirs.op)) or (stretch.node if stretch else theirs)
        limit, name = dtypes.bounds(peak.dtype)[1], dtypes.name_of(peak.dtype)
        cast = peak.constant and f"constant {peak.constant!r}"
        if theirs.op == "Cast" != ours.op and not cast:
            cast = f"Cast of {theirs.inputs[0]!r}"
        new = Overflow(*_place(ours), peak.value, name, limit, peak.reaches_output, cast)
        old = found.setdefault(ours, new)
        larger = max(old, new, key=lambda one: one.value)
        found[ours] = replace(larger, reaches_output=old.reaches_output or new.reaches_output)
    over = [one for one in found.values() if _is_over(one)]
    return tuple(over), tuple(one for one in found.values() if not _is_over(one))


def overflowing(models: Sequence[Mixed], samples: Sequence[Mapping[Node, Peak]]) -> list[Node]:
    """The stretches with an overflow that reaches an output."""
    stretches = _stretches_by_node_of_b(models)
    nodes = (node for found in samples for node, peak in found.items() if peak.reaches_output)
    return [stretches[node][0].node for node in nodes if node in stretches]


def _is_over(one: Overflow) -> bool:
    """What is less than half a step past the largest value still rounds to it."""
    return one.value >= one.limit * (1 + dtypes.unit_roundoff(dtypes.BY_NAME[one.dtype]) / 2)


def _stretches_by_node_of_b(models: Sequence[Mixed]) -> dict[Node | None, tuple[Stretch, bool]]:
    """Also whether it handles a clamped mask, which is at the type's limit on purpose."""
    found: dict[Node | None, tuple[Stretch, bool]] = {}
    for model in models:
        for name, stretch in model.owners.items():
            pair = model.pairs[name]
            is_mask = any(x.storage and x.storage.clamp for x in (pair, *pair.sources))
            for node in (inner for step in pair.steps for inner in step.node.walk()):
                found.setdefault(node, (stretch, is_mask))
                found.setdefault(model.b.origin(node), (stretch, is_mask))
    return found
