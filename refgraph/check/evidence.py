"""What a system under test made of a case, and whether that is held against it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.report import Culprit
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle.draws import compare_draws
from refgraph.oracle.subjects import whole_program
from refgraph.oracle.trial import Judgement, Trial

RESULT = "result"
"""The kind of evidence in which the system gave results, and they are wrong."""

_PLACES = re.compile(r"(node '[^']*' \(\S+\)|the \S+ node( that makes '[^']*')?)(: | > )")
_TYPES = re.compile(r"\w+\[[^][]*]")
_WORD = re.compile(r"[\w/]+(\.\d+)?")
_LISTS = re.compile(r"""[-\[({'"]*(#|\(\)|\[]|{}|'')([-\])}'",.?*x ]*#)*[\])}'",]*""")
_KIND_LENGTH = 300


@dataclass(frozen=True)
class Outcome:
    results: Sequence[Any] | None = None
    failure: Literal["unsupported", "crash", "invalid", "fails"] | None = None
    """Why there are no results. The last two are said of a model that should replace the case's:
    it is invalid or has another interface; or it has no result for these inputs."""
    detail: str = ""
    redraw: Callable[[int], Sequence[Value]] | None = None
    """The results for another seed, if the system's random draws are ours to make."""
    on_cpu: tuple[Culprit, ...] = ()
    """The nodes that the device under test left to the CPU. They say nothing about the device."""


class System(Protocol):
    """What is being checked: a backend, or an optimiser followed by the reference."""

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        """`meanwhile` is work that may be done, step by step, while the system is busy."""


@dataclass(frozen=True)
class Counterexample:
    """A case on which a system is wrong end to end."""

    case: Case
    verdict: Literal["violation", "crash"]
    judgement: Judgement
    kind: str = RESULT
    """Evidence of another kind shows another fault."""


@dataclass(frozen=True)
class Fault:
    """Evidence, with as much as is known of where it comes from."""

    evidence: Counterexample
    around: tuple[Node, ...] = ()
    """The calls, branches and loops that the evidence was taken out of, outermost first."""
    node: Node | None = None
    together_with: tuple[Node, ...] = ()


def judge_outcome(
    case: Case, outcome: Outcome, trial: Trial, settings: Settings, *, quick: bool = False
) -> tuple[Judgement, Counterexample | None]:
    """The judgement on an outcome other than `unsupported`, and any evidence that it makes."""
    judgement = trial.judge(outcome.results, quick=quick)
    # A name that hides another may be refused even where no run gets to it.
    hides = case.main.block.hides_anywhere
    if outcome.failure and (hides or (outcome.failure != "invalid" and judgement.undefined)):
        return replace(judgement, reason=f"{judgement.reason} ({outcome.detail})"), None
    if outcome.failure:
        judgement = Judgement("violation", outcome.detail)
        verdict: Any = "crash" if outcome.failure == "crash" else "violation"
        return judgement, Counterexample(case, verdict, judgement, _kind(case, outcome.detail))
    if outcome.redraw and trial.draws_at_random:
        subject = whole_program(case.main, case.feeds)
        apart = compare_draws(subject, outcome.redraw, settings.profile, settings.limits)
        judgement = apart or judgement
    wrong = judgement.verdict == "violation"
    return judgement, Counterexample(case, "violation", judgement) if wrong else None


def _kind(case: Case, detail: str) -> str:
    """A failure's description, less whatever differs between two cases that fail for one cause."""
    if not detail.startswith(("it raised", "the ")):
        return detail.split(":")[0]  # the rest is only the last thing that the process printed
    program = case.program
    regions = [program.main, *(function.body for function in program.functions.values())]
    regions += [region for node in program.walk() for region in node.regions.values()]
    names = {name for region in regions for name in (region.name, *region.names)}
    names |= {node.name for node in program.walk()} | {key.name for key in program.functions}
    text = _TYPES.sub("#", _PLACES.sub("", detail))
    text = _WORD.sub(lambda m: "#" if m[0] in names or re.search(r"\d", m[0]) else m[0], text)
    return _LISTS.sub("#", text)[:_KIND_LENGTH]


def reproduces(
    case: Case,
    system: System,
    settings: Settings,
    *,
    focus: Sequence[str] = (),
    quick: bool = False,
) -> Counterexample | None:
    """Runs the system on the case, and gives evidence if it is certainly wrong there.

    With a `focus`, only those outputs are judged, and a failure to give results is no evidence.
    """
    outcome = system.run(case)
    if outcome.failure == "unsupported":
        return None
    judged = case
    if focus:
        names = [port.name for port in case.program.main.outputs]
        if outcome.results is None or len(outcome.results) != len(names):
            return None
        judged = extract.backward_slice(case, [name for name in focus if name in names])
        picked = [outcome.results[names.index(port.name)] for port in judged.program.main.outputs]
        outcome = Outcome(picked)
    _, evidence = judge_outcome(judged, outcome, judged.trial(settings), settings, quick=quick)
    return evidence and replace(evidence, case=case)
