"""From a graph that looks wrong to its cause, and for a new cause to a small case that is wrong."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from refgraph.backends.failure import Failure, Kind
from refgraph.check import extract
from refgraph.check.bodies import interiors
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Outcome, System, reproduces
from refgraph.check.reduce import structure, values
from refgraph.check.reduce.nodes import Reducer
from refgraph.errors import GraphError, RunError
from refgraph.fuzz.campaign.deduplication import Cause, cause_of
from refgraph.fuzz.generator.exclusions import is_disputed
from refgraph.onnx.portable import is_portable


@dataclass(frozen=True)
class Minimiser:
    system: System
    settings: Settings
    known: Collection[str]
    """The keys of the causes that have a finding already."""
    deadline: float

    def minimise(
        self, suspect: Counterexample, is_certain: Callable[[], bool]
    ) -> tuple[Cause, Counterexample | None] | None:
        """The cause, with evidence if it is new; None if the suspect is cleared.

        Most suspects are repeats, so the full confirmation waits until the case is small and new.
        `is_certain` takes that look at the suspect itself.
        """
        if suspect.symptom.tells_its_cause and suspect.symptom.key in self.known:
            return Cause(suspect.symptom), None
        reducer = self._isolating(self._in_standard_operators(suspect), quick=True)
        small = reducer.latest
        if (cause := cause_of(small)).key in self.known:
            return cause, None
        if not reducer.confirm() and not is_certain():
            return None
        if reducer.best.case is not small.case:  # haste led it astray
            reducer = self._isolating(reducer.best, quick=False)
            reducer.confirm()
            if (cause := cause_of(reducer.best)).key in self.known:
                return cause, None
        polish = (structure.smaller_bodies, structure.fewer_options, *values.STAGES)
        reducer.follow(polish)
        reducer.confirm()
        return cause, reducer.best

    def _isolating(self, evidence: Counterexample, *, quick: bool) -> Reducer:
        """Takes away all that the fault does not need, as far as that decides its cause."""
        system = _Undisputed(self.system, self.settings)
        reducer = Reducer(evidence, system, self.settings, quick=quick)
        reducer.allow(self.deadline - time.monotonic())
        reducer.follow([partial(_the_wrong_output, evidence.judgement.output)])
        while is_portable(evidence.case.program):
            reducer.cut_nodes()
            if not reducer.follow([structure.fewer_features, self._bodies]):
                break
        stages = structure.fewer_outputs, structure.plainer_nodes, values.ordinary_values
        reducer.follow(stages)
        return reducer

    def _bodies(self, case: Case) -> values.Candidates:
        """Each body that runs, as a graph of its own."""
        for step in case.main.block.steps:
            with suppress(RunError):
                operands = case.values(step.reads, self.settings) if step.bodies else None
                bodies = interiors(case, step, operands, self.settings) if operands else ()
                yield from (partial(Case, body.program, body.feeds) for body in bodies)

    def _in_standard_operators(self, evidence: Counterexample) -> Counterexample:
        """An excerpt cannot have buffers, so they go first unless the fault needs them."""
        with suppress(GraphError):
            flat = evidence.case.in_standard_operators()
            if flat is not evidence.case:
                return reproduces(flat, self.system, self.settings, quick=True) or evidence
        return evidence


@dataclass(frozen=True)
class _Undisputed:
    """A system that is offered only what the generator would: a reproducer has to be valid."""

    system: System
    settings: Settings

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        disputed: list[bool] = []
        with suppress(RunError):
            case.run(
                self.settings, lambda path, *ends: disputed.append(is_disputed(path[-1], *ends))
            )
        if any(disputed):
            return Outcome(failure=Failure(Kind.NOT_TRIED, "its validity is disputed"))
        return self.system.run(case, meanwhile)


def _the_wrong_output(name: str | None, case: Case) -> values.Candidates:
    names = [port.name for port in case.program.main.outputs]
    if name in names and len(names) > 1 and names.count(name) == 1:
        yield partial(extract.backward_slice, case, [name])
