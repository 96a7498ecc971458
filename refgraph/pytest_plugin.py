"""For pytest, which loads it by itself: a Hypothesis test of an optimiser tells how often the
optimiser changed a graph, and fails if it never did."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

_PROPERTY = "refgraph"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if "refgraph.fuzz" not in sys.modules:
        return (yield)
    from hypothesis.control import current_build_context

    from refgraph.check import changes

    # One run of an optimiser, in a test of one graph, may be meant to change nothing.
    is_property = getattr(getattr(item, "obj", None), "is_hypothesis_test", False)
    example = current_build_context if is_property else None
    with changes.counted(example) as tally:
        yield
    if tally.graphs and not tally.changed:
        pytest.fail(f"{tally}, {changes.NEVER}.", pytrace=False)
    if tally.graphs:
        item.user_properties.append((_PROPERTY, str(tally)))
    return None


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for report in terminalreporter.getreports("passed"):
        for text in (text for name, text in report.user_properties if name == _PROPERTY):
            terminalreporter.write_line(f"{report.nodeid}: {text}")
