"""A comparison on the page: marks on A's nodes, and the panel's ranked list and plot."""

import math
from collections.abc import Callable
from dataclasses import replace

from refgraph.compare.report import Comparison, Place, amount, percent
from refgraph.view.captions import Mark
from refgraph.view.marks import by_identity
from refgraph.view.overlays import Entry, Overlay

_MARKED = 3
"""So many of the worst causes stand out on the graph and in the plot."""
_LISTED = 50
_DECADES = 5


def marks(overlay: Overlay, report: Comparison) -> dict[int, Mark]:
    find, found = _finder(overlay), dict[int, Mark]()
    for rank, cause in enumerate(report.causes, 1):
        facts = [("own error", percent(cause.local)), ("inherited", percent(cause.inherited))]
        facts += [("why", reason.text) for reason in cause.why]
        mark = Mark("", facts=facts, effect=cause.effect)
        if rank <= _MARKED and cause.effect:
            mark = replace(mark, kind="cause", alert=f"cause {rank}")
        found |= dict.fromkeys(find(cause), mark)
    for one in (*report.near_overflows, *report.overflows):
        for id in find(one):
            mark = found.get(id, Mark(""))
            facts = [("largest value", amount(one.value)), *mark.facts]
            found[id] = replace(mark, facts=facts)
            if one.reaches_output:
                found[id] = replace(found[id], kind="cause", alert=f"overflows {one.dtype}")
    return found


def panel(overlay: Overlay, report: Comparison) -> Entry:
    """What `comparison.js` draws. Nodes go by their numbers in the overlay."""
    find = _finder(overlay)

    def node(place: Place) -> int | None:
        return next(iter(find(place)), None)

    finite = [cause.effect for cause in report.causes if math.isfinite(cause.effect)]
    causes = [
        {
            "node": node(cause),
            "label": cause.label,
            "size": min(cause.effect, max([*finite, 1e-30])),
            "why": [reason.text for reason in cause.why],
            **{key: percent(getattr(cause, key)) for key in ("effect", "local", "inherited")},
        }
        for cause in report.causes[:_LISTED]
    ]
    # Of the turns of a loop and the results of a node, the last is numbered.
    last = {point.label: at for at, point in enumerate(report.depth)}
    worst = (cause for cause in report.causes[:_MARKED] if cause.effect)
    ranks = {last.get(cause.label): rank for rank, cause in enumerate(worst, 1)}
    height, ticks = _log_scale([point.error for point in report.depth])
    depth = [
        {
            "node": node(point),
            "height": round(height(point.error), 4),
            "text": f"{percent(point.error)} after {point.label}",
            "rank": ranks.get(at),
        }
        for at, point in enumerate(report.depth)
    ]
    leading = [*(one for one in report.overflows if one.reaches_output), *report.causes]
    return {
        "first": node(leading[0]) if leading else None,
        "lines": report.summary(),
        "ok": report.ok,
        "causes": causes,
        "depth": depth,
        "ticks": ticks,
        "keep": report.advice(),
    }


def _finder(overlay: Overlay) -> Callable[[Place], list[int]]:
    known = by_identity(overlay)
    return lambda x: known.get(((), x.outputs)) or known.get(x.name or x.outputs[0], [])


def _log_scale(errors: list[float]) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """Heights from 0 to 1, and the ticks. Zero lies on the floor, and infinity above all ticks."""
    powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [-2]
    high = math.floor(max(powers)) + 1
    low = max(math.floor(min(powers)), high - _DECADES)
    top = high + (math.inf in errors)

    def height(error: float) -> float:
        return (min(max(math.log10(error) if error else low, low), top) - low) / (top - low)

    marked = [10.0**power for power in range(low, high + 1)] + [math.inf] * (top > high)
    return height, [(height(error), percent(error)) for error in marked]
