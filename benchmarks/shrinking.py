"""How soon a test of a faulty rewrite ends, and with how small a graph.

    python -m benchmarks.shrinking [--seeds N] [NAME ...]

Each rewrite gets three tests: `assert_no_fault`, a plain `@given` with `check`, and one with an
assertion of the user's own.
It exits with 1 if a test passes, takes over 20 s of CPU time, or leaves more than 3 nodes.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import refgraph
from benchmarks.backends.rewrites import FAULTY
from refgraph import fuzz
from refgraph.check import check
from refgraph.ir import Program
from refgraph.onnx import to_portable

EXAMPLES = 1000


def with_check(graph: Program, feeds: dict, optimiser: Callable) -> bool:
    return check(graph, feeds, optimizer=optimiser).verdict not in ("violation", "crash")


def with_allclose(graph: Program, feeds: dict, optimiser: Callable) -> bool:
    model = to_portable(graph)
    with warnings.catch_warnings(action="ignore"):
        try:
            new = refgraph.compile(optimiser(to_portable(graph))).run(feeds)
        except refgraph.RefgraphError:
            return False
    old = refgraph.compile(model).run(feeds)
    return all(
        a.shape == b.shape
        and (a.dtype.kind != "f" or np.allclose(a, b, 0.05, 0.05, equal_nan=True))
        for a, b in zip(old, new, strict=True)
    )


def under_hypothesis(name: str, holds: Callable, number: int) -> tuple[int | None, int, int]:
    """The nodes that are left, the calls of the test until it failed, and those after."""
    optimiser, operators = FAULTY[name]
    calls: list[tuple[bool, Program]] = []

    @seed(number)
    @settings(
        settings.get_profile("default"),
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(fuzz.graphs(operators=operators), st.data())
    def test(graph, data):
        calls.append((holds(graph, data.draw(fuzz.inputs_for(graph)), optimiser), graph))
        assert calls[-1][0]

    try:
        test()
    except AssertionError:
        first = next(i for i, (held, _) in enumerate(calls) if not held) + 1
        return len([*calls[-1][1].walk()]), first, len(calls) - first
    return None, len(calls), 0


def in_one_call(name: str, number: int) -> int | None:
    optimiser, operators = FAULTY[name]
    try:
        fuzz.assert_no_fault(optimizer=optimiser, graphs=EXAMPLES, seed=number, operators=operators)
    except AssertionError as error:
        lines = str(error).split("\ngraph ")[1].split("\n\n")[0].splitlines()[1:]
        return sum("(" in line for line in lines)
    return None


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(FAULTY))
    parser.add_argument("--seeds", type=int, default=1)
    arguments, missed = parser.parse_args(), False
    print(f"{'rewrite':<34}{'test':<17}{'CPU s':>6}{'nodes':>6}{'examples':>9}{'shrinks':>8}")
    for name, number in ((x, n) for x in arguments.names for n in range(arguments.seeds)):
        for holds in (None, with_check, with_allclose):
            start = time.process_time()
            found = (
                under_hypothesis(name, holds, number)
                if holds
                else (in_one_call(name, number), "", "")
            )
            seconds, how = (
                time.process_time() - start,
                holds.__name__ if holds else "assert_no_fault",
            )
            print(
                f"{name:<34}{how:<17}{seconds:>6.1f}{found[0]!s:>6}{found[1]:>9}{found[2]:>8}",
                flush=True,
            )
            missed |= found[0] is None or found[0] > 3 or seconds > 20
    return missed


if __name__ == "__main__":
    raise SystemExit(main())
