"""A program with its inputs, and what a system under test made of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter, Watcher
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.interpreter.profile import Profile
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Value
from refgraph.oracle.judging import Judgement, Trial
from refgraph.oracle.subjects import whole_program
from refgraph.semantics.operator import Operands
from refgraph.semantics.verify import Typing, verify


@dataclass(frozen=True)
class Settings:
    profile: Profile = field(default_factory=Profile)
    limits: Limits = field(default_factory=Limits)
    progress: Callable[[str], None] = lambda _: None


@dataclass(frozen=True, eq=False)
class Case:
    program: Program
    feeds: Mapping[str, Any]
    original: Path | bytes | None = None
    """The user's own file or protobuf, which a backend gets in place of our export of it."""

    @cached_property
    def main(self) -> Typing:
        return verify(self.program)

    @cached_property
    def computing(self) -> list[Node]:
        """The top-level nodes, less those that only hold a constant."""
        return [node for node in self.program.main.nodes if not is_constant(node)]

    def run(self, settings: Settings, watch: Watcher | None = None) -> list[Value]:
        """The canonical outputs."""
        interpreter = Interpreter(Canonical(), settings.limits, watch)
        return interpreter.run(self.main.block, border.admit(self.main, self.feeds))

    def given(self) -> dict[str, Value]:
        """The values that are known without a run: inputs and constants."""
        names = (port.name for port in self.program.main.inputs)
        given: dict[str, Value] = {**self.main.block.constants}
        for node in filter(is_constant, self.program.main.nodes):
            given[node.outputs[0]] = self.main.types[node.outputs[0]]  # type: ignore[assignment]
        return given | dict(zip(names, border.admit(self.main, self.feeds), strict=True))

    def values(self, names: Collection[str], settings: Settings) -> dict[str, Value]:
        """The canonical values of these top-level names."""
        found = {name: value for name, value in self.given().items() if name in names}

        def keep(path: Sequence[Node], _: Operands, results: Sequence[Value]) -> None:
            made = zip(path[0].outputs, results, strict=False) if len(path) == 1 else ()
            found.update((name, value) for name, value in made if name in names)

        if len(found) < len(names):
            self.run(settings, keep)
        return found

    def judge(self, outcome: "Outcome", settings: Settings, *, hasty: bool = False) -> Judgement:
        trial = Trial(whole_program(self.main, self.feeds), settings.profile, settings.limits)
        return trial.judge(outcome.results, hasty=hasty)


def is_constant(node: Node) -> bool:
    return node.callee == ("", "Constant", "")


@dataclass(frozen=True)
class Outcome:
    results: Sequence[Any] | None = None
    failure: Literal["unsupported", "crash", "violation"] | None = None
    """Why there are no results. An optimiser that gives an invalid model commits a violation."""
    detail: str = ""


class System(Protocol):
    """What is being checked: a backend, or an optimiser followed by the reference."""

    def run(self, case: Case) -> Outcome: ...


@dataclass(frozen=True)
class Evidence:
    """A case on which a system is wrong."""

    case: Case
    verdict: Literal["violation", "crash"]
    judgement: Judgement


def convict(
    case: Case, system: System, settings: Settings, *, hasty: bool = False
) -> Evidence | None:
    """Runs the system on the case, and gives evidence if it is certainly wrong there."""
    outcome = system.run(case)
    if outcome.failure == "unsupported":
        return None
    return evidence_of(case, outcome, case.judge(outcome, settings, hasty=hasty))


def evidence_of(case: Case, outcome: Outcome, judgement: Judgement) -> Evidence | None:
    if outcome.failure in ("crash", "violation") and not judgement.undefined:
        verdict: Any = outcome.failure
        return Evidence(case, verdict, Judgement("violation", outcome.detail))
    return Evidence(case, "violation", judgement) if judgement.verdict == "violation" else None
