"""For tests: a short campaign in this process, and whether an optimiser has changed a graph."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from refgraph.backends.backend import Backend
from refgraph.backends.resolve import Role
from refgraph.check import changes
from refgraph.check.case import Case
from refgraph.check.counterexample import Counterexample, judge_outcome
from refgraph.check.pipeline import report_of
from refgraph.check.system import SystemUnderTest
from refgraph.errors import InputError
from refgraph.fuzz.campaign.minimise import Minimiser
from refgraph.fuzz.campaign.plan import Plan
from refgraph.fuzz.cases import case
from refgraph.fuzz.generator.options import Options
from refgraph.onnx.files import Source, as_program

_REDUCING = 30
"""Seconds."""


@dataclass(frozen=True)
class Tested:
    graphs: int
    """Those that conform. The others were declined, or allow no verdict."""
    changed: int | None
    """How many of those the optimiser changed; None for a backend."""


def assert_no_fault(
    *, backend: Any = None, optimizer: Any = None, graphs: int = 200, seed: int = 0, **options: Any
) -> Tested:
    """Holds one of the two to so many graphs, and fails with a minimal one if it gets any wrong.

    It also fails if nothing was tested. `options` are the fields of `Options`.
    """
    __tracebackhide__ = True
    if (backend is None) == (optimizer is None):
        raise InputError("give exactly one of backend and optimizer")
    role: Role = "optimizer" if backend is None else "backend"
    plan, chosen = Plan("", role, seed), Options(**options)
    settings, counts = plan.settings, Counter[str]()
    with closing(Backend(backend or optimizer, role, {}, plan.timeout, plan.memory)) as tested:
        system = SystemUnderTest(tested, settings)
        for graph in range(graphs):
            one = Case(*case(plan.seed_of(graph), chosen))
            with changes.counted() as tally:
                outcome = system.run(one)
            if outcome.declined:
                continue
            judge = partial(judge_outcome, one, outcome, one.trial(settings), settings)
            judgement, suspect = judge()
            if suspect:
                minimiser = Minimiser(system, settings, (), time.monotonic() + _REDUCING)
                _, small = minimiser.minimise(suspect, lambda: True) or (None, None)
                raise AssertionError(_described(small or suspect, plan, graph))
            if judgement.verdict == "conforms":
                counts.update(graphs=1, changed=tally.changed)
    if not counts["graphs"]:
        raise AssertionError(f"none of {graphs} graphs got a verdict, so nothing was tested")
    if role == "backend":
        return Tested(counts["graphs"], None)
    tally = changes.Tally(graphs=counts["graphs"], changed=counts["changed"])
    if not tally.changed:
        raise AssertionError(f"{tally}, {changes.NEVER}")
    changes.add(tally)
    return Tested(tally.graphs, tally.changed)


def _described(example: Counterexample, plan: Plan, graph: int) -> str:
    lines = report_of(example, plan.settings.profile).lines()
    lines[0] = example.verdict, f"{example.judgement.reason} (graph {graph} of seed {plan.seed})"
    report = "\n".join(f"{label:<13}{text}" for label, text in lines)
    feeds = "\n".join(f"{name} = {x!r}" for name, x in example.case.feeds.items())
    return f"\n{report}\n\n{example.case.program}\n\n{feeds}"


def changed(graph: Source, optimised: Source) -> bool:
    """Whether two models differ in more than names, declared types and the order of their nodes.

    Under pytest, a Hypothesis test that calls this fails if they never do.
    """
    before, after = as_program(graph), as_program(optimised)
    changes.note(before, after)
    return changes.differ(before, after)
