"""What a campaign has found and covered, as data and as lines. See `docs/campaigns.md`."""

from typing import Any

from refgraph.check.report import Verdict
from refgraph.errors import printable
from refgraph.fuzz.campaign.state import State
from refgraph.fuzz.campaign.support import of_kind
from refgraph.fuzz.generator.options import OPERATORS

FORMAT = 1

_JUDGED = ("conforms", "violation", "crash", "inconclusive")
_KINDS = ("operator", "dtype", "opset", "feature", "pair")
_SHOWN = 8


def judged(state: State) -> int:
    return sum(state.endings[verdict] for verdict in _JUDGED)


def verdict(state: State) -> Verdict:
    found = {report["verdict"] for report in state.findings.values()}
    if found:
        return "violation" if "violation" in found else "crash"
    if state.endings["conforms"]:
        return "conforms"
    return "unsupported" if state.endings["unsupported"] and not judged(state) else "inconclusive"


def to_json(state: State) -> dict[str, Any]:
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
            report | {"hits": max(state.hits[cause], 1)} for cause, report in state.findings.items()
        ],
        "coverage": {
            f"{kind}s": {x: state.covered[f"{kind} {x}"] for x in of_kind(kind, state.covered)}
            for kind in _KINDS[:-1]
        },
        "unsupported": {f"{kind}s": of_kind(kind, unsupported) for kind in _KINDS},
        "on_cpu": of_kind("cpu", state.covered),
        "errors": [{"graph": graph, "message": text} for text, graph in state.errors.items()],
    }


def status(state: State) -> str:
    """One line, for while it runs."""
    operators = len(of_kind("operator", state.covered))
    return (
        f"{state.seconds:.0f} s, {judged(state):,} graphs, {len(state.findings)} finding(s),"
        f" {operators} of {len(OPERATORS)} operators, {state.endings['unsupported']:,} declined"
    )


def finding_line(report: dict[str, Any]) -> str:
    nodes = report["reproducer_nodes"]
    return printable(f"{report['reproducer']} ({nodes} node(s)): {_title(report)}")


def lines(state: State) -> list[tuple[str, str]]:
    """Labelled lines for a person, the verdict first."""
    counts = (f"{state.endings[name]:,} {name}" for name in _JUDGED if state.endings[name])
    covered = {kind: len(of_kind(kind, state.covered)) for kind in _KINDS}
    lines = [
        (str(verdict(state)), f"{state.plan.subject}: {len(state.findings)} finding(s)"),
        ("graphs", ", ".join([f"{judged(state):,} judged in {state.seconds:.0f} s", *counts])),
        (
            "coverage",
            f"{covered['operator']} of {len(OPERATORS)} operators, {covered['dtype']} dtypes,"
            f" {covered['opset']} opsets, {covered['feature']} features",
        ),
    ]
    if declined := state.endings["unsupported"]:
        lines.append(("declined", f"{declined:,} graphs"))
    unsupported = state.unsupported
    for kind in _KINDS:
        if names := of_kind(kind, unsupported):
            lines.append(("left out", f"{kind}s {_some(names)}"))
    if names := of_kind("cpu", state.covered):
        lines.append(("on the CPU", _some(names)))
    if failed := state.endings["error"]:
        text, graph = next(iter(state.errors.items()))
        lines.append(
            ("skipped", f"refgraph itself failed on {failed:,} graphs; on {graph}: {text}")
        )
    for cause, report in state.findings.items():
        lines.append(("finding", f"{_title(report)} ({max(state.hits[cause], 1):,} graph(s))"))
        lines.append(("", f"{report['reproducer']} ({report['reproducer_nodes']} node(s))"))
    lines.append(("replay", f"--seed {state.plan.seed}"))
    lines.append(("resume", f"--out {state.folder}"))
    return [(label, printable(text)) for label, text in lines]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def _title(report: dict[str, Any]) -> str:
    """A cause that is an error's message has gaps for its names and numbers."""
    return str(report["reason" if "#" in report["cause"] else "cause"])
