"""The results of several checks, as a table, as JSON and as JUnit XML. See `docs/ci.md`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import click

from refgraph.check.report import EXIT_CODES, Report
from refgraph.cli.reports import COLOURS, show, show_lines
from refgraph.errors import RefgraphError, printable
from refgraph.ir.graphs import Program

FORMAT = 1

_CODES = {**{str(verdict): code for verdict, code in EXIT_CODES.items()}, "known": 0, "error": 2}
"""By status."""
_WORST_FIRST = ("error", "violation", "crash", "inconclusive", "unsupported", "known", "conforms")
_SHOWN = 8


@dataclass(frozen=True)
class Row:
    """One check, or the error that kept it from being made."""

    model: str
    subject: str
    inputs: str | None
    outcome: Report | RefgraphError
    program: Program | None = None
    """Only for a page: a run over many models holds one of them at a time."""

    @property
    def report(self) -> Report | None:
        return self.outcome if isinstance(self.outcome, Report) else None

    @property
    def status(self) -> str:
        if not self.report:
            return "error"
        is_excused = self.report.is_known and EXIT_CODES[self.report.verdict] == 1
        return "known" if is_excused else self.report.verdict

    @property
    def code(self) -> int:
        return _CODES[self.status]

    @property
    def gist(self) -> str:
        if not (report := self.report):
            return str(self.outcome)
        if self.status == "known":
            return ", ".join(dict.fromkeys(fault.entry for fault in report.known))
        if report.verdict == "conforms" and report.nodes_total:
            return f"{report.nodes_judged} of {report.nodes_total} nodes judged"
        return ": ".join(filter(None, (str(report.node or ""), report.reason)))

    def lines(self) -> list[tuple[str, str]]:
        if not (report := self.report):
            return [(self.status, self.gist)]
        (_, headline), *details = report.lines()
        nodes: dict[str, list[str]] = {}
        for fault in report.known:
            nodes.setdefault(fault.entry, []).append(str(fault.node or "the whole model"))
        for entry, named in nodes.items():
            more = f" and {len(named) - _SHOWN} more" if len(named) > _SHOWN else ""
            details.append(
                ("known as", printable(f"{entry}, at {', '.join(named[:_SHOWN])}{more}"))
            )
        return [(self.status, headline), *details]


def worst(rows: Sequence[Row]) -> Row:
    return min(rows, key=lambda row: _WORST_FIRST.index(row.status))


def _totals(rows: Sequence[Row]) -> dict[str, int]:
    counts = Counter(row.status for row in rows)
    return {status: counts[status] for status in reversed(_WORST_FIRST)}


def show_table(rows: Sequence[Row]) -> None:
    """After the report of each fault, so that a terminal leaves the table in view."""
    for row in rows:
        if row.code == 1:
            place = ", ".join(filter(None, (row.model, row.inputs)))
            verdict, *details = row.lines()
            show_lines([verdict, ("model", place), *details], row.code)
            show("")
    header, *lines = _aligned(rows)
    click.secho(f"{'verdict':<13}{header}", dim=True)
    for row, line in zip(rows, lines, strict=True):
        click.echo(click.style(f"{row.status:<13}", fg=COLOURS[row.code]) + line)
    show("")
    counts = ", ".join(f"{status} {n:,}" for status, n in _totals(rows).items() if n)
    show_lines([(worst(rows).status, f"{len(rows):,} check(s): {counts}")], worst(rows).code)


def _aligned(rows: Sequence[Row]) -> Iterator[str]:
    columns = [["model", *(row.model for row in rows)], ["checked", *(row.subject for row in rows)]]
    if any(row.inputs for row in rows):
        columns.append(["inputs", *(row.inputs or "" for row in rows)])
    columns.append(["", *(row.gist for row in rows)])
    columns = [list(map(printable, column)) for column in columns]
    widths = [max(map(len, column)) for column in columns]
    for cells in zip(*columns, strict=True):
        yield "  ".join(map(str.ljust, cells, widths)).rstrip()


def to_json(rows: Sequence[Row]) -> dict[str, Any]:
    results = [
        {
            "model": row.model,
            "subject": row.subject,
            "inputs": row.inputs,
            "status": row.status,
            "error": None if row.report else row.gist,
            "report": row.report and row.report.to_json(),
        }
        for row in rows
    ]
    status = worst(rows).status
    return {"format": FORMAT, "status": status, "totals": _totals(rows), "results": results}


def to_junit(rows: Sequence[Row]) -> bytes:
    """A test suite for each model."""
    from refgraph.fuzz.conformance.render import junit_bytes, junit_mark

    root = ElementTree.Element("testsuites", name="refgraph check")
    suites = {
        model: ElementTree.SubElement(root, "testsuite", name=printable(model))
        for model in dict.fromkeys(row.model for row in rows)
    }
    tags = {"violation": "failure", "crash": "error", "error": "error"}
    for row in rows:
        name = printable(f"{row.subject} on {row.inputs}" if row.inputs else row.subject)
        test = ElementTree.SubElement(
            suites[row.model], "testcase", classname=printable(row.model), name=name
        )
        if row.status != "conforms":
            mark = junit_mark(test, tags.get(row.status, "skipped"), row.status, row.gist)
            mark.text = "\n".join(f"{label:<13}{printable(text)}" for label, text in row.lines())
    return junit_bytes(root)
