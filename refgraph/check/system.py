"""A backend or an optimiser as a `System`, which is given cases."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from refgraph.backends.backend import Backend
from refgraph.backends.worker_main import Answer
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, declined
from refgraph.check.equivalence import run_optimised
from refgraph.check.report import Culprit
from refgraph.errors import GraphError
from refgraph.oracle.subjects import result_names


@dataclass(frozen=True)
class SystemUnderTest:
    backend: Backend
    settings: Settings

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        return self.prepare(case)(case.feeds, meanwhile, last=True)

    def prepare(self, case: Case) -> Callable[..., Outcome]:
        """A function that runs the case's program on any feeds, all in one `Session`."""
        target = self.backend.target
        try:
            sent = case if target.native else case.lowered()
        except GraphError as error:
            return _declining(error)
        artifact = sent.format.export(sent.program, sent.original)
        program, inputs = sent.program, [port.name for port in sent.program.main.inputs]
        buffers = result_names(case.main)[len(program.main.outputs) :] if target.native else []
        session = self.backend.prepare(artifact, (node.op for node in program.walk()), buffers)
        optimised: Answer | None = None

        def run(
            feeds: Mapping[str, Any], meanwhile: Iterable[None] = (), last: bool = False
        ) -> Outcome:
            nonlocal optimised
            fed = {name: feeds[name] for name in inputs if name in feeds}
            if target.role == "backend":
                answer = session.run(fed, meanwhile, last)
            else:
                answer = optimised = optimised or session.run(None, meanwhile, last=True)
                if not answer.failure:
                    return run_optimised(Case(program, feeds), answer.value, self.settings)
            on_cpu = tuple(Culprit(*node) for node in answer.on_cpu)
            return Outcome(answer.value, answer.failure, None, on_cpu, answer.changed_feeds)

        return run


def _declining(error: Exception) -> Callable[..., Outcome]:
    return lambda *_, **__: declined(str(error))
