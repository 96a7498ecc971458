"""Which of the other domains the code under test takes."""

from collections.abc import Iterator
from contextlib import suppress

from refgraph.backends.failure import Kind
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import System, judge_outcome
from refgraph.errors import InputError, LimitError
from refgraph.fuzz.cases import case as generated
from refgraph.fuzz.generator.options import DOMAINS, Options

_MOST_FAILURES = 4
"""An error that is no decline costs a process. So many say that the domain is unknown to it."""


def operators_taken(system: System, settings: Settings) -> frozenset[str]:
    """All the operators of each domain of which it gets one right.

    The nodes that are offered depend on no seed, so every worker comes to the same answer.
    """
    taken = (name for name in DOMAINS if _takes(name, system, settings))
    return frozenset(op for name in taken for op in Options(operators=[name]).operators)


def _takes(domain: str, system: System, settings: Settings) -> bool:
    failures = 0
    for case in _single_nodes(domain):
        with suppress(LimitError):
            if (outcome := system.run(case)).declined:
                continue
            judgement, _ = judge_outcome(case, outcome, case.trial(settings), settings, quick=True)
            if judgement.verdict == "conforms":
                return True
            failures += outcome.failure is not None
            if failures == _MOST_FAILURES or (
                outcome.failure and outcome.failure.kind is Kind.HUNG
            ):
                break
    return False


def _single_nodes(domain: str) -> Iterator[Case]:
    for op in sorted(Options(operators=[domain]).operators):
        options = Options(1, (), {op}, {"float32", "int32", "int64", "uint8"}, {21}, max_size=256)
        with suppress(InputError):
            yield Case(*generated(0, options))
