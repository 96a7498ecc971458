"""What a campaign has found and covered, as data and as lines. See `docs/campaigns.md`."""

from collections.abc import Iterable
from typing import Any

from refgraph.check import changes
from refgraph.check.report import Verdict
from refgraph.errors import printable
from refgraph.fuzz.campaign.state import Campaign, KeptFinding
from refgraph.fuzz.campaign.traits import Trait, TraitKind, of_kind
from refgraph.fuzz.generator import aten
from refgraph.fuzz.generator.options import OPERATORS

FORMAT = 1

_JUDGED = ("conforms", "violation", "crash", "inconclusive")
_COVERED = (TraitKind.OPERATOR, TraitKind.DTYPE, TraitKind.OPSET, TraitKind.FEATURE)
_KINDS = (*_COVERED, TraitKind.PAIR)
_SHOWN = 8


def judged(state: Campaign) -> int:
    return sum(state.endings[verdict] for verdict in _JUDGED)


def verdict(state: Campaign) -> Verdict:
    found = {one.verdict for one in state.findings.values()}
    if found:
        return "violation" if "violation" in found else "crash"
    if state.endings["conforms"] and _changed(state) != 0:
        return "conforms"
    return "unsupported" if state.endings["unsupported"] and not judged(state) else "inconclusive"


def _changed(state: Campaign) -> int | None:
    return state.changed if state.plan.role == "optimizer" else None


def to_json(state: Campaign) -> dict[str, Any]:
    unsupported = state.unsupported
    return {
        "format": FORMAT,
        "verdict": verdict(state),
        "subject": state.plan.subject,
        "seed": state.plan.seed,
        "out": str(state.folder),
        "seconds": round(state.seconds, 1),
        "graphs": judged(state),
        "verdicts": {name: state.endings[name] for name in (*_JUDGED, "unsupported")},
        "findings": [
            one.report | {"severity": str(one.severity), "hits": _hits(state, one)}
            for one in state.ranked
        ],
        "changed": _changed(state),
        "coverage": {
            f"{kind}s": {x.name: state.covered[x] for x in of_kind(kind, state.covered)}
            for kind in _COVERED
        },
        "unsupported": {f"{kind}s": _names(kind, unsupported) for kind in _KINDS},
        "on_cpu": _names(TraitKind.CPU, state.covered),
        "errors": [{"graph": graph, "message": text} for text, graph in state.errors.items()],
    }


def status(state: Campaign) -> str:
    """One line, for while it runs."""
    return (
        f"{state.seconds:.0f} s, {judged(state):,} graphs, {len(state.findings)} finding(s),"
        f" {_operators(state)}, {state.endings['unsupported']:,} declined"
    )


def finding_line(found: KeptFinding) -> str:
    return printable(f"{_place(found)}, {found.severity}: {found.title}")


def lines(state: Campaign) -> list[tuple[str, str]]:
    """Labelled lines for a person, the verdict first."""
    counts = (f"{state.endings[name]:,} {name}" for name in _JUDGED if state.endings[name])
    kinds = (x for x in _COVERED[1:] if not (state.plan.is_aten and x is TraitKind.OPSET))
    covered = (f"{len(of_kind(kind, state.covered))} {kind}s" for kind in kinds)
    lines = [
        (str(verdict(state)), f"{state.plan.subject}: {len(state.findings)} finding(s)"),
        ("graphs", ", ".join([f"{judged(state):,} judged in {state.seconds:.0f} s", *counts])),
        ("coverage", ", ".join([_operators(state), *covered])),
    ]
    if (changed := _changed(state)) is not None and judged(state):
        tally = changes.Tally(graphs=judged(state), changed=changed)
        why = "" if changed or state.findings else ", so none of its rewrites was tested"
        lines.append(("changed", f"{tally}{why}"))
    if declined := state.endings["unsupported"]:
        lines.append(("declined", f"{declined:,} graphs"))
    unsupported = state.unsupported
    for kind in _KINDS:
        if names := _names(kind, unsupported):
            lines.append(("left out", f"{kind}s {_some(names)}"))
    if names := _names(TraitKind.CPU, state.covered):
        lines.append(("on the CPU", _some(names)))
    if failed := state.endings["error"]:
        text, graph = next(iter(state.errors.items()))
        lines.append(
            ("skipped", f"refgraph itself failed on {failed:,} graphs; on {graph}: {text}")
        )
    for found in state.ranked:
        lines.append(("finding", f"{found.title} ({_hits(state, found):,} graph(s))"))
        lines.append(("", f"{_place(found)}, {found.severity}"))
    lines.append(("replay", f"--seed {state.plan.seed}"))
    lines.append(("resume", f"--out {state.folder}"))
    return [(label, printable(text)) for label, text in lines]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def _names(kind: TraitKind, traits: Iterable[Trait]) -> list[str]:
    return [trait.name for trait in of_kind(kind, traits)]


def _operators(state: Campaign) -> str:
    covered = _names(TraitKind.OPERATOR, state.covered)
    if state.plan.like:
        return f"{len(covered)} operators"
    everything = aten.OPTIONS.operators if state.plan.is_aten else OPERATORS
    return f"{len(covered)} of {len({*everything, *covered})} operators"


def _hits(state: Campaign, found: KeptFinding) -> int:
    return max(state.hits[found.cause], 1)


def _place(found: KeptFinding) -> str:
    return f"{found.reproducer} ({found.reproducer_nodes} node(s))"
