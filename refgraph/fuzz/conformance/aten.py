"""Rules B1 and B10 for a backend that runs PyTorch. Each group lists its cases beforehand, so that
those of several groups can share a compilation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import cycle

from refgraph._shipped import VECTORS
from refgraph.check.case import Case
from refgraph.fuzz.cases import case as generated
from refgraph.fuzz.conformance import operators, vectors
from refgraph.fuzz.conformance.runner import Attempt, Group, Listed, Runner, Sample
from refgraph.fuzz.generator.aten import OPTIONS

_ON_COMPLEX = ("aten._fft", "aten.view_as_")


def operator_groups(sample: Sample) -> Iterator[Group]:
    for operator in sorted(OPTIONS.operators):
        listed = cache(partial(_cases, operator, sample))
        yield Group(operator, partial(_attempts, listed), listed)


def _cases(operator: str, sample: Sample) -> Sequence[Listed]:
    alone = replace(OPTIONS, operators={operator}, max_steps=1, max_size=256)
    if operator.startswith(_ON_COMPLEX):
        alone = replace(alone, dtypes={*alone.dtypes, "complex64", "complex128"})
    seeds = sample.seeds(operator)[: sample.count(operators.CASES)]
    return [
        Listed(Case(*generated(seed, replace(alone, features=features))))
        for seed, features in zip(seeds, cycle(operators.EDGES))
    ]


def _attempts(listed: Callable[[], Sequence[Listed]], runner: Runner) -> Iterator[Attempt]:
    for i, (case, _) in enumerate(listed()):
        yield runner.attempt(str(i), case)


def vector_groups(_: Sample) -> Iterator[Group]:
    return vectors.by_subject(vectors.read(VECTORS / "pytorch" / "aten.jsonl"))
