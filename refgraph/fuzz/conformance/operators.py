"""Rule B1: each operator alone, at each of its versions, agrees with the reference."""

from collections.abc import Iterator
from functools import partial

from refgraph.check.case import Case
from refgraph.fuzz.cases import case
from refgraph.fuzz.conformance.runner import Attempt, Group, Runner, Sample
from refgraph.fuzz.generator.options import OPERATORS, Options, versions
from refgraph.semantics.domains.onnx.text.extras import require_extra

CASES = 9
"""For each operator; but each of its versions gets one at least."""

EDGES = ((), (), ("boundary_values",), (), ("zero_dims",))
"""The features of the cases, in turn."""


def groups(sample: Sample) -> Iterator[Group]:
    for operator in sorted(OPERATORS):
        yield Group(operator, partial(_attempts, operator, sample))


def _attempts(operator: str, sample: Sample, runner: Runner) -> Iterator[Attempt]:
    require_extra(operator)
    opsets = versions(operator)[::-1]
    for i, seed in enumerate(sample.seeds(operator)[: max(sample.count(CASES), len(opsets))]):
        options = Options(
            operators={operator},
            opsets={opsets[i % len(opsets)]},
            features=EDGES[i % len(EDGES)],
            max_steps=1,
            max_size=256,
        )
        yield runner.attempt(str(i), Case(*case(seed, options)))
