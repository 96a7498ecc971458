"""A summary as tables for people, as JUnit XML for CI, and as entries to be written up."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from xml.etree import ElementTree

from refgraph.errors import printable
from refgraph.fuzz.conformance import known
from refgraph.fuzz.conformance.covers import Cover
from refgraph.fuzz.conformance.results import STATUSES, Result, Summary

SHOWN = 20
"""Failures that are printed in full."""


def lines(summary: Summary, failures: bool = True) -> Iterator[str]:
    """The most important last, where a terminal leaves it in view."""
    yield from _table("operator", summary.by_operator())
    yield from _table("feature", summary.by_feature())
    properties = summary.by_property().items()
    yield from _table("property", {f"{k} ({summary.rules[k]})": v for k, v in properties})
    alike = _by_cause(summary.failed) if failures else []
    for first, *others in alike[:SHOWN]:
        yield failure(first) + (f"\n  and {len(others)} more like it\n" if others else "\n")
    if rest := alike[SHOWN:]:
        yield f"{sum(map(len, rest))} more failures are left out here; --json has them all.\n"
    for entry in summary.flagged:
        yield printable(f"{entry.state:<13}{entry.name}: {entry.reason}")
    if summary.known_failures:
        total = len(summary.entries)
        confirmed = total - len(summary.flagged)
        yield printable(
            f"{'entries':<13}{confirmed} of {total} confirmed, in {summary.known_failures}"
        )
    if on_cpu := {op for result in summary.results for op in result.report.operators_on_cpu}:
        yield printable(f"{'on the CPU':<13}{', '.join(sorted(on_cpu))}")
    for reason in summary.not_run:
        yield f"{'skipped':<13}{reason}"
    if summary.given_up:
        yield f"{'gave up':<13}it did nothing but crash, so the rest was skipped"
    subject = " ".join(filter(None, (summary.subject, summary.version)))
    counts = ", ".join(f"{status} {n:,}" for status in STATUSES if (n := summary.totals[status]))
    yield printable(f"{summary.verdict:<13}{subject}: {counts}")


def failure(result: Result) -> str:
    assert result.failing
    feeds = (f"{name} = {result.failing.given[name]!r}" for name in result.failing.feeds)
    case = map(printable, [*str(result.failing.program).split("\n"), *feeds])
    text = "\n".join([str(result.report), f"{'opset':<13}{result.usage.opset}", *case])
    return f"FAILED {printable(result.id)}\n{textwrap.indent(text, '  ')}"


def _by_cause(failed: Sequence[Result]) -> list[list[Result]]:
    groups: dict[tuple[frozenset[str], str], list[Result]] = {}
    for result in failed:
        groups.setdefault((result.usage.operators, result.report.verdict), []).append(result)
    return list(groups.values())


def _table(title: str, rows: Mapping[str, Counter[str]]) -> Iterator[str]:
    if not rows:
        return
    width = max(map(len, [title, *rows]))
    columns = [status for status in STATUSES if any(counts[status] for counts in rows.values())]
    yield "  ".join([title.ljust(width), *columns])
    for name, counts in rows.items():
        cells = (str(counts[status] or ".").rjust(len(status)) for status in columns)
        yield "  ".join([printable(name).ljust(width), *cells])
    yield ""


def junit(summary: Summary, strict_entries: bool) -> bytes:
    """A test suite for each property, and one for the entries."""
    root = ElementTree.Element("testsuites", name=printable(f"refgraph conform {summary.subject}"))
    suites = {
        name: ElementTree.SubElement(root, "testsuite", name=name) for name in summary.by_property()
    }
    for result in summary.results:
        group, _, name = printable(result.id).rpartition("/")
        test = ElementTree.SubElement(
            suites[result.property], "testcase", classname=group.replace("/", "."), name=name
        )
        facts = [("rule", summary.rules[result.property])]
        facts += [("operator", operator) for operator in sorted(result.usage.operators)]
        facts += [("feature", feature) for feature in sorted(result.usage.features)]
        listed = ElementTree.SubElement(test, "properties")
        for key, value in facts:
            ElementTree.SubElement(listed, "property", name=key, value=printable(value))
        if result.status == "failed":
            tag = "error" if result.report.verdict == "crash" else "failure"
            junit_mark(test, tag, result.report.verdict, result.report.reason).text = failure(
                result
            )
        elif result.status != "conforms":
            junit_mark(test, "skipped", result.status, result.entry or result.report.reason)
    if summary.entries:
        suite = ElementTree.SubElement(root, "testsuite", name="entries")
        for entry in summary.entries:
            name = printable(entry.name)
            test = ElementTree.SubElement(suite, "testcase", classname="entries", name=name)
            if entry.state != "confirmed":
                tag = "failure" if strict_entries and entry.is_outdated else "skipped"
                junit_mark(test, tag, entry.state, entry.reason)
    return junit_bytes(root)


def junit_bytes(root: ElementTree.Element) -> bytes:
    """With the counts filled in."""
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib |= {
            key: str(len(element.findall(f".//{tag}"))) for key, tag in counted.items()
        }
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def junit_mark(test: ElementTree.Element, tag: str, kind: str, message: str) -> ElementTree.Element:
    return ElementTree.SubElement(test, tag, type=kind, message=printable(f"{kind}: {message}"))


def draft(summary: Summary) -> str:
    """A known-failures file that covers exactly the new failures. Its reasons say what was seen."""
    entries = [f"format = {known.FORMAT}\n"]
    for alike in _by_cause(summary.failed):
        first = min(alike, key=lambda one: len(failure(one)))
        assert first.failing
        name = re.sub(r"\W+", "-", first.id, flags=re.ASCII)
        versions, profile = [summary.version or "unknown"], summary.setup["profile"]
        covers = [Cover(cases=[result.id for result in alike])]
        reason = printable(first.report.reason)
        entries.append(known.entry_text(name, reason, versions, first.failing, profile, covers))
    return "\n".join(entries)
