"""One test for each group of cases, then one for each known failure. See `docs/conformance.md`."""

import pytest

from refgraph.fuzz.conformance import render


def test_property(suite_run, group):
    results = list(suite_run.run(group))
    if failed := [result for result in results if result.status == "failed"]:
        pytest.fail("\n\n".join(map(render.failure, failed)), pytrace=False)
    if entries := {result.entry for result in results if result.entry}:
        pytest.xfail(", ".join(sorted(entries)))
    if not any(result.status == "conforms" for result in results):
        pytest.skip(f"{results[0].status}: {results[0].report.reason}" if results else "no case")


def test_known_failure(suite_run, entry, strict_entries):
    found = suite_run.state_of(entry)
    if found.state == "confirmed":
        pytest.xfail(entry.reason)
    if strict_entries and found.is_outdated:
        pytest.fail(f"{found.state}: {found.reason}", pytrace=False)
    pytest.skip(f"{found.state}: {found.reason}")
