"""What a system under test made of a case, and whether that is held against it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

from refgraph.backends.failure import Failure, Kind
from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.folders import without_folders
from refgraph.check.report import Culprit
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle import Judgement
from refgraph.oracle.draws import compare_draws
from refgraph.oracle.subjects import whole_program
from refgraph.oracle.trial import Trial

_TYPES = re.compile(r"\w+\[[^][]*]")
_WORD = re.compile(r"[\w/]+(\.\d+)?")
_LISTS = re.compile(r"""[-\[({'"]*(#|\(\)|\[]|{}|'')([-\])}'",.?*x ]*#)*[\])}'",]*""")
_KEY_LENGTH = 300
_KEYS = {
    None: "a wrong result",
    Kind.RAISED: "it raised {label}: {text}",
    Kind.DIED: "it died of {label}",
    Kind.EXITED: "it exited with code {label}",
    Kind.HUNG: "it hung",
    Kind.OUT_OF_MEMORY: "it ran out of memory",
    Kind.BAD_RETURN: "it returned {label}",
    Kind.CHANGED_FEEDS: "it overwrote an input",
    Kind.INVALID_MODEL: "the new model is not valid: {text}",
    Kind.OTHER_INTERFACE: "the interface differs: {text}",
    Kind.MODEL_FAILS: "the new model fails: {text}",
}
"""Part of a campaign's format 1, which stores its findings under these. They are not messages."""


class Symptom(NamedTuple):
    """A failure, less whatever differs between two cases that fail for one cause."""

    kind: Kind | None = None
    """None if the system gave results, and they are wrong."""
    label: str = ""
    text: str = ""

    @property
    def key(self) -> str:
        """It has no folders, so that a finding's report can hold it unchanged."""
        key = _KEYS[self.kind].format(label=self.label, text=self.text)
        return without_folders(key[:_KEY_LENGTH])

    @property
    def tells_its_cause(self) -> bool:
        """An exception's text tells one cause from another. A signal, say, does not."""
        return bool(self.text)


WRONG_RESULT = Symptom()


@dataclass(frozen=True)
class Outcome:
    results: Sequence[Any] | None = None
    failure: Failure | None = None
    redraw: Callable[[int], Sequence[Value]] | None = None
    """The results for another seed, if the system's random draws are ours to make."""
    on_cpu: tuple[Culprit, ...] = ()
    """The nodes that the device under test left to the CPU. They say nothing about the device."""
    changed_feeds: tuple[str, ...] = ()
    """The feeds, other than buffers, that the system wrote to."""
    earlier: tuple[Mapping[str, Any], ...] = ()
    """The feeds of the calls that came before it in its session."""

    @property
    def declined(self) -> bool:
        return self.failure is not None and self.failure.verdict == "unsupported"


def declined(message: str, kind: Kind = Kind.DECLINED) -> Outcome:
    return Outcome(failure=Failure(kind, message))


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
    symptom: Symptom = WRONG_RESULT
    """A counterexample with another symptom shows another fault."""
    results: Sequence[Any] | None = None
    earlier: tuple[Mapping[str, Any], ...] = ()
    """The feeds of the calls that have to come before it, in one session."""


@dataclass(frozen=True)
class Fault:
    """A counterexample, with as much as is known of where it comes from."""

    counterexample: Counterexample
    around: tuple[Node, ...] = ()
    """The calls, branches and loops that it was taken out of, outermost first."""
    node: Node | None = None
    together_with: tuple[Node, ...] = ()
    system: System | None = None
    """The system on which it shows, if it can be shown again."""
    remark: str = ""


def judge_outcome(
    case: Case, outcome: Outcome, trial: Trial, settings: Settings, *, quick: bool = False
) -> tuple[Judgement, Counterexample | None]:
    """The judgement on an outcome other than `unsupported`, and any counterexample in it."""
    judgement = trial.judge(outcome.results, quick=quick)
    if failure := outcome.failure:
        on_any_input = failure.kind in (Kind.INVALID_MODEL, Kind.OTHER_INTERFACE)
        # A name that hides another may be refused even where no run gets to it.
        if case.main.block.hides_anywhere or (judgement.undefined and not on_any_input):
            return replace(judgement, reason=f"{judgement.reason} ({failure.message})"), None
        judgement = Judgement("violation", failure.message)
        verdict: Any = failure.verdict
        return judgement, Counterexample(case, verdict, judgement, _symptom(case, failure))
    if outcome.redraw and trial.draws_at_random:
        subject = whole_program(case.main, case.feeds)
        apart = compare_draws(subject, outcome.redraw, settings.profile, settings.limits)
        judgement = apart or judgement
    wrong = judgement.verdict == "violation"
    example = Counterexample(case, "violation", judgement, results=outcome.results)
    return judgement, example if wrong else None


def _symptom(case: Case, failure: Failure) -> Symptom:
    """The case's own names, numbers and types are blanked in the text."""
    program = case.program
    names = {name for region in program.walk_regions() for name in (region.name, *region.names)}
    names |= {node.name for node in program.walk()} | {key.name for key in program.functions}
    text = _TYPES.sub("#", failure.text)
    text = _WORD.sub(lambda m: "#" if m[0] in names or re.search(r"\d", m[0]) else m[0], text)
    return Symptom(failure.kind, failure.label, _LISTS.sub("#", text)[:_KEY_LENGTH])


def reproduces(
    case: Case,
    system: System,
    settings: Settings,
    *,
    focus: Sequence[str] = (),
    quick: bool = False,
) -> Counterexample | None:
    """Runs the system on the case, and gives a counterexample if it is certainly wrong there.

    With a `focus`, only those outputs are judged, and a failure to give results does not count.
    """
    outcome = system.run(case)
    if outcome.declined:
        return None
    judged, whole = case, outcome
    if focus:
        names = [port.name for port in case.program.main.outputs]
        if outcome.results is None or len(outcome.results) != len(names):
            return None
        judged = extract.backward_slice(case, [name for name in focus if name in names])
        picked = [outcome.results[names.index(port.name)] for port in judged.program.main.outputs]
        outcome = Outcome(picked)
    _, example = judge_outcome(judged, outcome, judged.trial(settings), settings, quick=quick)
    return example and replace(example, case=case, results=whole.results, earlier=whole.earlier)
